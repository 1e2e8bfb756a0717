// Moves between one array for each system, as JAX holds them, and one lane for each system.
#pragma once

#include <concepts>
#include <cstring>
#include <utility>

#include "core/across_lanes.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The processor is slow to notice many streams, and loses each at the end of a page. A prefetch
// past the end of an array is harmless.
template <int kBytes = 2048>
JAX_SLA_INLINE void prefetch_ahead(const void* address) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + kBytes));
}

// Exchanges the off-diagonal kBlock x kBlock blocks between two rows of a square.
template <int kBlock, class X, int... kLane>
JAX_SLA_INLINE void exchange_blocks(X& top, X& bottom, std::integer_sequence<int, kLane...>) {
  constexpr int kWidth = sizeof...(kLane);
  const X a = top, b = bottom;
  top = shuffle<(kLane & kBlock ? kWidth + kLane - kBlock : kLane)...>(a, b);
  bottom = shuffle<(kLane & kBlock ? kWidth + kLane : kLane + kBlock)...>(a, b);
}

// Transposes a square of vectors in registers.
template <int kBlock = 1, class X>
JAX_SLA_INLINE void transpose_square(X* rows) {
  if constexpr (kBlock < kLanes<X>) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<X>; ++i) {
      if (i & kBlock) continue;
      exchange_blocks<kBlock>(rows[i], rows[i + kBlock],
                              std::make_integer_sequence<int, kLanes<X>>{});
    }
    transpose_square<2 * kBlock>(rows);
  }
}

// An array of numbers for each lane of P. Lanes without a system of their own repeat another's,
// so they hold no garbage and need no masks.
template <class P>
class LaneArrays {
  using X = Real<P>;
  static constexpr int kWidth = kLanes<P>;
  static constexpr int kParts = kIsComplex<P> ? 2 : 1;
  static constexpr int kBlock = kWidth / kParts;  // numbers in one square

 public:
  // Lane i has row `rows[i]` of a buffer whose rows hold `row_length` numbers.
  LaneArrays(const void* buffer, int64_t row_length, const int64_t* rows) {
    auto* floats = static_cast<Float<P>*>(const_cast<void*>(buffer));
    for (int i = 0; i < kWidth; ++i) arrays_[i] = floats + rows[i] * row_length * kParts;
  }

  // Lane i has `array_of(i)`.
  template <std::invocable<int> ArrayOf>
  LaneArrays(const ArrayOf& array_of) {
    for (int i = 0; i < kWidth; ++i) arrays_[i] = reinterpret_cast<Float<P>*>(array_of(i));
  }

  // The same arrays without their first `count` numbers.
  LaneArrays from(int64_t count) const {
    LaneArrays rest = *this;
    for (auto*& array : rest.arrays_) array += count * kParts;
    return rest;
  }

  P* only_array() const
    requires(kWidth == 1)
  {
    return reinterpret_cast<P*>(arrays_[0]);
  }

  // Calls put(k, pack) once for each k below `count`, in order.
  template <class Put>
  JAX_SLA_INLINE void read(int64_t count, const Put& put) const {
    if constexpr (kWidth > 1) {
      for (int64_t k = 0; k + kBlock <= count; k += kBlock) {
        X square[kWidth];
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) {
          std::memcpy(&square[i], arrays_[i] + k * kParts, sizeof(X));
          prefetch_ahead<512>(arrays_[i] + k * kParts);
        }
        transpose_square(square);
#pragma GCC unroll 16
        for (int j = 0; j < kBlock; ++j) put(k + j, join(square + j * kParts));
      }
    }
    for (int64_t k = in_squares(count); k < count; ++k) put(k, get(k));
  }

  // Stores get(k), called once for each k below `count`, in order.
  template <class Get>
  JAX_SLA_INLINE void write(int64_t count, const Get& get) const {
    if constexpr (kWidth > 1) {
      for (int64_t k = 0; k + kBlock <= count; k += kBlock) {
        X square[kWidth];
#pragma GCC unroll 16
        for (int j = 0; j < kBlock; ++j) split(get(k + j), square + j * kParts);
        transpose_square(square);
#pragma GCC unroll 16
        for (int i = 0; i < kWidth; ++i) {
          std::memcpy(arrays_[i] + k * kParts, &square[i], sizeof(X));
          prefetch_ahead<512>(arrays_[i] + k * kParts);
        }
      }
    }
    for (int64_t k = in_squares(count); k < count; ++k) set(k, get(k));
  }

  P get(int64_t k) const {
    Float<P> floats[kParts][kWidth];
    for (int part = 0; part < kParts; ++part) {
      for (int i = 0; i < kWidth; ++i) floats[part][i] = arrays_[i][k * kParts + part];
    }
    return __builtin_bit_cast(P, floats);
  }

  void set(int64_t k, P pack) const {
    X parts[kParts];
    split(pack, parts);
    for (int part = 0; part < kParts; ++part) {
      for (int i = 0; i < kWidth; ++i) arrays_[i][k * kParts + part] = lane(parts[part], i);
    }
  }

 private:
  JAX_SLA_INLINE static int64_t in_squares(int64_t count) {
    return kWidth > 1 ? count & -kBlock : 0;
  }

  JAX_SLA_INLINE static P join(const X* parts) {
    if constexpr (kIsComplex<P>) {
      return {parts[0], parts[1]};
    } else {
      return parts[0];
    }
  }

  JAX_SLA_INLINE static void split(P pack, X* parts) {
    parts[0] = real_part(pack);
    if constexpr (kIsComplex<P>) parts[1] = pack.im;
  }

  Float<P>* arrays_[kWidth];
};

// Whole arrays. The unrolled transposes are long, so all callers share one copy of each.
template <class P>
[[gnu::noinline]] void read_packs(const LaneArrays<P> from, int64_t count, P* to) {
  from.read(count, [=](int64_t k, P value) { to[k] = value; });
}
template <class P>
[[gnu::noinline]] void write_packs(const P* from, int64_t count, const LaneArrays<P> to) {
  to.write(count, [=](int64_t k) { return from[k]; });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
