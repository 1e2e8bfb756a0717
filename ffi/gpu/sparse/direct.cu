// The kernel of `DirectWorker`. Each worker has its own file, so that they compile in parallel.
#include "core/thread_block/direct_worker.h"
#include "gpu/sparse/kernels.h"
#include "gpu/sparse/thread_block_team.h"

namespace jax_sla::gpu {

void launch_direct(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                   char* workspace) {
  launch_workers<DirectWorker>(stream, job, schedule, workspace);
}

}  // namespace jax_sla::gpu
