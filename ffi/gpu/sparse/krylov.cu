// The kernel of `KrylovWorker`.
#include "core/thread_block/krylov_worker.h"
#include "gpu/sparse/kernels.h"
#include "gpu/sparse/thread_block_team.h"

namespace jax_sla::gpu {

void launch_krylov(Stream stream, const ThreadBlockJob& job, ThreadBlockSchedule schedule,
                   char* workspace) {
  launch_workers<KrylovWorker>(stream, job, schedule, workspace);
}

}  // namespace jax_sla::gpu
