// The determinant of a matrix, and its error, from a factor of the scaled matrix.
#pragma once

#include <numbers>

#include "core/checks/probe.h"
#include "core/checks/residual_check.h"
#include "core/direct/scaled_matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The product of the pivots, held as a mantissa and an exponent so that it cannot overflow.
template <class P>
class Determinant {
  using X = Real<P>;

 public:
  // It starts as the inverse of what scaling did to the matrix.
  Determinant(const ScaledMatrix<P>& matrix, bool negated)
      : mantissa_(from_real<P>(splat<X>(negated ? -1 : 1))) {
    for (int64_t i = 0; i < matrix.size(); ++i) {
      exponent_ -=
          exponent_of_power(matrix.rows().scale[i]) + exponent_of_power(matrix.columns().scale[i]);
    }
  }

  JAX_SLA_INLINE void operator()(P pivot) {
    const X gap = magnitude(magnitude(pivot) - kRootEpsilon<P>);
    has_stand_in_ = has_stand_in_ | (gap < 4 * Limits<P>::epsilon() * kRootEpsilon<P>);
    mantissa_ = mantissa_ * pivot;
    const X power = floor_power(magnitude(mantissa_));
    mantissa_ = mantissa_ * invert_power(power);
    exponent_ += exponent_of_power(power);
  }

  // Whether any pivot is the one that `PivotExtremes::admit` puts in the place of a zero.
  Mask<P> has_stand_in() const { return has_stand_in_; }

  P sign(bool is_real) const {
    const P direction = is_real ? from_real<P>(real_part(mantissa_)) : mantissa_;
    if (!kIsComplex<P> || is_real)
      return from_real<P>(signed_like(real_part(direction), splat<X>(1)));
    return direction * reciprocal(square_root(squared_modulus(direction)));
  }

  double log_size(int i) const {
    const auto exponent = static_cast<std::make_signed_t<Word<X>>>(lane(exponent_, i));
    return std::log(double{lane(squared_modulus(mantissa_), i)}) / 2 + std::numbers::ln2 * exponent;
  }

 private:
  JAX_SLA_INLINE static Bits<X> exponent_of_power(X power) {
    constexpr int kShift = Limits<X>::digits - 1;
    return (to_bits(power) >> kShift) - (kOneBits<X> >> kShift);
  }

  P mantissa_;
  Mask<P> has_stand_in_{};
  Bits<X> exponent_{};  // in two's complement
};

// What one unrefined solve with random signs shows. It also exposes a damaged factor.
template <class X>
struct FactorQuality {
  X backward_error;
  X inverse_norm;  // Frobenius's, as if all rows had unit sums
};

template <class P, class Factor>
FactorQuality<Real<P>> quality_of(const ScaledMatrix<P>& matrix, const Factor& factor,
                                  const Probe<P>& probe) {
  using X = Real<P>;
  const X* weight = matrix.rows().weight;
  for (int64_t i = 0; i < matrix.size(); ++i) {
    probe.z[i] = probe.p[i] =
        from_real<P>(invert_power(weight[i]) * (irregular<P>(i) - Float<P>{0.5}));
  }
  factor.solve(probe.z, false);
  // Each number in p has a variance of 1 / 12.
  return {larger(splat<X>(Limits<P>::epsilon() / 2), probe.measure(matrix).backward_error()),
          norm_of(matrix.team(), matrix.size(), probe.z) * std::sqrt(Float<P>{12})};
}

// The error of log det is trace(A^-1 E) for the backward error E, so at most |A^-1| |E| in
// Frobenius's norm. It is the relative error of the determinant, until the logarithm is too large
// to be stored that well; from there on it shrinks in proportion.
template <class X>
X determinant_error(int64_t n, X condition, FactorQuality<X> quality, X log_size) {
  const X bound = larger(condition, quality.inverse_norm) * quality.backward_error *
                  std::sqrt(static_cast<Float<X>>(n));
  const X rounding = magnitude(log_size) * (4 * Limits<X>::epsilon());
  return bound / larger(splat<X>(1), rounding / kTargetError<X>);
}

template <class X>
struct GradientSizes {
  X scaled;         // the largest magnitude
  X magnification;  // of its relative error, in the caller's units
};

// Turns the gradient for the scaled matrix into that for the caller's, in place.
template <class P>
GradientSizes<Real<P>> unscale_gradient(const ScaledMatrix<P>& matrix, P* gradient) {
  using X = Real<P>;
  const X size = peak_of(matrix.team(), matrix.plan().slot_count(), gradient);
  Largest<X> at_worst;
  P* slot = gradient;
  matrix.for_each_entry([&](int64_t i, int64_t j, P) {
    at_worst.add(scaled_entry(matrix, i, j, size));
    *slot = scaled_entry(matrix, i, j, *slot), ++slot;
  });
  // A slot without an input value is no part of the result.
  Largest<X> given;
  for (const int32_t k : matrix.plan().slots) given.add(magnitude(gradient[k]));
  return {size, magnification_by_units(at_worst.value, given.value, 4)};
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
