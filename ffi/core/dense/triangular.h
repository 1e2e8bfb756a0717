// Triangular solves in each lane, and the inverse of a matrix from its two triangular factors.
#pragma once

#include "core/dense/product.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Divides by multiplying twice: the plain reciprocal of a huge number would underflow.
template <class P>
class Divisor {
 public:
  JAX_SLA_INLINE explicit Divisor(P value)
      : scale_(normaliser(magnitude(value))), inverse_(reciprocal(value * scale_)) {}
  template <class V>
  JAX_SLA_INLINE V operator()(V numerator) const {
    return numerator * scale_ * inverse_;
  }

 private:
  Real<P> scale_;
  P inverse_;
};

template <class P>
[[gnu::noinline, gnu::flatten]] void solve_lower(const View<P> l, Diagonal diagonal,
                                                 const View<P> b) {
  for_each_tile(b, [&](int64_t i, int64_t j, auto height, auto width) {
    const View<P> target = b.from(i, j), corner = l.from(i, i);
    Tile<P, height, width> x(target, l.from(i, 0), b.from(0, j), i);
#pragma GCC unroll 8
    for (int r = 0; r < height.value; ++r) {
      x.each([&](int k, int c) {
        if (k < r) x.entry[r][c] = minus_product(x.entry[r][c], corner(r, k), x.entry[k][c]);
      });
      if (diagonal == Diagonal::kUnit) continue;
      const Divisor<P> divide(corner(r, r));
#pragma GCC unroll 8
      for (int c = 0; c < width.value; ++c) x.entry[r][c] = divide(x.entry[r][c]);
    }
    x.store(target);
  });
}

// b <- T^-1 b, for one triangle T of the square `a`.
template <Lanes P>
void solve_triangular(const View<P>& a, Triangle triangle, Diagonal diagonal, const View<P>& b) {
  const bool is_lower = triangle == Triangle::kLower;
  solve_lower(is_lower ? a : a.reversed(), diagonal, is_lower ? b : b.upside_down());
}

// The `info` of a triangle: its first zero on the diagonal.
template <class P>
Real<P> first_zero_pivot(const View<P>& a) {
  Real<P> info{};
  for (int64_t k = 0; k < a.order(); ++k) info = note_failure<P>(info, is_zero(a(k, k)), k);
  return info;
}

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

// The columns that one call of `invert_strip` takes. In lanes they should stay in the L1 cache
// while the triangles fit L2. BLAS wants many, since it packs the triangle again for each strip.
template <class P>
int64_t inverse_strip(int64_t n) {
  if (Number<P>) return 128;
  return n * n * sizeof(P) <= 320 << 10 ? kTileColumns<P> : kBandColumns;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
