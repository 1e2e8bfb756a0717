// The last kernel of a direct solve. It is always launched, so that the host need not read a
// status. Thread blocks that find no failure among their members end at once.
//
// A member that needs pivoting gets it, if the job has room for its band. What has failed after
// that gets the job's `FailureFill`.
#pragma once

#include "core/analysis/matching.h"
#include "core/direct/last_resort.h"
#include "core/thread_block/band_lu.h"
#include "core/thread_block/checked_solve.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class PivotingWorker {
  using X = Real<T>;

 public:
  JAX_SLA_ANYWHERE PivotingWorker(Team team, const ThreadBlockJob& job, ThreadBlockMemory& memory)
      : PivotingWorker(team, job, Interleaved{memory}) {}

  JAX_SLA_ANYWHERE void run(int64_t first, int64_t stride) {
    const ThreadBlockLayout& layout = job_.layout;
    const int64_t members = (layout.members - first + stride - 1) / stride;
    const auto has_failed = [](Status status) { return status != Status::kSuccess; };
    const X* errors = static_cast<const X*>(job_.solutions.error);
    if (!has_any(first, stride, members, has_failed)) return;
    for (int64_t member = first; member < layout.members; member += stride) {
      if (!has_any(member, 0, 1, has_failed)) continue;
      const auto needs_it = [](Status status) { return status == Status::kNeedsPivoting; };
      if (can_pivot_ && has_any(member, 0, 1, needs_it)) pivot(member);
      for (int64_t column = 0; column < layout.columns; ++column) {
        const int64_t system = layout.system(member, column), n = matrix_.size();
        const Status status = status_of(system);
        if (!has_failed(status)) continue;
        // If pivoting is not possible, a solution that only missed the target error is accepted.
        const bool stands = !can_pivot_ && status == Status::kNeedsPivoting &&
                            team_.any(errors[system] <= kWorstError<T>);
        if (stands) {
          team_.single([&] { job_.solutions.status[system] = Status::kSuccess; });
          continue;
        }
        report_failure(team_, job_.solutions, job_.failure_fill, system, status,
                       static_cast<const T*>(job_.b) + system * n, n);
      }
    }
  }

 private:
  JAX_SLA_ANYWHERE PivotingWorker(Team team, const ThreadBlockJob& job, Interleaved&& memory)
      : team_(team),
        job_(job),
        matrix_(team, job.plan, Structure::kGeneral, memory),
        factor_(matrix_, memory.memory),
        v_(job.plan.size(), memory),
        probe_(job.plan.size(), memory),
        scaling_(matrix_, job.transpose, memory.memory),
        cost_(memory.memory.take<double>(job.plan.entry_count())),
        matcher_({size(), size(), job.plan.plain.start.data(), job.plan.plain.column.data(), cost_},
                 job.plan.entry_count(), memory.memory),
        can_pivot_(memory.memory.far.used <= memory.memory.far.capacity) {}

  JAX_SLA_INLINE int32_t size() const { return static_cast<int32_t>(matrix_.size()); }

  // The pattern is symmetric, so its rows serve as its columns. One thread finds the matching.
  JAX_SLA_ANYWHERE const Matcher<int32_t>* match(const auto& cost) const {
    team_.for_each(size(), [&](int64_t j) {
      matrix_.in_row(j, [&](int32_t k, int32_t i) { cost_[k] = cost(i, matrix_.entry(k, true)); });
    });
    return team_.sum(1, [&](int64_t) { return int{matcher_.run()}; }) ? &matcher_ : nullptr;
  }

  template <class Test>
  JAX_SLA_ANYWHERE bool has_any(int64_t first, int64_t stride, int64_t members,
                                const Test& holds) const {
    const ThreadBlockLayout& layout = job_.layout;
    return team_.sum(members * layout.columns, [&](int64_t k) {
      const int64_t system = layout.system(first + k / layout.columns * stride, k % layout.columns);
      return int64_t{holds(job_.solutions.status[system])};
    }) > 0;
  }

  // Reads the status through a barrier, after which any thread may change it.
  JAX_SLA_ANYWHERE Status status_of(int64_t system) const {
    return static_cast<Status>(
        team_.sum(1, [&](int64_t) { return static_cast<int>(job_.solutions.status[system]); }));
  }

  JAX_SLA_ANYWHERE void pivot(int64_t member) {
    const ThreadBlockLayout& layout = job_.layout;
    const auto load = [&] { matrix_.load(job_.values, layout.matrix(member)); };
    load();
    const bool is_matched = scaling_.match_and_scale([&](auto cost) { return match(cost); });
    const bool is_indefinite = job_.structure == Structure::kPositiveDefinite &&
                               !(is_matched && factor_.is_positive_definite());
    team_.for_each(layout.columns, [&](int64_t column) {
      const int64_t system = layout.system(member, column);
      if (job_.solutions.status[system] != Status::kNeedsPivoting) return;
      job_.solutions.status[system] =
          is_indefinite ? Status::kNotPositiveDefinite : Status::kHasNoFactor;
      job_.solutions.pivoted[system] = !is_indefinite;
    });
    if (!is_matched || is_indefinite) return;
    try_in_turn(matrix_, scaling_, factor_, probe_, load, [&](Status verdict) {
      bool is_settled = true;
      for (int64_t column = 0; column < layout.columns; ++column) {
        const int64_t system = layout.system(member, column);
        if (is_unsettled(status_of(system)) && is_unsettled(solve(system, verdict)))
          is_settled = false;
      }
      return is_settled;
    });
    if (job_.plan.border == 0) return;
    // With a border the choice of pivots was not free, so a bad factor proves nothing.
    team_.for_each(layout.columns, [&](int64_t column) {
      Status& status = job_.solutions.status[layout.system(member, column)];
      if (is_unsettled(status)) status = Status::kNeedsPivoting;
    });
  }

  JAX_SLA_ANYWHERE Status solve(int64_t system, Status verdict) const {
    const ThreadBlockSolve<T, Team> checked{job_, matrix_, v_, system};
    const VectorScale<T> scale = checked.begin();
    factor_.solve(v_.x, job_.transpose);
    const bool wanted = verdict == Status::kSuccess;
    const auto refined = refine(matrix_, factor_, job_.transpose, v_, wanted, scaling_.check());
    return checked.finish(scale, refined, status_code<X>(verdict));
  }

  Team team_;
  const ThreadBlockJob& job_;
  ThreadBlockMatrix<T, Team> matrix_;
  BandLu<T, Team> factor_;
  SolveVectors<T, Strided> v_;
  Probe<T, Strided> probe_;
  MatchedScaling<ThreadBlockMatrix<T, Team>> scaling_;
  double* cost_;
  Matcher<int32_t> matcher_;
  bool can_pivot_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
