#include "core/thread_block/staged_worker.h"
#include "gpu/sparse/block_team.h"
#include "gpu/sparse/kernels.h"

namespace jax_sla::gpu {

void launch_stage(Stream stream, const StagedJob& job, ThreadBlockSchedule schedule) {
  launch_blocks<StagedWorker>(stream, job, schedule, nullptr);
}

}  // namespace jax_sla::gpu
