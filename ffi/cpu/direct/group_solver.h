// The fast path of a direct solve, on groups of systems in SIMD lanes. Systems that fail its checks
// are left with Status::kNeedsPivoting.
#pragma once

#include <memory>

#include "core/lookahead.h"
#include "cpu/direct/checked_determinant.h"
#include "cpu/direct/checked_factor.h"
#include "cpu/direct/checked_solve.h"
#include "cpu/threads.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// One worker's state. M packs matrices and V packs vectors; they differ when the lanes hold the
// columns of one matrix.
template <template <class> class Scheme, class M, class V>
class GroupSolver {
 public:
  static constexpr int kMembers = kLanes<M>;

  GroupSolver(const DirectJob& job, int column_workers)
      : job_(job), ride_(ride_for(job)), checked_(job.plan, job.structure, arena_) {
    for (int worker = 0; worker < column_workers; ++worker) {
      vectors_.emplace_back(with_slack<V>(job.plan.size()), arena_);
    }
  }

  // That of the last group.
  const auto& matrix() const { return checked_.matrix(); }

  void run(int64_t group, const Threads& threads) {
    const int64_t columns = job_.layout.columns();
    int64_t members[kLanes<M>], rows[kLanes<M>];
    for (int i = 0; i < kLanes<M>; ++i) {
      members[i] = smaller(group * kLanes<M> + i, job_.layout.members() - 1);
      rows[i] = job_.layout.matrix(members[i]);
    }
    if (job_.plan.is_dense()) look_ahead(rows[0]);
    if (ride_ != Ride::kWithRecall) {
      checked_.load(job_.values, rows, !job_.stored_factor);
    } else if constexpr (kIsSparse) {
      checked_.recall_matrix(job_.values, job_.stored_factor, rows);
    }
    if (job_.factor_to_store)
      return checked_.make_and_store(job_.factor_to_store, layout_for(job_.plan), rows);

    if (ride_ == Ride::kNone)
      job_.stored_factor ? checked_.recall(job_.stored_factor, rows)
                         : checked_.make(job_.transpose);
    if constexpr (kIsSparse) {
      if (job_.determinants.sign) return find_determinants(job_, checked_, rows);
    }
    const int workers = static_cast<int>(vectors_.size());
    const auto solve_columns = [&](int worker, int64_t k) __attribute__((noinline)) {
      int64_t systems[kLanes<V>];
      for (int i = 0; i < kLanes<V>; ++i) {
        const int64_t column = smaller(k * kColumns + i % kColumns, columns - 1);
        systems[i] = job_.layout.system(members[i / kColumns], column);
      }
      CheckedSolve<Matrix, V> solve(job_, checked_.matrix(), vectors_[worker], systems);
      solve_first(rows, vectors_[worker]);
      const auto& verdict = checked_.verdict();
      const Real<V> condition = verdict.condition_of(job_.transpose) + Real<V>{};
      solve.finish(checked_.factor(), verdict.status,
                   ResidualCheck<Matrix, Real<V>>{checked_.matrix(), job_.transpose, condition,
                                                  job_.is_large()},
                   kIsSparse && ride_ == Ride::kWithProbe);
    };
    const int64_t tasks = (columns + kColumns - 1) / kColumns;
    tasks == 1 ? solve_columns(0, 0) : threads.for_each(workers, tasks, solve_columns);
  }

 private:
  using Matrix = typename Scheme<M>::Matrix;
  static constexpr bool kIsSparse = CheckedFactor<M, Scheme>::kIsSparse;
  static constexpr int kColumns = kLanes<V> / kLanes<M>;

  // In the usual case of one b for each matrix, b shares a pass over the factor: the probe's, or
  // the one that fetches a kept factor.
  enum class Ride { kNone, kWithProbe, kWithRecall };

  static Ride ride_for(const DirectJob& job) {
    if (kColumns > 1 || job.layout.columns() != 1 || !job.b) return Ride::kNone;
    if (job.stored_factor) return kIsSparse ? Ride::kWithRecall : Ride::kNone;
    return job.transpose ? Ride::kNone : Ride::kWithProbe;
  }

  void solve_first(const int64_t* rows, const SolveVectors<V>& v) {
    if constexpr (kColumns == 1) {
      if (ride_ == Ride::kWithProbe) return checked_.make(false, &v);
      if constexpr (kIsSparse) {
        if (ride_ == Ride::kWithRecall)
          return checked_.recall_and_solve(job_.stored_factor, rows, v.x, job_.transpose);
      }
    }
    checked_.factor().solve(v.x, job_.transpose);
  }

  void look_ahead(int64_t row) const {
    const int64_t per_row = sizeof(M) / kLanes<M>, values = job_.plan.value_count();
    const StoredFactors& stored = job_.factor_to_store ? job_.factor_to_store : job_.stored_factor;
    Lookahead& lookahead = Lookahead::of_this_thread();
    lookahead.clear();
    lookahead.expect(stored.numbers, row * stored.stride * per_row, stored.stride * sizeof(M));
    lookahead.expect(job_.values, (row + kLanes<M>)*values * per_row, values * sizeof(M));
  }

  const DirectJob& job_;
  Ride ride_;
  Arena arena_;
  CheckedFactor<M, Scheme> checked_;
  std::vector<SolveVectors<V>> vectors_;  // for each column worker
};

template <class Solver>
void run_groups(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  std::vector<std::unique_ptr<Solver>> solvers(schedule.member_workers);
  const int64_t groups = (job.layout.members() + Solver::kMembers - 1) / Solver::kMembers;
  threads.for_each(schedule.member_workers, groups, [&](int worker, int64_t group) {
    auto& solver = solvers[worker];
    if (!solver) solver = std::make_unique<Solver>(job, schedule.column_workers);
    solver->run(group, threads);
  });
}

// Runs a `Solver<M, V>` with the packs of matrices and of vectors that the schedule asks for.
template <template <class, class> class Solver>
void run_as_scheduled(const DirectJob& job, const DirectSchedule& schedule,
                      const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    switch (schedule.lanes_hold) {
      case LanesHold::kNothing:
        return run_groups<Solver<T, T>>(job, schedule, threads);
      case LanesHold::kColumns:
        return run_groups<Solver<T, ColumnPack<T>>>(job, schedule, threads);
      default:
        return run_groups<Solver<Wide<T>, Wide<T>>>(job, schedule, threads);
    }
  });
}

template <template <class> class Scheme>
struct WithScheme {
  template <class M, class V>
  using Solver = GroupSolver<Scheme, M, V>;
};

template <template <class> class Scheme>
void run_fast_path(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  run_as_scheduled<WithScheme<Scheme>::template Solver>(job, schedule, threads);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
