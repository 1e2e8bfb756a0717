#include "cpu/direct/run.h"

#include "core/direct/verdict.h"
#include "cpu/direct/pivoting_solver.h"
#include "cpu/direct/schedule.h"

namespace jax_sla {

namespace {

bool has_unusable_factor(const DirectJob& job) {
  if (!job.stored_factor) return false;
  const int64_t size = stored_factor_size(job.plan, job.structure);
  return with_dtype(job.dtype, [&]<class T>() {
    const T* last = static_cast<const T*>(job.stored_factor) + size - 1;
    for (int64_t member = 0; member < job.layout.members(); ++member) {
      if (is_unusable(last[job.layout.matrix(member) * size])) return true;
    }
    return false;
  });
}

}  // namespace

void run_direct(const DirectJob& job, const Threads& threads, double memory) {
  if (job.layout.systems() == 0) return;
  if (has_unusable_factor(job)) {
    DirectJob afresh = job;
    afresh.stored_factor = nullptr;
    return run_direct(afresh, threads, memory);
  }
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
      const Status status = job.solutions.status[system];
      if (status == Status::kSuccess) return;
      const int64_t n = job.plan.size();
      report_failure(Alone{}, job.solutions, job.failure_fill, system, status,
                     static_cast<const T*>(job.b) + system * n, n);
    });
  });
}

}  // namespace jax_sla
