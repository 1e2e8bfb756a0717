// Runs the Krylov kernels, and then fills the results of the systems that failed.
#include "cpu/krylov/job.h"

namespace jax_sla {

void run_krylov(const KrylovJob& job, const Threads& threads, double memory) {
  check_suitable(job.options, job.plan);
  if (job.layout.systems() == 0) return;
  const auto [kernels, schedule] = choose_schedule(job, threads, memory);
  kernels->run_krylov(job, schedule, threads);
  if (!job.b) return;

  const int64_t m = job.rows(), n = job.columns();
  with_dtype(job.dtype, [&]<class T>() {
    job.layout.for_each_system([&](int64_t system) {
      if (job.solutions.status[system] <= Status::kPrecisionLimit) return;
      fill_failed(Alone{}, job.failure_fill, static_cast<const T*>(job.b) + system * m, m,
                  static_cast<T*>(job.solutions.x) + system * n, n);
    });
  });
}

}  // namespace jax_sla
