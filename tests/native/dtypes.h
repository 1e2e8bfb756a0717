// The tests' reference arithmetic is on std::complex.
#pragma once

#include <complex>
#include <random>

#include "core/dtype.h"

#define EACH_DTYPE float, double, std::complex<float>, std::complex<double>

template <class T>
using PartOf = decltype(std::abs(T{}));

template <class T>
inline constexpr bool kComplex = !std::is_same_v<T, PartOf<T>>;

template <class T>
constexpr jax_sla::DType dtype_of() {
  using enum jax_sla::DType;
  if (sizeof(PartOf<T>) == 4) return kComplex<T> ? kComplex64 : kFloat32;
  return kComplex<T> ? kComplex128 : kFloat64;
}

template <class T>
T conjugated(T value) {
  if constexpr (kComplex<T>) value = std::conj(value);
  return value;
}

// Each part is uniform in [-1, 1).
template <class T>
T draw(std::mt19937& random) {
  std::uniform_real_distribution<PartOf<T>> uniform(-1, 1);
  T value = uniform(random);
  if constexpr (kComplex<T>) value.imag(uniform(random));
  return value;
}
