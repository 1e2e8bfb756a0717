#pragma once

#include "core/dense/triangular.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// The columns from `first` on of the inverse of a lower times an upper triangle, of which
// `unit` has a unit diagonal. The first solve skips the zeros above the identity's diagonal.
template <class P>
void invert_strip(const View<P>& triangles, Triangle unit, int64_t first, const View<P>& x) {
  const auto diagonal = [=](Triangle own) {
    return own == unit ? Diagonal::kUnit : Diagonal::kStored;
  };
  set_identity(x, first);
  solve_triangular(triangles.from(first, first), Triangle::kLower, diagonal(Triangle::kLower),
                   x.from(first, 0));
  solve_triangular(triangles, Triangle::kUpper, diagonal(Triangle::kUpper), x);
}

// A strip of lanes should stay in the first cache while the triangles fit the second. BLAS packs
// the triangle anew for each strip.
template <class P>
int64_t inverse_strip(int64_t n) {
  if (Number<P>) return 128;
  return n * n * sizeof(P) <= 320 << 10 ? kTileColumns<P> : kBandColumns;
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
