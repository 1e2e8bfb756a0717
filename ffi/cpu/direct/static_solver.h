// The fast path: groups of systems in SIMD lanes, on the plan's static pivots. Systems that it
// cannot vouch for are left with Status::kNeedsPivoting.
#pragma once

#include <memory>

#include "core/direct/factoriser.h"
#include "core/direct/probe.h"
#include "cpu/direct/checked_solve.h"
#include "cpu/memory.h"
#include "cpu/threads.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// One worker's state. M packs matrices and V packs vectors; they differ when the lanes hold the
// columns of one matrix.
template <class M, class V>
class StaticSolver {
 public:
  StaticSolver(const DirectJob& job, int column_workers)
      : job_(job),
        plan_(job.plan),
        factor_size_(factor_size(plan_, job.structure)),
        matrix_(plan_, job.structure, arena_),
        row_offset_(arena_.take<int32_t>(plan_.size())) {
    for (int worker = 0; worker < column_workers; ++worker) {
      vectors_.emplace_back(plan_.size(), arena_);
    }
    if (!job.stored_factor) {
      probe_ = {arena_.take<M>(plan_.size()), arena_.take<M>(plan_.size()),
                arena_.take<M>(plan_.size())};
    }
    if (kLanes<M> > 1 || !(job.stored_factor || job.factor_to_store)) {
      factor_ = arena_.take<M>(factor_size_);
    }
  }

  void run(int64_t group, const Threads& threads) {
    constexpr int kColumns = kLanes<V> / kLanes<M>;
    const int64_t columns = job_.layout.columns();
    int64_t members[kLanes<M>], rows[kLanes<M>];
    for (int i = 0; i < kLanes<M>; ++i) {
      members[i] = smaller(group * kLanes<M> + i, job_.layout.members() - 1);
      rows[i] = job_.layout.matrix(members[i]);
    }
    load_matrices(job_, rows, matrix_);
    matrix_.choose_scales();
    const auto findings = matrix_.scale();

    if (job_.factor_to_store) return make_and_store_factor(rows, findings);

    const auto solve_columns = [&](int64_t column_group, int worker, const auto& first_solve) {
      int64_t systems[kLanes<V>];
      for (int i = 0; i < kLanes<V>; ++i) {
        const int64_t column = smaller(column_group * kColumns + i % kColumns, columns - 1);
        systems[i] = job_.layout.system(members[i / kColumns], column);
      }
      CheckedSolve<M, V> checked(job_, matrix_, vectors_[worker], systems);
      first_solve(vectors_[worker].x);
      checked.finish(factor(), verdict_, Status::kNeedsPivoting,
                     Shortfall<M>{matrix_, job_.transpose});
    };
    // The usual case, one b for each matrix, rides along with the probe.
    if constexpr (kColumns == 1) {
      if (columns == 1 && !job_.stored_factor && !job_.transpose) {
        return solve_columns(0, 0, [&](V* x) { make_factor(findings, x); });
      }
    }
    job_.stored_factor ? recall_factor(rows) : make_factor(findings, nullptr);
    const int workers = static_cast<int>(vectors_.size());
    threads.for_each(workers, (columns + kColumns - 1) / kColumns, [&](int worker, int64_t k) {
      solve_columns(k, worker, [&](V* x) { factor().solve(x, job_.transpose); });
    });
  }

 private:
  using X = Real<M>;
  using Findings = typename ScaledMatrix<M>::Findings;

  static X code(Status status) { return splat<X>(static_cast<Float<M>>(status)); }
  SupernodalFactor<M> factor() const { return {plan_, job_.structure, factor_}; }

