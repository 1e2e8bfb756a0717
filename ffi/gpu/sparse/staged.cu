// The kernel of `StagedWorker`.
#include "core/thread_block/staged_worker.h"
#include "gpu/sparse/kernels.h"
#include "gpu/sparse/thread_block_team.h"

namespace jax_sla::gpu {

void launch_stage(Stream stream, const StagedJob& job, ThreadBlockSchedule schedule) {
  launch_workers<StagedWorker>(stream, job, schedule, nullptr);
}

}  // namespace jax_sla::gpu
