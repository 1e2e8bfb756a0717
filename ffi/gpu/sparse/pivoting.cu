#include "core/thread_block/pivoting_worker.h"
#include "gpu/sparse/block_team.h"
#include "gpu/sparse/kernels.h"

namespace jax_sla::gpu {

void launch_pivoting(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                     char* workspace) {
  launch_blocks<PivotingWorker>(stream, job, schedule, workspace);
}

}  // namespace jax_sla::gpu
