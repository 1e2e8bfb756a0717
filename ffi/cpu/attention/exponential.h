// Powers of two and the hyperbolic tangent, on vectors.
#pragma once

#include <array>
#include <numbers>

#include "cpu/attention/vectors.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

// For |f| <= 1/2, Taylor's polynomial of this degree gives 2^f to about one rounding error.
template <class T>
inline constexpr int kDegree = sizeof(T) == 4 ? 6 : 12;

// Entry n is log(2)^n / n!.
inline constexpr auto kTaylor = [] {
  std::array<double, 14> terms{1};
  for (int n = 1; n < 14; ++n) terms[n] = terms[n - 1] * std::numbers::ln2 / n;
  return terms;
}();

// 2^x = power (1 + f slope), where x = log2(power) + f, for x below the overflow threshold.
// The power is exactly 0 where 2^x underflows. Several vectors at once hide each other's latency.
template <int kTerms, int kCount, class V>
struct Exponentials {
  V power[kCount], f[kCount], slope[kCount];

  JAX_SLA_INLINE explicit Exponentials(const V* x) {
    using T = Float<V>;
    constexpr int kBias = Limits<V>::max_exponent - 1, kFraction = Limits<V>::digits - 1;
    // Adding this rounds to an integer, and leaves it with the exponent's bias in the lowest bits.
    constexpr T kShift = T{1.5} * T{Word<V>{1} << kFraction} + kBias;
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) {
      const V bounded = larger(splat<V>(-kBias), x[i]), shifted = bounded + kShift;
      power[i] = from_bits<V>(to_bits(shifted) << kFraction);
      f[i] = bounded - (shifted - kShift);
      slope[i] = splat<V>(static_cast<T>(kTaylor[kTerms]));
    }
#pragma GCC unroll 16
    for (int n = kTerms - 1; n > 0; --n) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) slope[i] = slope[i] * f[i] + static_cast<T>(kTaylor[n]);
    }
  }
};

template <int kCount, class V>
JAX_SLA_INLINE void raise_two_to(V* x) {
  const Exponentials<kDegree<Float<V>>, kCount, V> parts(x);
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) x[i] = parts.power[i] * (parts.f[i] * parts.slope[i] + 1);
}

template <class V>
JAX_SLA_INLINE V two_to(V x) {
  raise_two_to<1>(&x);
  return x;
}

// tanh |x| = -m / (2 + m) with m = exp(-2 |x|) - 1, which is formed without cancellation.
template <class V>
JAX_SLA_INLINE V hyperbolic_tangent(V x) {
  using T = Float<V>;
  const V exponent = magnitude(x) * static_cast<T>(-2 * std::numbers::log2e);
  const Exponentials<kDegree<T> + 1, 1, V> parts(&exponent);
  const V m = parts.power[0] * (parts.f[0] * parts.slope[0]) + (parts.power[0] - 1);
  return signed_like(x, magnitude(m / (m + 2)));
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
