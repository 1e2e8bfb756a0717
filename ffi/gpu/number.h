// The numbers of the dense kernels. Unlike those of `core/number.h`, a complex one is aligned as a
// whole, is made from a real one by braces, and has a true modulus and quotient.
#pragma once

#include <cmath>
#include <type_traits>

#include "gpu/vendor.h"

#define JAX_SLA_ON_DEVICE __device__ inline

// Compiles every member of a class template for each dtype.
#define JAX_SLA_FOR_EACH_DTYPE(Template)    \
  template struct Template<float>;          \
  template struct Template<double>;         \
  template struct Template<Complex<float>>; \
  template struct Template<Complex<double>>

namespace jax_sla::gpu {

// Laid out like the vendors' complex types, and aligned so that one instruction loads it.
template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im = 0;
};

template <class T>
inline constexpr bool kIsComplex = !std::is_floating_point_v<T>;

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, float> || std::is_same_v<T, Complex<float>>,
                                  float, double>;

template <class R>
JAX_SLA_ON_DEVICE R conjugated(R x) {
  return x;
}
template <class R>
JAX_SLA_ON_DEVICE R real_part(R x) {
  return x;
}
template <class R>
JAX_SLA_ON_DEVICE R modulus(R x) {
  return std::fabs(x);
}
template <class R>
JAX_SLA_ON_DEVICE R larger(R x, R y) {
  return y > x ? y : x;
}
// The measure by which LAPACK picks pivots.
template <class R>
JAX_SLA_ON_DEVICE R one_norm(R x) {
  return std::fabs(x);
}

template <class R>
JAX_SLA_ON_DEVICE Complex<R> conjugated(Complex<R> z) {
  return {z.re, -z.im};
}
template <class R>
JAX_SLA_ON_DEVICE R real_part(Complex<R> z) {
  return z.re;
}
template <class R>
JAX_SLA_ON_DEVICE R modulus(Complex<R> z) {
  return std::hypot(z.re, z.im);
}
template <class R>
JAX_SLA_ON_DEVICE R one_norm(Complex<R> z) {
  return one_norm(z.re) + one_norm(z.im);
}
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator+(Complex<R> x, Complex<R> y) {
  return {x.re + y.re, x.im + y.im};
}
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator-(Complex<R> x, Complex<R> y) {
  return {x.re - y.re, x.im - y.im};
}
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator*(Complex<R> x, Complex<R> y) {
  return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator*(Complex<R> x, R y) {
  return {x.re * y, x.im * y};
}
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator/(Complex<R> x, R y) {
  return {x.re / y, x.im / y};
}
// Scaled first, so that |y|^2 neither overflows nor underflows.
template <class R>
JAX_SLA_ON_DEVICE Complex<R> operator/(Complex<R> x, Complex<R> y) {
  const R scale = larger(modulus(y.re), modulus(y.im));
  const Complex<R> unit = y / scale;
  return x / scale * conjugated(unit) / (unit.re * unit.re + unit.im * unit.im);
}

}  // namespace jax_sla::gpu
