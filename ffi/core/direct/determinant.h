// The determinant of a matrix from a factor of its scaled form.
#pragma once

#include <numbers>

#include "core/checks/probe.h"
#include "core/direct/residual.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// A product that cannot leave the range of its dtype.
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
    mantissa_ = mantissa_ * pivot;
    const X power = floor_power(magnitude(mantissa_));
    mantissa_ = mantissa_ * invert_power(power);
    exponent_ += exponent_of_power(power);
  }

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
  Bits<X> exponent_{};  // in two's complement
};

// Whether one solve shows a backward error within `epsilons`. That also exposes a damaged factor.
template <class P, class Factor>
Mask<P> is_accurate_unrefined(const ScaledMatrix<P>& matrix, const Factor& factor,
                              const Probe<P>& probe, double epsilons) {
  const Real<P>* weight = matrix.rows().weight;
  for (int64_t i = 0; i < matrix.size(); ++i) {
    probe.z[i] = probe.p[i] =
        from_real<P>(invert_power(weight[i]) * (irregular<P>(i) - Float<P>{0.5}));
  }
  factor.solve(probe.z, false);
  find_residual(matrix, false, probe.p, probe.z, probe.residual);
  Peak<P> miss, size;
  for (int64_t i = 0; i < matrix.size(); ++i)
    miss.add(probe.residual[i] * weight[i]), size.add(probe.z[i]);
  return miss.value() <=
         (size.value() + 1) * static_cast<Float<P>>(epsilons * Limits<P>::epsilon());
}

// From the gradient in the scaled matrix's slots to that in the matrix's own.
template <class P>
void unscale_gradient(const ScaledMatrix<P>& matrix, P* gradient) {
  matrix.for_each_entry([&](int64_t i, int64_t j, P) {
    *gradient = scaled_entry<true>(*gradient, matrix.rows().scale[i], matrix.columns().scale[j]);
    ++gradient;
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