  // Also solves for `x` in place, unless that is null.
  void make_factor(const Findings& findings, M* x) {
    const Probe<M> probe = probe_;
    const X* weight = matrix_.rows().weight;
    for (int64_t i = 0, n = plan_.size(); i < n; ++i) probe.z[i] = M{};
    const auto push_further = [=](int64_t i, M value) {
      return probe.push_further(i, value, weight);
    };
    const auto finished = [=, lower = factor_](const PanelShape& panel) {
      forward_step(panel, lower, probe.z, push_further);
      if (x) forward_step(panel, lower, x, kUnadjusted);
    };
    const PivotExtremes<X> pivots =
        job_.structure == Structure::kGeneral
            ? Factoriser<M, true>(matrix_, job_.structure, factor_, row_offset_).run(finished)
            : Factoriser<M, false>(matrix_, job_.structure, factor_, row_offset_).run(finished);
    factor().finish_solve(probe.z, false, x);

    verdict_ = code(Status::kSuccess);
    if (job_.structure == Structure::kPositiveDefinite) {
      verdict_ = select(pivots.least > 0, verdict_, code(Status::kNotPositiveDefinite));
    }
    verdict_ = select(findings.has_structure, verdict_, code(Status::kNotSymmetric));
    verdict_ = select(findings.finite, verdict_, code(Status::kNonFinite));

    Mask<M> doubtful = (verdict_ == 0) & !probe.clears_at_a_glance(matrix_, pivots.smallest);
    if (any_lane(doubtful)) doubtful = doubtful & !probe.clears_when_sharpened(matrix_, factor());
    verdict_ = select(doubtful, code(Status::kNeedsPivoting), verdict_);
  }

  // A single lane has the stored layout already, and is used in place.
  M* in_place(const void* buffer, int64_t row) const {
    return static_cast<M*>(const_cast<void*>(buffer)) + row * (factor_size_ + 1);
  }

  void make_and_store_factor(const int64_t* rows, const Findings& findings) {
    const LaneArrays<M> stored(job_.factor_to_store, factor_size_ + 1, rows);
    if constexpr (kLanes<M> == 1) factor_ = in_place(job_.factor_to_store, rows[0]);
    make_factor(findings, nullptr);
    // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
    const Mask<M> sound = verdict_ == 0;
    if (kLanes<M> > 1 || !any_lane(sound)) {
      stored.write(factor_size_,
                   [=, factor = factor_](int64_t k) { return select(sound, factor[k], M{}); });
    }
    stored.set(factor_size_, from_real<M>(verdict_));
  }

  void recall_factor(const int64_t* rows) {
    const LaneArrays<M> stored(job_.stored_factor, factor_size_ + 1, rows);
    if constexpr (kLanes<M> == 1) {
      factor_ = in_place(job_.stored_factor, rows[0]);
    } else {
      stored.read(factor_size_, [factor = factor_](int64_t k, M value) { factor[k] = value; });
    }
    // The array has been in the caller's hands, so any other number there means "unknown".
    const X claimed = real_part(stored.get(factor_size_));
    verdict_ = code(Status::kNeedsPivoting);
    for (Status known : {Status::kSuccess, Status::kNotPositiveDefinite, Status::kNotSymmetric,
                         Status::kNonFinite}) {
      verdict_ = select(claimed == code(known), claimed, verdict_);
    }
  }

  const DirectJob& job_;
  const Plan& plan_;
  int64_t factor_size_;
  Arena arena_;
  ScaledMatrix<M> matrix_;
  int32_t* row_offset_;
  std::vector<SolveVectors<V>> vectors_;  // for each column worker
  Probe<M> probe_{};
  M* factor_ = nullptr;
  X verdict_{};  // a Status in each lane
};

template <class M, class V>
void run_groups(const DirectJob& job, const DirectSchedule& schedule, const Threads& threads) {
  std::vector<std::unique_ptr<StaticSolver<M, V>>> solvers(schedule.member_workers);
  const int64_t groups = (job.layout.members() + kLanes<M> - 1) / kLanes<M>;
  threads.for_each(schedule.member_workers, groups, [&](int worker, int64_t group) {
    auto& solver = solvers[worker];
    if (!solver) solver = std::make_unique<StaticSolver<M, V>>(job, schedule.column_workers);
    solver->run(group, threads);
  });
}

template <int kVectorBytes>
void run_static_pivots(const DirectJob& job, const DirectSchedule& schedule,
                       const Threads& threads) {
  with_dtype(job.dtype, [&]<class T>() {
    using Lanes = Pack<T, kVectorBytes / sizeof(Float<T>)>;
    switch (schedule.lanes_hold) {
      case LanesHold::kNothing:
        return run_groups<T, T>(job, schedule, threads);
      case LanesHold::kMembers:
        return run_groups<Lanes, Lanes>(job, schedule, threads);
      case LanesHold::kColumns:
        return run_groups<T, Lanes>(job, schedule, threads);
    }
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
