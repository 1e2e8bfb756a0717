// Runs the Krylov workers of a schedule. It is compiled once for each instruction set.
#include <memory>

#include "cpu/krylov/workers.h"
#include "cpu/lane_kernels.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {
namespace {

template <class Worker>
void run_workers(const KrylovJob& job, const KrylovSchedule& schedule, const Threads& threads) {
  const CpuTeam team(threads, schedule.team_size);
  std::vector<std::unique_ptr<Worker>> workers(schedule.workers);
  const int64_t groups = (job.layout.systems() + Worker::kSystems - 1) / Worker::kSystems;
  threads.for_each(schedule.workers, groups, [&](int worker, int64_t group) {
    if (!workers[worker]) workers[worker] = std::make_unique<Worker>(job, schedule);
    workers[worker]->run(group, team);
  });
}

}  // namespace

void run_krylov_groups(const KrylovJob& job, const KrylovSchedule& schedule,
                       const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    if constexpr (!kIsComplex<T>) {
      if (schedule.lanes_hold == KrylovLanes::kRows) {
        return run_workers<SliceWorker<Wide<T>>>(job, schedule, threads);
      }
    }
    // A single lane gains nothing from AVX-512, so it is left to the narrower sets.
    if constexpr (kVectorBytes < 64) {
      if (schedule.lanes_hold == KrylovLanes::kNothing) {
        return run_workers<GroupWorker<T>>(job, schedule, threads);
      }
    }
    run_workers<GroupWorker<Wide<T>>>(job, schedule, threads);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
