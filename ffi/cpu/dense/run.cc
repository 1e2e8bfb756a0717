// Runs the kernels of a dense job, and then deals with the members that failed their checks.
#include <algorithm>
#include <memory>

#include "core/analysis/analyse.h"
#include "cpu/dense/job.h"
#include "cpu/direct/job.h"

namespace jax_sla {
namespace {

// Inverts a matrix that failed the checks of the fast path, by a checked solve for each row.
template <class T>
void invert_row_by_row(const DenseJob& job, int64_t member, const Threads& threads, double memory) {
  const int64_t n = job.rows;
  const std::vector<int32_t> plan = dense_plan(static_cast<int32_t>(n));
  std::vector<T> identity(n * n), spare(n);
  for (int64_t i = 0; i < n; ++i) identity[i * (n + 1)] = from_real<T>(1);
  std::vector<Status> status(n);
  std::vector<int32_t> steps(n);
  std::vector<Real<T>> residual(n), error(n);
  const auto pivoted = std::make_unique<bool[]>(n);

  const auto solve = [&](int64_t count, T* x) {
    const int64_t rows[] = {count};
    DirectJob direct{Plan(plan), Structure::kGeneral, job.dtype, BatchLayout(rows, {}, 1),
                     static_cast<const T*>(job.a) + member * n * n};
    direct.b = identity.data();
    direct.solutions = {x,           status.data(), steps.data(), residual.data(), pivoted.get(),
                        error.data()};
    direct.transpose = true;
    direct.failure_fill = FailureFill::kLastIterate;
    run_direct(direct, threads, memory);
  };
  // One row tells whether the matrix is singular, in a fraction of the time.
  solve(1, spare.data());
  const bool keeps = job.failure_fill == FailureFill::kLastIterate;
  if (keeps || status[0] != Status::kSingular)
    solve(n, static_cast<T*>(job.result) + member * n * n);
  job.report.status[member] = std::ranges::max(status);
  job.report.iterations[member] = std::ranges::max(steps);
  job.report.pivoted[member] = true;
  static_cast<Real<T>*>(job.report.residual)[member] = peak_of(Alone{}, n, residual.data());
  static_cast<Real<T>*>(job.report.error)[member] = std::ranges::max(error);
}

template <class T>
void settle(const DenseJob& job, int64_t member, const Threads& threads, double memory) {
  const Status& status = job.report.status[member];
  const int64_t size = job.rows * job.rows;
  T* result = static_cast<T*>(job.result) + member * size;
  if (status == Status::kNeedsPivoting) {
    invert_row_by_row<T>(job, member, threads, memory);
  } else {
    report_no_solution(Alone{}, job.report, member, status, false, result, size);
  }
  const T b = from_real<T>(1);  // stands for the right-hand side, which is never zero here
  if (status != Status::kSuccess) fill_failed(Alone{}, job.failure_fill, &b, 1, result, size);
}

void settle_failures(const DenseJob& job, const Threads& threads, double memory) {
  const std::span<const Status> statuses(job.report.status, job.layout.members());
  std::fill_n(job.report.pivoted, statuses.size(), false);
  const auto failures = std::ssize(statuses) - std::ranges::count(statuses, Status::kSuccess);
  std::vector<int64_t> failed;
  for (int64_t member = 0; std::ssize(failed) < failures; ++member) {
    if (statuses[member] != Status::kSuccess) failed.push_back(member);
  }
  // A solve with the last resort takes about 128 bytes and 100 ns for each entry.
  const double entries = 1.0 * job.rows * job.rows + 100;
  const double most =
      std::min({memory / (128 * entries), 1.0 * failed.size(), 1.0 * most_lapack_callers()});
  const int useful = threads.worth_using(100 * entries * failed.size());
  const int workers = static_cast<int>(std::max(1.0, std::min<double>(most, useful)));
  const Threads alone(1, nullptr);
  threads.for_each(workers, std::ssize(failed), [&](int, int64_t k) {
    with_dtype(job.dtype, [&]<class T>() {
      settle<T>(job, failed[k], workers > 1 ? alone : threads, memory / workers);
    });
  });
}

}  // namespace

void run_dense(const DenseJob& job, const Threads& threads, double memory) {
  if (job.layout.systems() == 0) return;
  {
    const auto [kernels, schedule] = choose_schedule(job, threads, memory);
    const LapackTurn turn(schedule.lapack);
    kernels->run_dense(job, schedule, threads);
  }
  if (job.report.status) settle_failures(job, threads, memory);
}

}  // namespace jax_sla
