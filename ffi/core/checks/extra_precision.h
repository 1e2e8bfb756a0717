// Sums of products in twice the working precision (Ogita, Rump and Oishi's Dot2). The rounding
// error of a product or of a sum is itself a floating-point number, and those are added up apart.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The number high + low, where `high` is what plain arithmetic would have given.
template <class P>
struct PreciseSum {
  P high{}, low{};

  JAX_SLA_INLINE P value() const { return high + low; }

  // Knuth's two-sum. A compiler may fuse a product into it, so pass those to `subtract_product`.
  JAX_SLA_INLINE void add(P term) {
    const P rounded = high + term, taken = rounded - high;
    low = low + ((high - (rounded - taken)) + (term - taken));
    high = rounded;
  }

  // Subtracts a x. Either may be one number for all lanes, and `a` may be real where x is complex.
  template <class A, class B>
  JAX_SLA_INLINE void subtract_product(A a, B x);

  // The same number with `high` rounded to nearest. A long sum needs this at each step, or `low`
  // grows until its own rounding matters.
  JAX_SLA_INLINE PreciseSum normalised() const {
    const P rounded = value();
    return {rounded, low - (rounded - high)};
  }

  JAX_SLA_INLINE PreciseSum operator+(PreciseSum other) const {
    other.low = other.low + low;
    other.add(high);
    return other;
  }
};

// Adds a duplicate to a matrix's entry, whose rounding error is kept in `lost`.
template <class P>
JAX_SLA_INLINE void add_duplicate(P& entry, P& lost, P value) {
  PreciseSum<P> sum{entry, lost};
  sum.add(value);
  sum = sum.normalised();
  entry = sum.high, lost = sum.low;
}

#if defined(__x86_64__) && !defined(__FMA__) && !JAX_SLA_ON_GPU

// Dekker's product: each factor is split into halves whose products are exact.
template <class X>
JAX_SLA_INLINE PreciseSum<X> exact_product(X a, X b) {
  constexpr Word<X> kUnit = Word<X>{1} << (Limits<X>::digits + 1) / 2;
  const auto leading = [](X x) { return from_bits<X>((to_bits(x) + kUnit / 2) & ~(kUnit - 1)); };
  const X a1 = leading(a), a2 = a - a1, b1 = leading(b), b2 = b - b1, product = a * b;
  return {product, (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2};
}

#else

// a b + c with one rounding, whatever the compiler's options.
template <class X>
JAX_SLA_INLINE X fused_multiply_add(X a, X b, X c) {
  if constexpr (std::is_arithmetic_v<X>) {
    return std::fma(a, b, c);
  } else {
#if defined(__FMA__)
    if constexpr (sizeof(Float<X>) == 4) asm("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    if constexpr (sizeof(Float<X>) == 8) asm("vfmadd231pd %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
#else
    for (int i = 0; i < kLanes<X>; ++i) c[i] = std::fma(a[i], b[i], c[i]);
#endif
    return c;
  }
}

// A plain a * b could be fused into the sum that follows, which would then see it unrounded.
template <class X>
JAX_SLA_INLINE PreciseSum<X> exact_product(X a, X b) {
  const X product = fused_multiply_add(a, b, X{});
  return {product, fused_multiply_add(a, b, -product)};
}

#endif

template <class P>
template <class A, class B>
JAX_SLA_INLINE void PreciseSum<P>::subtract_product(A a, B x) {
  if constexpr (kIsComplex<P>) {
    PreciseSum<Real<P>> re{high.re, low.re}, im{high.im, low.im};
    re.subtract_product(real_part(a), x.re);
    im.subtract_product(real_part(a), x.im);
    if constexpr (kIsComplex<A>) {
      re.subtract_product(-a.im, x.im);
      im.subtract_product(a.im, x.re);
    }
    high = {re.high, im.high}, low = {re.low, im.low};
  } else {
    *this = exact_product<P>(-a - P{}, x - P{}) + *this;
  }
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
