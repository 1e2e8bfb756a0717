// Block substitution with a block triangular matrix.
#pragma once

#include <initializer_list>

#include "core/direct/structure.h"
#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Calls visit(column, place in the factor) and returns true, if a stage's blocks are single
// numbers, as those of a triangular matrix are.
template <class Visit>
JAX_SLA_INLINE bool visit_if_diagonal(const Plan& plan, const BlockStage* stage,
                                      const Visit& visit) {
  const Panel first = plan.panels[stage->first_panel], end = plan.panels[stage[1].first_panel];
  const int64_t count = end.first_column - first.first_column;
  if (plan.is_blocked() || end.first_value - first.first_value != count) return false;
  for (int64_t k = 0; k < count; ++k) visit(first.first_column + k, first.first_value + k);
  return true;
}

// Solves for each vector that is not null. `solve_blocks(stage)` applies the inverse of a stage's
// diagonal blocks to them, and `outer` holds the entries below those.
template <class M, class V, class Solve>
JAX_SLA_INLINE void solve_in_stages(const Plan& plan, const M* outer,
                                    std::initializer_list<V*> vectors, bool transpose,
                                    const Solve& solve_blocks) {
  const auto subtract_outer = [&](const BlockStage* stage) {
    for (V* x : vectors) {
      for (int64_t k = stage->first_outer, end = x ? stage[1].first_outer : 0; k < end; ++k) {
        const auto [i, j] = plan.outer[k];
        V& target = x[transpose ? j : i];
        target = minus_product(target, x[transpose ? i : j], outer[k]);
      }
    }
  };
  const int64_t count = std::ssize(plan.stages) - 1;
  for (int64_t turn = 0; turn < count; ++turn) {
    const BlockStage* stage = &plan.stages[transpose ? count - 1 - turn : turn];
    if (!transpose) subtract_outer(stage);
    solve_blocks(stage);
    if (transpose) subtract_outer(stage);
  }
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
