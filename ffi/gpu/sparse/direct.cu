#include "core/thread_block/direct_worker.h"
#include "gpu/sparse/block_team.h"
#include "gpu/sparse/kernels.h"

namespace jax_sla::gpu {

void launch_direct(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                   char* workspace) {
  launch_blocks<DirectWorker>(stream, job, schedule, workspace);
}

}  // namespace jax_sla::gpu
