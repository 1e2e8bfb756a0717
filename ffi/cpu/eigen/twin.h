// Two real SIMD vectors that act as one of twice the width.
//
// A sweep over a factor then reads each entry and index once for both, and has twice as many
// independent sums. GCC would keep an over-wide vector of its own in memory.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct Twin {
  X low{}, high{};

  // These go by whole vectors. GCC's own would move smaller pieces, which stalls the next load.
  JAX_SLA_INLINE Twin() {}
  JAX_SLA_INLINE Twin(X first, X second) : low(first), high(second) {}
  JAX_SLA_INLINE Twin(const Twin& other) : low(other.low), high(other.high) {}
  JAX_SLA_INLINE Twin& operator=(const Twin& other) {
    low = other.low, high = other.high;
    return *this;
  }

  JAX_SLA_INLINE Float<X> operator[](int i) const {
    return i < kLanes<X> ? low[i] : high[i - kLanes<X>];
  }

  JAX_SLA_INLINE Twin operator+(Twin b) const { return {low + b.low, high + b.high}; }
  JAX_SLA_INLINE Twin operator-(Twin b) const { return {low - b.low, high - b.high}; }
  JAX_SLA_INLINE Twin operator*(Twin b) const { return {low * b.low, high * b.high}; }
  JAX_SLA_INLINE Twin operator*(Float<X> b) const { return {low * b, high * b}; }
};

template <class X>
JAX_SLA_INLINE Twin<X> signed_like(Twin<X> x, Twin<X> size) {
  return {signed_like(x.low, size.low), signed_like(x.high, size.high)};
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
