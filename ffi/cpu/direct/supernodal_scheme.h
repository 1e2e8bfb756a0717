// The scheme of a `CheckedFactor` for sparse matrices: the plan's panels and static pivots.
#pragma once

#include "core/direct/factoriser.h"
#include "cpu/direct/sparse_scheme.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class M>
class SupernodalScheme : public SparseScheme<M> {
  using Base = SparseScheme<M>;
  using Base::plan_, Base::structure_, Base::matrix_, Base::factor_, Base::storage;

 public:
  SupernodalScheme(const Plan& plan, Structure structure, Arena& arena)
      : Base(plan, structure, arena), row_offset_(arena.take<int32_t>(plan.size())) {}

  SupernodalFactor<M> factor() const { return {plan_, structure_, factor_}; }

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

 private:
  int32_t* row_offset_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
