// The kernel of `PivotingWorker`.
#include "core/thread_block/pivoting_worker.h"
#include "gpu/sparse/kernels.h"
#include "gpu/sparse/thread_block_team.h"

namespace jax_sla::gpu {

void launch_pivoting(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                     char* workspace) {
  launch_workers<PivotingWorker>(stream, job, schedule, workspace);
}

}  // namespace jax_sla::gpu
