// The factor of one large sparse matrix, in panels that are wide enough for BLAS.
#pragma once

#include <functional>

#include "cpu/direct/blas/square.h"
#include "cpu/direct/blas/tree.h"

namespace jax_sla {

template <class T>
struct BlockedFactor {
  // May change rows `first` up to `end` of x, just before the forward sweep solves for them.
  using Adjust = std::function<void(int64_t first, int64_t end)>;

  const Plan& plan;
  Structure structure;
  const PanelTree& tree;
  T* values;

  BlockedPanel<T> panel(int64_t index) const { return {plan, structure, values, index}; }

  // Factors the `slots` of a `ScaledMatrix`, and returns the two fields of `PivotExtremes`.
  std::pair<double, double> factorise(const T* slots) const;
  // x <- A^-1 x, or A^-T x, for all columns of x in one pass over the factor.
  void solve(const View<T>& x, bool transpose, const Adjust& adjust = nullptr) const;
  // The second half of `solve`, which is the backward sweep.
  void finish_solve(const View<T>& x, bool transpose) const;
  // Writes the gradient of log det, in the order of the matrix's slots.
  void find_gradient(T* slots) const;
};

}  // namespace jax_sla
