#include "cpu/direct/run.h"

#include <algorithm>

#include "cpu/direct/pivoting_solver.h"
#include "cpu/direct/schedule.h"

namespace jax_sla {
namespace {

template <class T>
void apply_failure_policy(const DirectJob& job, int64_t system) {
  const int64_t n = job.plan.size();
  const T* b = static_cast<const T*>(job.b) + system * n;
  T* x = static_cast<T*>(job.solutions.x) + system * n;
  Real<T>& residual = static_cast<Real<T>*>(job.solutions.residual)[system];
  Status& status = job.solutions.status[system];

  // Without a factor there is no iterate but the starting point, zero.
  if (status != Status::kSingular && status != Status::kBreakdown) {
    std::fill_n(x, n, T{});
    residual =
        status == Status::kNonFinite ? Limits<T>::quiet_NaN() : !std::all_of(b, b + n, is_zero<T>);
  }
  if (status == Status::kHasNoFactor) status = Status::kSingular;
  fill_failed(job.failure_fill, b, n, x, n);
}

}  // namespace

void run_direct(const DirectJob& job, const Threads& threads, double memory) {
  if (job.layout.systems() == 0) return;
  {
    const auto [kernels, schedule] = choose_schedule(job, threads, memory);
    const LapackTurn turn(schedule.lapack);
    kernels->run_direct(job, schedule, threads);
  }
  if (!job.b) return;

  int32_t failures = 0;
  job.layout.for_each_system([&failures, out = job.solutions](int64_t system) {
    out.pivoted[system] = false;
    failures |= out.status[system] != Status::kSuccess;
  });
  if (!failures) return;
  run_with_pivoting(job, threads, memory);
  with_dtype(job.dtype, [&]<class T>() {
    job.layout.for_each_system([&](int64_t system) {
      if (job.solutions.status[system] != Status::kSuccess) apply_failure_policy<T>(job, system);
    });
  });
}

}  // namespace jax_sla
