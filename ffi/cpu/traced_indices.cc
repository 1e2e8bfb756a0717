// Splits a batch into runs of members with equal indices, and checks each run's indices.
#include "cpu/traced_indices.h"

#include "core/analysis/lists.h"
#include "core/too_large.h"

namespace jax_sla {
namespace {

void refuse(const TracedJob& job, const BatchLayout& members) {
  const int64_t m = job.transpose ? job.columns : job.rows;
  const int64_t n = job.transpose ? job.rows : job.columns;
  const Solutions& solutions = job.solutions;
  with_dtype(job.dtype, [&]<class T>() {
    members.for_each_system([&](int64_t system) {
      T* x = static_cast<T*>(solutions.x) + system * n;
      std::fill_n(x, n, T{});
      fill_failed(Alone{}, job.failure_fill, static_cast<const T*>(job.b) + system * m, m, x, n);
      store_report(solutions, system, status_code<Real<T>>(Status::kInvalidIndex), 0,
                   Limits<T>::quiet_NaN(), false, Limits<T>::infinity());
    });
  });
}

}  // namespace

void for_each_pattern(const TracedJob& job, const Threads& threads, double memory,
                      const std::function<void(const PatternRun&)>& solve) {
  if (job.layout.systems() == 0) return;
  const size_t count = job.value_count;
  const auto indices_of = [&](int64_t member) {
    return std::span(job.indices + job.layout.matrix(member) * 2 * count, 2 * count);
  };
  std::vector<int64_t> first_member{0};
  for (int64_t member = 1; member < job.layout.members(); ++member) {
    if (!std::ranges::equal(indices_of(member), indices_of(first_member.back()))) {
      first_member.push_back(member);
    }
  }
  const int64_t runs = std::ssize(first_member);
  first_member.push_back(job.layout.members());

  // Even the rows of a Krylov method take this much, while they are being compressed.
  if (const double bytes = 16.0 * job.rows + 16.0 * job.columns; bytes > 2 * memory) {
    throw TooLarge("the analysis of this pattern", bytes, 2 * memory, "bytes",
                   "use a smaller system");
  }
  const int useful = threads.worth_using(50.0 * count * runs);
  const int workers = static_cast<int>(std::min<int64_t>(useful, runs));
  threads.for_each(workers, runs, [&](int, int64_t k) {
    const auto indices = indices_of(first_member[k]);
    const PatternRun run{job.layout.slice(first_member[k], first_member[k + 1]),
                         indices.first(count), indices.last(count), memory / workers};
    const bool is_valid = all_below(run.row, job.rows) && all_below(run.column, job.columns);
    is_valid ? solve(run) : refuse(job, run.layout);
  });
}

}  // namespace jax_sla
