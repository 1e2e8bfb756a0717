// The factors of a group of matrices, each with a verdict on whether it can be trusted.
#pragma once

#include "core/checks/residual_check.h"
#include "core/checks/verdict.h"
#include "core/direct/scaled_matrix.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M, template <class> class Scheme>
class CheckedFactor {
 public:
  using X = Real<M>;
  static constexpr bool kIsSparse = std::is_base_of_v<ScaledMatrix<M>, typename Scheme<M>::Matrix>;

  CheckedFactor(const Plan& plan, Structure structure, Arena& arena, const auto&... helpers)
      : structure_(structure),
        size_(factor_size(plan, structure)),
        scheme_(plan, structure, arena, helpers...),
        probe_(with_slack<M>(plan.size()), arena) {}

  const auto& matrix() const { return scheme_.matrix(); }
  decltype(auto) factor() const { return scheme_.factor(); }
  const Scheme<M>& scheme() const { return scheme_; }
  const Probe<M>& probe() const { return probe_; }
  const Verdict<X>& verdict() const { return verdict_; }

  void load(const void* values, const int64_t* rows, bool will_factor = true) {
    findings_ = scheme_.load(values, rows, will_factor);
  }

  // Also solves for the x of any rider, in place. A sparse matrix then gives it its residual too.
  [[gnu::noinline]] void make(bool may_transpose, const SolveVectors<M>* rider = nullptr) {
    std::fill_n(probe_.z, matrix().size(), M{});
    const PivotExtremes<X> pivots = scheme_.factorise(probe_, rider ? rider->x : nullptr);
    if constexpr (kIsSparse) {
      if (rider) {
        find_residuals(matrix(), false, Residual<M>{probe_.p, probe_.z, probe_.residual},
                       Residual<M, X*>{rider->b, rider->x, rider->r, rider->size});
      }
    }
    verdict_ = probed_verdict(structure_, findings_, pivots, probe_, matrix(), factor(),
                              may_transpose, kIsSparse && rider);
  }

  void make_and_store(const StoredFactors& to, FactorLayout layout, const int64_t* rows) {
    const LaneArrays<M> stored(to.numbers, to.stride, rows);
    scheme_.adopt(stored);
    make(true);
    // A rejected factor may hold NaN, which would trip jax_debug_nans on a healthy system.
    scheme_.store(stored, verdict_.status == 0);
    for (int k : {0, 1}) stored.set(size_ + k, from_real<M>(verdict_.stored_condition(k)));
    int64_t end = size_ + StoredFactors::kEstimates;
    end += scheme_.store_scales(stored.from(end));
    stored.from(end).write(to.stride - end, [](int64_t) { return M{}; });
    for (int i = 0; i < kLanes<M>; ++i) {
      to.tags[rows[i]] = {layout, static_cast<Status>(static_cast<int>(lane(verdict_.status, i)))};
    }
  }

  void recall(const StoredFactors& from, const int64_t* rows) {
    const LaneArrays<M> stored(from.numbers, from.stride, rows);
    scheme_.adopt(stored);
    scheme_.recall(stored);
    recall_verdict(stored, claimed_statuses(from, rows));
  }

  // For a single solve, these two take the place of `load`, `recall` and the factor's `solve`. They
  // use each number as it comes from memory.

  void recall_matrix(const void* values, const StoredFactors& from, const int64_t* rows) {
    const LaneArrays<M> stored(from.numbers, from.stride, rows);
    const X claimed = claimed_statuses(from, rows);
    findings_ = scheme_.recall_matrix(values, rows, stored, claimed == 0);
    recall_verdict(stored, claimed);
  }

  void recall_and_solve(const StoredFactors& from, const int64_t* rows, M* x, bool transpose) {
    scheme_.recall_and_solve(LaneArrays<M>(from.numbers, from.stride, rows), x, transpose);
  }

 private:
  static X claimed_statuses(const StoredFactors& from, const int64_t* rows) {
    Float<M> claimed[kLanes<M>];
    for (int i = 0; i < kLanes<M>; ++i)
      claimed[i] = static_cast<Float<M>>(from.tags[rows[i]].status);
    return __builtin_bit_cast(X, claimed);
  }

  void recall_verdict(const LaneArrays<M>& stored, X claimed) {
    verdict_ = recalled_verdict(structure_, findings_, claimed,
                                [&](int k) { return stored.get(size_ + k); });
  }

  Structure structure_;
  int64_t size_;
  Scheme<M> scheme_;
  Probe<M> probe_;
  Findings<M> findings_{};
  Verdict<X> verdict_{};
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
