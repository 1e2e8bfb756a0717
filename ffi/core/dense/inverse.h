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

// A strip of lanes should stay in the first cache. BLAS packs the triangle anew for each strip.
template <class P>
inline constexpr int64_t kInverseStrip = Lanes<P> ? kTileColumns<P> : 128;

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
