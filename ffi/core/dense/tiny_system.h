// A real system of a small constant order, solved and checked in registers. At such orders the
// general path spends nearly all its time on loops and on its guards against extreme input. This
// one has no guards, and so accepts only the lanes that turn out to be easy.
#pragma once

#include "core/across_lanes.h"
#include "core/checks/tolerances.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr int kLargestTinyOrder = 4;

template <class X, int kOrder>
struct TinySystem {
  X entries[kOrder * kOrder], b[kOrder];
  X x[kOrder], steps{};
  X residual, error;  // |b - A x| / |b|, and an estimate of the relative error of x

  // Overwrites the entries and b. Returns the lanes whose error is within the target, with a
  // componentwise backward error of at most 2 eps. That bounds the normwise one under every
  // scaling.
  JAX_SLA_INLINE Mask<X> solve() {
    scale_rows();
    factorise();
    substitute(b, x);
    Mask<X> is_accurate = check();
    if (any_lane(!is_accurate)) {
      X correction[kOrder];
      substitute(r_, correction);
      each([&](int i) { x[i] = select(is_accurate, x[i], x[i] + correction[i]); });
      steps = select(is_accurate, X{}, splat<X>(1));
      is_accurate = check();
    }
    X miss{};
    each([&](int i) { miss += squared_modulus(r_[i] * to_unit_[i]); });
    residual = square_root(miss * inverse_b_squared_);
    error = inverse_bound() * (2 * Limits<X>::epsilon());
    return is_accurate & (residual < Limits<X>::max()) & (error <= kTargetError<X>);
  }

 private:
  JAX_SLA_INLINE X& a(int i, int j) { return entries[i * kOrder + j]; }

  template <class Visit>
  JAX_SLA_INLINE static void each(int first, int end, const Visit& visit) {
#pragma GCC unroll 4
    for (int i = 0; i < kOrder; ++i) {
      if (first <= i && i < end) visit(i);
    }
  }
  template <class Visit>
  JAX_SLA_INLINE static void each(const Visit& visit) {
    each(0, kOrder, visit);
  }

  JAX_SLA_INLINE static X largest(const X* v) {
    X size{};
    each([&](int i) { size = larger(size, magnitude(v[i])); });
    return size;
  }

  JAX_SLA_INLINE static void exchange_if(Mask<X> wanted, X& first, X& second) {
    const X kept = first;
    first = select(wanted, second, first);
    second = select(wanted, kept, second);
  }

  JAX_SLA_INLINE void scale_rows() {
    const X unit = normaliser(largest(b));
    X b_squared{};
    each([&](int i) {
      const X size = floor_power(largest(&a(i, 0))), scale = invert_power(size);
      b_squared += squared_modulus(b[i] * unit);
      to_unit_[i] = size * unit;
      b[i] *= scale;
      each([&](int j) { lu_[i][j] = a(i, j) *= scale; });
    });
    inverse_b_squared_ = reciprocal(b_squared);
  }

  // Row k trades places with each larger one below it, which leaves the largest on top. The
  // multipliers stay where they were made.
  JAX_SLA_INLINE void factorise() {
    each([&](int k) {
      each(k + 1, kOrder, [&](int i) {
        exchanged_[i][k] = magnitude(lu_[i][k]) > magnitude(lu_[k][k]);
        each(k, kOrder, [&](int j) { exchange_if(exchanged_[i][k], lu_[k][j], lu_[i][j]); });
      });
      lu_[k][k] = reciprocal(lu_[k][k]);
      each(k + 1, kOrder, [&](int i) {
        lu_[i][k] *= lu_[k][k];
        each(k + 1, kOrder, [&](int j) { lu_[i][j] -= lu_[i][k] * lu_[k][j]; });
      });
    });
  }

  JAX_SLA_INLINE void substitute(const X* from, X* to) const {
    each([&](int i) { to[i] = from[i]; });
    each([&](int k) {
      each(k + 1, kOrder, [&](int i) { exchange_if(exchanged_[i][k], to[k], to[i]); });
      each(k + 1, kOrder, [&](int i) { to[i] -= lu_[i][k] * to[k]; });
    });
    each([&](int step) {
      const int k = kOrder - 1 - step;
      to[k] *= lu_[k][k];
      each(0, k, [&](int i) { to[i] -= lu_[i][k] * to[k]; });
    });
  }

  // An upper bound on the norm of U^-1. With multipliers of at most 1, that of L^-1 is at most 8.
  JAX_SLA_INLINE X inverse_bound() const {
    X y[kOrder], sum{};
    each([&](int i) { y[i] = splat<X>(1); });
    each([&](int step) {
      const int k = kOrder - 1 - step;
      sum += y[k] *= magnitude(lu_[k][k]);
      each(0, k, [&](int i) { y[i] += magnitude(lu_[i][k]) * y[k]; });
    });
    return sum;
  }

  // Tests the backward error. Beside terms of moderate size, any underflow is far below eps.
  JAX_SLA_INLINE Mask<X> check() {
    constexpr Float<X> kModerate = sizeof(Float<X>) == 4 ? 0x1p40 : 0x1p400;
    Mask<X> passes = X{} == 0;
    each([&](int i) {
      X size = magnitude(r_[i] = b[i]);
      each([&](int j) {
        r_[i] -= a(i, j) * x[j];
        size += magnitude(a(i, j)) * magnitude(x[j]);
      });
      passes &= (magnitude(r_[i]) <= size * (2 * Limits<X>::epsilon())) & (size > 1 / kModerate) &
                (size < kModerate);
    });
    return passes;
  }

  X lu_[kOrder][kOrder];  // with reciprocals on the diagonal
  Mask<X> exchanged_[kOrder][kOrder];
  X r_[kOrder];
  X to_unit_[kOrder], inverse_b_squared_;  // in the caller's scale, times a power that takes b to 1
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
