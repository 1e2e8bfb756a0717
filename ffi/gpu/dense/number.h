// The complex numbers of the dense kernels. All else that these need is in `core/number.h`.
#pragma once

#include "core/number.h"

namespace jax_sla::gpu {

// Unlike `Complex` it is aligned as a whole, so that one instruction loads both parts.
template <class R>
struct alignas(2 * sizeof(R)) AlignedComplex {
  using Z = AlignedComplex;

  R re, im;

  JAX_SLA_INLINE friend R real_part(Z z) { return z.re; }
  JAX_SLA_INLINE friend Z conjugate(Z z) { return {z.re, -z.im}; }
  JAX_SLA_INLINE friend Z operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
  JAX_SLA_INLINE friend Z operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
  JAX_SLA_INLINE friend Z operator*(Z a, R b) { return {a.re * b, a.im * b}; }
  JAX_SLA_INLINE friend Z operator/(Z a, R b) { return {a.re / b, a.im / b}; }
  JAX_SLA_INLINE friend Z operator*(Z a, Z b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // Both are scaled first, so that |b|^2 neither overflows nor underflows.
  JAX_SLA_INLINE friend Z operator/(Z a, Z b) {
    const R scale = larger(magnitude(b.im), magnitude(b.re));
    const Z unit = b / scale;
    return a / scale * conjugate(unit) / (unit.re * unit.re + unit.im * unit.im);
  }
};

// The type that stands for a dtype in the dense kernels.
template <class T>
using Aligned = std::conditional_t<kIsComplex<T>, AlignedComplex<Real<T>>, T>;

template <class T>
JAX_SLA_INLINE Real<T> modulus(T value) {
  if constexpr (kIsComplex<T>) return std::hypot(value.re, value.im);
  return magnitude(real_part(value));
}

}  // namespace jax_sla::gpu

template <class R>
struct jax_sla::PackTraits<jax_sla::gpu::AlignedComplex<R>> {
  using Real = R;
};
