// The scheme of a `CheckedFactor` for sparse matrices: the plan's panels and static pivots.
#pragma once

#include "core/direct/factoriser.h"
#include "core/direct/probe.h"
#include "core/direct/residual.h"
#include "cpu/interleave.h"
#include "cpu/memory.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class M>
void load_matrices(const void* buffer, const int64_t* rows, ScaledMatrix<M>& matrix) {
  const int64_t count = matrix.plan().value_count();
  const LaneArrays<M> values(buffer, count, rows);
  matrix.load([&](const auto& put) { values.read(count, put); });
}

template <class M>
class SupernodalScheme {
 public:
  using Matrix = ScaledMatrix<M>;

  SupernodalScheme(const Plan& plan, Structure structure, Arena& arena)
      : plan_(plan),
        structure_(structure),
        size_(factor_size(plan, structure)),
        arena_(arena),
        matrix_(plan, structure, arena),
        row_offset_(arena.take<int32_t>(plan.size())) {}

  const Matrix& matrix() const { return matrix_; }
  SupernodalFactor<M> factor() const { return {plan_, structure_, factor_}; }

  Findings<M> load(const void* values, const int64_t* rows, bool /*will_factor*/) {
    load_matrices(values, rows, matrix_);
    matrix_.choose_scales();
    return matrix_.scale();
  }

  // The forward solves ride along with the factorisation.
  PivotExtremes<Real<M>> factorise(const Probe<M> probe, M* x) {
    const Real<M>* weight = matrix_.rows().weight;
    const auto push_further = [=](int64_t i, M value) {
      return probe.push_further(i, value, weight);
    };
    const auto finished = [=, lower = storage()](const PanelShape& panel) {
      forward_step(panel, lower, probe.z, push_further);
      if (x) forward_step(panel, lower, x, kUnadjusted);
    };
    const auto pivots =
        structure_ == Structure::kGeneral
            ? Factoriser<M, true>(matrix_, structure_, factor_, row_offset_).run(finished)
            : Factoriser<M, false>(matrix_, structure_, factor_, row_offset_).run(finished);
    factor().finish_solve(probe.z, false, x);
    return pivots;
  }

  // A single lane has the stored layout already, and is used in place.
  void adopt(const LaneArrays<M>& stored) {
    if constexpr (kLanes<M> == 1) factor_ = stored.only_array();
  }

  void store(const LaneArrays<M>& stored, Mask<M> sound) const {
    if (kLanes<M> == 1 && any_lane(sound)) return;
    stored.write(size_, [=, factor = factor_](int64_t k) { return select(sound, factor[k], M{}); });
  }

  void recall(const LaneArrays<M>& stored) {
    if constexpr (kLanes<M> > 1) {
      stored.read(size_, [factor = storage()](int64_t k, M value) { factor[k] = value; });
    }
  }

 private:
  M* storage() { return factor_ ? factor_ : factor_ = arena_.take<M>(size_); }

  const Plan& plan_;
  Structure structure_;
  int64_t size_;
  Arena& arena_;
  Matrix matrix_;
  int32_t* row_offset_;
  M* factor_ = nullptr;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
