// The factor of one large sparse matrix, in panels that are wide enough for BLAS.
#pragma once

#include "cpu/direct/blas/square.h"
#include "cpu/direct/blas/tree.h"

namespace jax_sla {

template <class T>
struct BlockedFactor {
  const Plan& plan;
  Structure structure;
  const PanelTree& tree;
  T* values;

  BlockedPanel<T> panel(int64_t index) const { return {plan, structure, values, index}; }

  // Factors the `slots` of a `ScaledMatrix`, and returns the two fields of `PivotExtremes`.
  std::pair<double, double> factorise(const T* slots) const;
  // Writes the gradient of log det, in the order of the matrix's slots.
  void find_gradient(T* slots) const;
};

}  // namespace jax_sla
