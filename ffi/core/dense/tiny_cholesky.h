// Cholesky for a small constant order, unrolled. Like `TinySystem`, it finishes only easy lanes.
#pragma once

#include "core/checks/probe.h"
#include "core/lookahead.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr int kLargestTinyCholesky = 8;

template <class X, int kOrder>
struct TinyCholesky {
  X entries[kOrder * kOrder];
  X l[kOrder][kOrder];  // only its lower triangle is set
  X residual, error;    // of the probe; the error is a backward one

  // Returns the lanes that are positive definite, with a diagonal of moderate size. Those need no
  // scaling, so the scales only serve the checks. It factors the lower triangle, so their asymmetry
  // must be small enough to count as backward error.
  JAX_SLA_INLINE Mask<X> factorise() {
    constexpr Float<X> kModerate = sizeof(Float<X>) == 4 ? 0x1p40 : 0x1p400;
    X scale[kOrder], inverse[kOrder], p[kOrder], z[kOrder];
    Peak<X> asymmetry, growth;
    Lookahead& lookahead = Lookahead::of_this_thread();
    Mask<X> is_easy = X{} == 0;
    each(kOrder, [&](int i) {
      lookahead.advance();
      scale[i] = symmetric_scale(a(i, i));
      X pivot = a(i, i), known{};
      each(i, [&](int j) {
        asymmetry.add((a(i, j) - a(j, i)) * (scale[i] * scale[j]));
        X sum = a(i, j);
        each(j, [&](int k) { sum -= l[i][k] * l[j][k]; });
        l[i][j] = sum * inverse[j];
        pivot -= l[i][j] * l[i][j];
        known -= l[i][j] * z[j];
      });
      is_easy &= (pivot > 0) & (a(i, i) > 1 / kModerate) & (a(i, i) < kModerate);
      inverse[i] = reciprocal(l[i][i] = square_root(pivot));
      p[i] = signed_like(known, invert_power(scale[i]) * (8 - 4 * irregular<X>(i)));
      z[i] = (known + p[i]) * inverse[i];
    });
    each(kOrder, [&](int step) {
      const int k = kOrder - 1 - step;
      lookahead.advance();
      growth.add((z[k] *= inverse[k]) * invert_power(scale[k]));
      each(k, [&](int i) { z[i] -= l[k][i] * z[k]; });
    });
    X miss{}, size{};
    each(kOrder, [&](int i) {
      size += squared_modulus(p[i] * scale[i]);
      each(kOrder, [&](int j) { p[i] -= a(i, j) * z[j]; });
      miss += squared_modulus(p[i] * scale[i]);
    });
    residual = square_root(miss / size);
    error = residual * 8 / (growth.value() + 8);
    is_easy &= error <= kFactorTolerance<X>;
    return is_easy & (asymmetry.value() <= kFactorTolerance<X> / 2);
  }

 private:
  JAX_SLA_INLINE X& a(int i, int j) { return entries[i * kOrder + j]; }

  template <class Visit>
  JAX_SLA_INLINE static void each(int end, const Visit& visit) {
#pragma GCC unroll 8
    for (int i = 0; i < end; ++i) visit(i);
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
