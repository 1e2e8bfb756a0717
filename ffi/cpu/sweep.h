// Loops along an array with full SIMD vectors. An array of packs takes one pack in each step, and
// an array of plain numbers takes as many as fill a vector.
#pragma once

#include "core/number.h"
#include "cpu/interleave.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The instruction set that this file is being compiled for.
#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
constexpr char kTargetName[] = "avx512";
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
constexpr char kTargetName[] = "avx2";
#elif defined(__x86_64__)
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "sse2";
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "neon";
#else
constexpr int kVectorBytes = 16;
constexpr char kTargetName[] = "portable";
#endif

// What one step covers.
template <class P>
struct WideType {
  using type = P;
};
template <class T>
  requires(kLanes<T> == 1)
struct WideType<T> {
  using type = Pack<T, kVectorBytes / sizeof(Float<T>)>;
};
template <class P>
using Wide = typename WideType<P>::type;
template <class P>
inline constexpr int kStep = kLanes<Wide<P>> / kLanes<P>;

// A number in every lane of a pack as wide as X. What is a pack already stays as it is.
template <class X, class T>
JAX_SLA_INLINE auto in_lanes_of(T value) {
  if constexpr (kLanes<T> == kLanes<X>) {
    return value;
  } else if constexpr (kIsComplex<T>) {
    return Complex<X>{splat<X>(value.re), splat<X>(value.im)};
  } else {
    return splat<X>(value);
  }
}

// The last step reads and rewrites what follows the end, so arrays need this length.
template <class P>
constexpr int64_t with_slack(int64_t length) {
  return length + kStep<P> - 1;
}

template <class P, bool kIsLast>
struct Step {
  int64_t at;
  Mask<Wide<P>> inside;

  // Entries past the end read as zero. Beside lanes, a plain number is loaded into all of them.
  template <class T>
  JAX_SLA_INLINE auto operator()(const T* array) const {
    if constexpr (kLanes<P> > 1) {
      return in_lanes_of<Real<P>>(array[at]);
    } else {
      return kIsLast ? select(inside, read(array), Wide<T>{}) : read(array);
    }
  }

  template <class T>
  JAX_SLA_INLINE void set(T* array, Wide<T> value) const {
    if constexpr (kLanes<P> > 1) {
      array[at] = value;
    } else {
      if constexpr (kIsLast) value = select(inside, value, read(array));
      if constexpr (kIsComplex<T>) value = zip(value, kEachLane);
      *reinterpret_cast<Unaligned<Wide<T>>*>(array + at) = {value};
    }
  }

 private:
  static constexpr int kWidth = kLanes<Wide<P>>;
  static constexpr std::make_integer_sequence<int, kWidth> kEachLane{};

  template <class W>
  struct [[gnu::packed, gnu::may_alias]] Unaligned {
    W value;
  };

  template <class T>
  JAX_SLA_INLINE Wide<T> read(const T* array) const {
    const Wide<T> stored = reinterpret_cast<const Unaligned<Wide<T>>*>(array + at)->value;
    if constexpr (kIsComplex<T>) return unzip(stored, kEachLane);
    return stored;
  }

  template <class X, int... kLane>
  JAX_SLA_INLINE static Complex<X> unzip(Complex<X> z, std::integer_sequence<int, kLane...>) {
    return {shuffle<2 * kLane...>(z.re, z.im), shuffle<2 * kLane + 1 ...>(z.re, z.im)};
  }
  template <class X, int... kLane>
  JAX_SLA_INLINE static Complex<X> zip(Complex<X> z, std::integer_sequence<int, kLane...>) {
    return {shuffle<kLane / 2 + kLane % 2 * kWidth...>(z.re, z.im),
            shuffle<(kWidth + kLane) / 2 + kLane % 2 * kWidth...>(z.re, z.im)};
  }
};

template <class X, int... kLane>
JAX_SLA_INLINE X lane_numbers(std::integer_sequence<int, kLane...>) {
  return X{kLane...};
}

// Calls visit(step) over [begin, end) of arrays like one of P.
template <class P, class Visit>
JAX_SLA_INLINE void sweep(int64_t begin, int64_t end, const Visit& visit) {
  int64_t at = begin;
  for (; at + kStep<P> <= end; at += kStep<P>) visit(Step<P, false>{at, {}});
  if constexpr (kStep<P> > 1) {
    const auto numbers = lane_numbers<Real<Wide<P>>>(std::make_integer_sequence<int, kStep<P>>{});
    if (at < end) visit(Step<P, true>{at, numbers < static_cast<Float<P>>(end - at)});
  }
}

// Adds up the parts of a step, which leaves one P.
template <class P>
JAX_SLA_INLINE P total(Wide<P> sums) {
  if constexpr (kLanes<P> > 1) {
    return sums;
  } else if constexpr (kIsComplex<P>) {
    return {total<Real<P>>(sums.re), total<Real<P>>(sums.im)};
  } else {
    return fold(sums, [](auto a, auto b) { return a + b; });
  }
}
template <class X>
JAX_SLA_INLINE X greatest(Wide<X> sizes) {
  if constexpr (kLanes<X> > 1) {
    return sizes;
  } else {
    return fold(sizes, [](auto a, auto b) { return larger(a, b); });
  }
}

// The same P for every part of a step.
template <class P>
JAX_SLA_INLINE Wide<P> spread(P value) {
  if constexpr (kIsComplex<P>) {
    return {spread(value.re), spread(value.im)};
  } else {
    return value - Wide<P>{};
  }
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
