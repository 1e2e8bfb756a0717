// Householder QR in each lane, with LAPACK's reflectors H_k = I - tau_k v_k v_k^H.
//
// A strip of columns stays in the L1 cache and takes all its reflectors in turn. Each pass applies
// one reflector and computes the products with the next. That is as much arithmetic for each store
// as a processor can use, so block reflectors would only add work.
#pragma once

#include <span>

#include "core/dense/view.h"
#include "core/lookahead.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Turns the first column of `a` into beta above the tail of v, and returns tau.
template <class P>
JAX_SLA_INLINE P make_reflector(const View<P> a) {
  using X = Real<P>;
  X largest{}, tail{};
  for (int64_t i = 1; i < a.rows; ++i) largest = larger(largest, magnitude(a(i, 0)));
  const X scale = normaliser(larger(largest, magnitude(a(0, 0))));
  for (int64_t i = 1; i < a.rows; ++i) tail += squared_modulus(a(i, 0) * scale);

  const P alpha = a(0, 0) * scale;
  X off_axis = largest + tail;
  if constexpr (kIsComplex<P>) off_axis += magnitude(a(0, 0).im);
  const Mask<P> is_done = off_axis == 0;
  const X beta = -signed_like(real_part(alpha), square_root(squared_modulus(alpha) + tail));
  const P gap = alpha - from_real<P>(beta), inverse = select(is_done, P{}, reciprocal(gap));
  for (int64_t i = 1; i < a.rows; ++i) a(i, 0) = a(i, 0) * scale * inverse;
  a(0, 0) = select(is_done, a(0, 0), from_real<P>(beta * invert_power(scale)));
  return select(is_done, P{}, gap * -reciprocal(beta));
}

// Multiplies kColumns columns by the product of reflectors `first` to `end`, or by its adjoint.
template <int kColumns, class P>
[[gnu::noinline]] void reflect_strip(const View<P> v, const P* tau, int64_t first, int64_t end,
                                     bool adjoint, const View<P> c) {
  const auto each = [](auto visit) JAX_SLA_INLINED {
#pragma GCC unroll 8
    for (int j = 0; j < kColumns; ++j) visit(j);
  };
  const int64_t step = adjoint ? 1 : -1, last = adjoint ? end - 1 : first;
  int64_t k = adjoint ? first : end - 1;
  Lookahead& lookahead = Lookahead::of_this_thread();
  P sum[kColumns], weight[kColumns];
  each([&](int j) { sum[j] = c(k, j); });
  for (int64_t i = k + 1; i < c.rows; ++i) {
    const P next = conjugate(v(i, k));
    each([&](int j) { sum[j] = plus_product(sum[j], next, c(i, j)); });
  }
  for (;; k += step) {
    lookahead.advance();
    const P factor = adjoint ? conjugate(tau[k]) : tau[k];
    each([&](int j) { c(k, j) = c(k, j) - (weight[j] = factor * sum[j]); });
    if (k == last) break;
    int64_t i = k + 1;
    if (adjoint) {
      each([&](int j) { sum[j] = c(i, j) = minus_product(c(i, j), v(i, k), weight[j]); });
      ++i;
    } else {
      each([&](int j) { sum[j] = plus_product(c(k - 1, j), conjugate(v(k, k - 1)), c(k, j)); });
    }
    for (; i < c.rows; ++i) {
      const P own = v(i, k), next = conjugate(v(i, k + step));
      each([&](int j) {
        const P updated = c(i, j) = minus_product(c(i, j), own, weight[j]);
        sum[j] = plus_product(sum[j], next, updated);
      });
    }
  }
  for (int64_t i = k + 1; i < c.rows; ++i) {
    const P own = v(i, k);
    each([&](int j) { c(i, j) = minus_product(c(i, j), own, weight[j]); });
  }
}

// As many columns as fit in the L1 cache beside two reflectors.
template <class P>
int64_t strip_width(int64_t rows) {
  return rows * sizeof(P) <= 6 << 10 ? kTileColumns<P> : 2;
}

template <class P>
void reflect(const View<P>& v, const P* tau, int64_t first, int64_t end, bool adjoint,
             const View<P>& c) {
  const int64_t width = strip_width<P>(c.rows - first);
  for (int64_t j = 0; first < end && j < c.columns; j += width) {
    with_constant<kTileColumns<P>>(std::min(width, c.columns - j), [&](auto strip) {
      reflect_strip<strip>(v, tau, first, end, adjoint, c.from(0, j));
    });
  }
}

// As geqrf.
template <Lanes P>
[[gnu::noinline]] void factor_qr(const View<P>& a, P* tau, std::span<P> /*scratch*/) {
  for (int64_t j = 0; j < a.columns; j += kTileColumns<P>) {
    const int64_t end = std::min(j + kTileColumns<P>, a.columns);
    reflect(a, tau, 0, std::min(j, a.rows), true, a.strip(j, end - j));
    for (int64_t k = j; k < std::min(end, a.rows); ++k) {
      tau[k] = make_reflector(a.from(k, k));
      reflect(a, tau, k, k + 1, true, a.strip(k + 1, end - k - 1));
    }
  }
}

// As orgqr, from the first `count` reflectors. `scratch` holds kTileColumns columns.
template <Lanes P>
[[gnu::noinline]] void form_q(const View<P>& a, const P* tau, int64_t count, std::span<P> scratch) {
  for (int64_t end = a.columns; end > 0; end -= kTileColumns<P>) {
    const int64_t j = std::max<int64_t>(end - kTileColumns<P>, 0);
    const View<P> strip{scratch.data(), a.rows, end - j, 1, a.rows};
    set_identity(strip, j);
    reflect(a, tau, 0, std::min(end, count), false, strip);
    for_each_entry(strip, [to = a.from(0, j)](int64_t i, int64_t c, P z) { to(i, c) = z; });
  }
}

// c <- Q c, or Q^H c.
template <Lanes P>
void apply_q(const View<P>& a, const P* tau, bool adjoint, const View<P>& c,
             std::span<P> /*scratch*/) {
  reflect(a, tau, 0, a.order(), adjoint, c);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
