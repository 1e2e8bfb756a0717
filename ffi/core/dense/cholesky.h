// Left-looking Cholesky in each lane.
#pragma once

#include "core/dense/product.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Finishes the first kColumns columns of `a`, which begins at step `first` of the whole.
template <int kColumns, class P>
JAX_SLA_INLINE Real<P> finish_cholesky_strip(const View<P> a, int64_t first, Real<P> info) {
  using X = Real<P>;
  Lookahead& lookahead = Lookahead::of_this_thread();
  P weight[kColumns][kColumns];
  X inverse[kColumns];
  const auto substitute = [&](int64_t i, int count, P* row) JAX_SLA_INLINED {
    for (int c = 0; c < count; ++c) {
      P sum = a(i, c);
      for (int k = 0; k < c; ++k) sum = minus_product(sum, row[k], weight[c][k]);
      a(i, c) = row[c] = sum * inverse[c];
    }
  };
#pragma GCC unroll 8
  for (int c = 0; c < kColumns; ++c) {
    lookahead.advance();
    P row[kColumns];
    substitute(c, c, row);
    X pivot = real_part(a(c, c));
    for (int k = 0; k < c; ++k) {
      weight[c][k] = conjugate(row[k]);
      pivot -= squared_modulus(row[k]);
    }
    info = note_failure<P>(info, !(pivot > 0), first + c);
    const X root = square_root(pivot);
    a(c, c) = from_real<P>(root);
    inverse[c] = reciprocal(root);
  }
  for (int64_t i = kColumns; i < a.rows; ++i) {
    P row[kColumns];
    substitute(i, kColumns, row);
  }
  return info;
}

// Factors the lower triangle as L L^H, and returns `info`. Entries just above the diagonal are
// overwritten. `scratch` holds kTileColumns rows.
template <Lanes P>
[[gnu::noinline]] Real<P> factor_cholesky(const View<P>& a, P* scratch) {
  Real<P> info{};
  for (int64_t j = 0; j < a.rows; j += kTileColumns<P>) {
    const int64_t width = std::min<int64_t>(kTileColumns<P>, a.rows - j), height = a.rows - j;
    View<P> weights = a.block(j, 0, width, j).transposed();
    if constexpr (kIsComplex<P>) {
      const View<P> copy{scratch, j, width, width, 1};
      for_each_entry(copy, [&](int64_t k, int64_t c, P& z) { z = conjugate(weights(k, c)); });
      weights = copy;
    }
    if (j > 0) subtract_product(a.block(j, j, height, width), a.block(j, 0, height, j), weights);
    with_constant<kTileColumns<P>>(
        width, [&](auto strip) { info = finish_cholesky_strip<strip>(a.from(j, j), j, info); });
  }
  return info;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
