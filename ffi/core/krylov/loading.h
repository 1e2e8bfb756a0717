// The steps that make a `System`, on either side of reading its values.
#pragma once

#include "core/krylov/driver.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P, class Memory>
JAX_SLA_ANYWHERE System<P> make_system(const RowPlan& plan, const KrylovOptions& options,
                                       bool transpose, Memory& memory) {
  const int64_t entries = plan.entry_count();
  const RowMatrix<P> matrix(plan.rows(transpose), memory.template take<P>(entries));
  const RowMatrix<P> adjoint(plan.rows(!transpose),
                             memory.template take<P>(options.is_least_squares() ? entries : 0));
  return {matrix, adjoint, {options.preconditioner, plan, matrix, memory}};
}

// Normalises the matrix, and makes any adjoint. Returns what the values were multiplied by.
template <class Team, class P>
JAX_SLA_ANYWHERE Real<P> finish_loading(const Team& team, const RowPlan& plan,
                                        const KrylovOptions& options, bool transpose,
                                        const System<P>& system) {
  P *values = system.matrix.values, *adjoint = system.adjoint.values;
  const Real<P> scale = normalise(team, plan.entry_count(), values);
  if (options.is_least_squares()) {
    team.for_each(plan.entry_count(), [=, mirror = plan.mirror.data()](int64_t k) {
      adjoint[transpose ? k : mirror[k]] = conjugate(values[transpose ? mirror[k] : k]);
    });
  }
  return scale;
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
