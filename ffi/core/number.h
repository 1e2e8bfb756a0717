// Arithmetic that reads the same for one number and for a SIMD vector of them.
//
// A "pack" is a float, a double, a compiler vector of either, or a `Complex` of any of those.
// Each lane belongs to another system, so no operation here mixes lanes.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/anywhere.h"

// Templates are compiled once for each instruction set. A namespace for each keeps the linker
// from merging, say, the AVX-512 copy of a function into the baseline.
#ifndef JAX_SLA_TARGET
#define JAX_SLA_TARGET generic
#endif

// Applies a macro to each dtype, to instantiate templates.
#define JAX_SLA_FOR_EACH_DTYPE(each) \
  each(float) each(double) each(Complex<float>) each(Complex<double>)

namespace jax_sla {

// Laid out like std::complex when X is one number; real and imaginary vectors otherwise.
template <class X>
struct Complex {
  X re, im;
};

inline namespace JAX_SLA_TARGET {

template <class T, int kWidth>
struct PackType {
  typedef T type __attribute__((vector_size(sizeof(T) * kWidth)));
};
template <class T>
struct PackType<T, 1> {
  using type = T;
};
template <class T, int kWidth>
  requires(kWidth > 1)
struct PackType<Complex<T>, kWidth> {
  using type = Complex<typename PackType<T, kWidth>::type>;
};
template <class T, int kWidth>
using Pack = typename PackType<T, kWidth>::type;

template <class P>
struct PackTraits {
  using Real = P;
};
template <class X>
struct PackTraits<Complex<X>> {
  using Real = X;
};
template <class P>
using Real = typename PackTraits<P>::Real;
template <class P>
inline constexpr bool kIsComplex = !std::is_same_v<P, Real<P>>;

template <class X>
JAX_SLA_INLINE auto lane(X x, [[maybe_unused]] int index) {
  if constexpr (std::is_arithmetic_v<X>) {
    return x;
  } else {
    return x[index];
  }
}

// float or double
template <class P>
using Float = decltype(lane(Real<P>{}, 0));
// The place of T among LAPACK's s, d, c and z.
template <class T>
inline constexpr int kLapackVariant = 2 * kIsComplex<T> + (sizeof(Float<T>) == 8);
template <class P>
using Limits = std::numeric_limits<Float<P>>;
template <class P>
inline constexpr int kLanes = sizeof(Real<P>) / sizeof(Float<P>);
template <class P>
using Mask = decltype(Real<P>{} < Real<P>{});

template <class X>
JAX_SLA_INLINE X splat(Float<X> value) {
  return value - X{};
}

// Lane by lane, between integers and reals.
template <class To, class From>
JAX_SLA_INLINE To convert(From value) {
  if constexpr (std::is_arithmetic_v<From>) {
    return static_cast<To>(value);
  } else {
    return __builtin_convertvector(value, To);
  }
}

// Real packs.

template <class X>
using Word = std::conditional_t<sizeof(Float<X>) == 4, uint32_t, uint64_t>;
template <class X>
using Bits = Pack<Word<X>, kLanes<X>>;
template <class X>
inline constexpr Word<X> kSignBit = Word<X>{1} << (8 * sizeof(Word<X>) - 1);
template <class X>
inline constexpr Word<X> kExponentBits = kSignBit<X> - (Word<X>{1} << (Limits<X>::digits - 1));
template <class X>
inline constexpr Word<X> kOneBits = __builtin_bit_cast(Word<X>, Float<X>{1});

template <class X>
JAX_SLA_INLINE Bits<X> to_bits(X x) {
  return __builtin_bit_cast(Bits<X>, x);
}
template <class X>
JAX_SLA_INLINE X from_bits(Bits<X> bits) {
  return __builtin_bit_cast(X, bits);
}
// These two return `b` if either is NaN.
template <class X>
JAX_SLA_INLINE X larger(X a, X b) {
  return a > b ? a : b;
}
template <class X>
JAX_SLA_INLINE X smaller(X a, X b) {
  return a < b ? a : b;
}
template <class X>
JAX_SLA_INLINE X magnitude(X x) {
  if constexpr (std::is_arithmetic_v<X>) {
    return std::abs(x);
  } else {
    return from_bits<X>(to_bits(x) & ~kSignBit<X>);
  }
}
// `size`, which is not negative, with the sign of x.
template <class X>
JAX_SLA_INLINE X signed_like(X x, X size) {
  return from_bits<X>((to_bits(x) & kSignBit<X>) | to_bits(size));
}
template <class M, class X>
JAX_SLA_INLINE X select(M mask, X a, X b) {
  return mask ? a : b;
}
template <class X>
JAX_SLA_INLINE X real_part(X x) {
  return x;
}
template <class X>
JAX_SLA_INLINE X conjugate(X x) {
  return x;
}
template <class X>
JAX_SLA_INLINE X squared_modulus(X x) {
  return x * x;
}
template <class X>
JAX_SLA_INLINE X reciprocal(X x) {
  return Float<X>{1} / x;
}
template <class X>
JAX_SLA_INLINE X square_root(X x) {
  if constexpr (std::is_arithmetic_v<X>) {
    return std::sqrt(x);
  } else {
#if defined(__AVX__)
    // The vector extensions have no square root, and the intrinsics' header is slow to compile.
    if constexpr (sizeof(Float<X>) == 4) asm("vsqrtps %0, %0" : "+v"(x));
    if constexpr (sizeof(Float<X>) == 8) asm("vsqrtpd %0, %0" : "+v"(x));
#else
    for (int i = 0; i < kLanes<X>; ++i) x[i] = std::sqrt(x[i]);
#endif
    return x;
  }
}
// 0 where x is finite, and NaN elsewhere. A sum of taints shows whether all its terms were finite.
template <class X>
JAX_SLA_INLINE X taint(X x) {
  return x * Float<X>{0};
}
// c - a b, in an order that compiles to fused multiply-adds.
template <class C, class A, class B>
JAX_SLA_INLINE C minus_product(C c, A a, B b) {
  return c - a * b;
}
template <class X>
JAX_SLA_INLINE X plus_product(X c, X a, X b) {
  return c + a * b;
}
// conj(a) b, and its real part.
template <class X>
JAX_SLA_INLINE X inner(X a, X b) {
  return a * b;
}
template <class X>
JAX_SLA_INLINE X real_inner(X a, X b) {
  return a * b;
}

// Scaling by powers of two is exact, and they are cheap to make from exponent bits.

// The power of two at or below x >= 0, kept well inside the normal range.
template <class X>
JAX_SLA_INLINE X floor_power(X x) {
  constexpr Float<X> kLeast = Limits<X>::min() * 2;
  return from_bits<X>(to_bits(smaller(larger(x, splat<X>(kLeast)), splat<X>(1 / kLeast))) &
                      kExponentBits<X>);
}
template <class X>
JAX_SLA_INLINE X invert_power(X power) {
  return from_bits<X>(2 * kOneBits<X> - to_bits(power));
}
// The power of two at or below the square root.
template <class X>
JAX_SLA_INLINE X root_power(X power) {
  return from_bits<X>(((to_bits(power) + kOneBits<X>) >> 1) & kExponentBits<X>);
}
// The power of two that takes x into [1, 2).
template <class X>
JAX_SLA_INLINE X normaliser(X x) {
  return invert_power(floor_power(x));
}

// The scale for both a row and its column that takes a diagonal entry of this size into [1, 4).
template <class X>
JAX_SLA_INLINE X symmetric_scale(X size) {
  return invert_power(root_power(floor_power(size)));
}

// A power of two that may lie outside the range of the dtype, held as two factors that lie inside.
// Both are on the same side of 1, so a product overflows or underflows only if its result does.
template <class X>
struct WidePower {
  X first, second;

  // The value is root * root * power.
  template <class Y>
  JAX_SLA_INLINE WidePower(X root, Y power) {
    const Y half = root_power(power);
    first = smaller(root * half, splat<X>(1 / Limits<X>::min()));
    second = first * (power * invert_power(half) * invert_power(half));
  }
  template <class P>
  JAX_SLA_INLINE P times(P value) const {
    return value * first * second;
  }
};

// Complex packs. Their operands may differ in width, as with one matrix and many vectors.

template <class X>
JAX_SLA_INLINE Complex<X> operator+(Complex<X> a, Complex<X> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class X>
JAX_SLA_INLINE Complex<X> operator-(Complex<X> a, Complex<X> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class X, class Y>
JAX_SLA_INLINE Complex<X> operator*(Complex<X> a, Y b) {
  return {a.re * b, a.im * b};
}
template <class X, class Y>
JAX_SLA_INLINE Complex<X> operator*(Complex<X> a, Complex<Y> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class C, class A, class B>
JAX_SLA_INLINE Complex<C> minus_product(Complex<C> c, Complex<A> a, Complex<B> b) {
  return {c.re - a.re * b.re + a.im * b.im, c.im - a.re * b.im - a.im * b.re};
}
template <class X>
JAX_SLA_INLINE Complex<X> plus_product(Complex<X> c, Complex<X> a, Complex<X> b) {
  return {c.re + a.re * b.re - a.im * b.im, c.im + a.re * b.im + a.im * b.re};
}
template <class X>
JAX_SLA_INLINE Complex<X> inner(Complex<X> a, Complex<X> b) {
  return {a.re * b.re + a.im * b.im, a.re * b.im - a.im * b.re};
}
template <class X>
JAX_SLA_INLINE X real_inner(Complex<X> a, Complex<X> b) {
  return a.re * b.re + a.im * b.im;
}
// The larger of the two parts. It is within sqrt(2) of the modulus, and cannot overflow.
template <class X>
JAX_SLA_INLINE X magnitude(Complex<X> z) {
  return larger(magnitude(z.re), magnitude(z.im));
}
template <class X>
JAX_SLA_INLINE Complex<X> signed_like(Complex<X> z, X size) {
  return {signed_like(z.re, size), signed_like(z.im, size)};
}
template <class M, class X>
JAX_SLA_INLINE Complex<X> select(M mask, Complex<X> a, Complex<X> b) {
  return {mask ? a.re : b.re, mask ? a.im : b.im};
}
template <class X>
JAX_SLA_INLINE X real_part(Complex<X> z) {
  return z.re;
}
template <class X>
JAX_SLA_INLINE Complex<X> conjugate(Complex<X> z) {
  return {z.re, -z.im};
}
template <class X>
JAX_SLA_INLINE X squared_modulus(Complex<X> z) {
  return z.re * z.re + z.im * z.im;
}
template <class X>
JAX_SLA_INLINE Complex<X> reciprocal(Complex<X> z) {
  const X scale = normaliser(magnitude(z));
  const Complex<X> unit = z * scale;
  return conjugate(unit) * (scale / squared_modulus(unit));
}
template <class X>
JAX_SLA_INLINE X taint(Complex<X> z) {
  return taint(z.re) + taint(z.im);
}

template <class P>
JAX_SLA_INLINE P from_real(Real<P> x) {
  if constexpr (kIsComplex<P>) {
    return {x, Real<P>{}};
  } else {
    return x;
  }
}

template <class P>
JAX_SLA_INLINE Mask<P> is_zero(P value) {
  return magnitude(value) + taint(value) == 0;
}

// |re| + |im|, the size by which LAPACK picks pivots.
template <class P>
JAX_SLA_INLINE Real<P> one_norm(P value) {
  if constexpr (kIsComplex<P>) return magnitude(value.re) + magnitude(value.im);
  return magnitude(real_part(value));
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
