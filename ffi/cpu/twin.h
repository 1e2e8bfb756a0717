// Two real SIMD vectors that act as one pack of twice the width.
//
// A loop over one matrix then reads each entry and index once for both, and has twice as many
// independent sums. GCC would keep an over-wide vector of its own in memory.
#pragma once

#include "core/checks/extra_precision.h"
#include "core/tiles.h"
#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// X is a real pack, or the mask of one.
template <class X>
struct Twin {
  X low{}, high{};

  // These go by whole vectors. GCC's own would move smaller pieces, which stalls the next load.
  JAX_SLA_INLINE Twin() {}
  JAX_SLA_INLINE Twin(X first, X second) : low(first), high(second) {}
  JAX_SLA_INLINE Twin(const Twin& other) : low(other.low), high(other.high) {}
  JAX_SLA_INLINE Twin& operator=(const Twin& other) {
    low = other.low, high = other.high;
    return *this;
  }

  JAX_SLA_INLINE Float<X> operator[](int i) const {
    return i < kLanes<X> ? low[i] : high[i - kLanes<X>];
  }
  JAX_SLA_INLINE Twin operator-() const { return {-low, -high}; }
  JAX_SLA_INLINE Twin operator!() const { return {!low, !high}; }
  JAX_SLA_INLINE Twin& operator+=(const auto& other) { return *this = *this + other; }
};

template <class P>
inline constexpr bool kIsTwin = false;
template <class X>
inline constexpr bool kIsTwin<Twin<X>> = true;

// The pack for many right-hand sides of one matrix.
template <class T>
using ColumnPack =
    std::conditional_t<!kIsComplex<T> && (kLanes<Wide<T>> < 8), Twin<Wide<T>>, Wide<T>>;

// Each operation of `core/number.h` goes by halves. Either operand may be one number.
#define JAX_SLA_BY_HALVES(op)                                                \
  template <class X>                                                         \
  JAX_SLA_INLINE auto operator op(Twin<X> a, Twin<X> b) {                    \
    return Twin<decltype(a.low op b.low)>{a.low op b.low, a.high op b.high}; \
  }                                                                          \
  template <class X>                                                         \
  JAX_SLA_INLINE auto operator op(Twin<X> a, Float<X> b) {                   \
    return Twin<decltype(a.low op b)>{a.low op b, a.high op b};              \
  }                                                                          \
  template <class X>                                                         \
  JAX_SLA_INLINE auto operator op(Float<X> a, Twin<X> b) {                   \
    return Twin<decltype(a op b.low)>{a op b.low, a op b.high};              \
  }
// clang-format off
JAX_SLA_BY_HALVES(+) JAX_SLA_BY_HALVES(-) JAX_SLA_BY_HALVES(*) JAX_SLA_BY_HALVES(/)
JAX_SLA_BY_HALVES(<) JAX_SLA_BY_HALVES(<=) JAX_SLA_BY_HALVES(>) JAX_SLA_BY_HALVES(>=)
JAX_SLA_BY_HALVES(==) JAX_SLA_BY_HALVES(!=) JAX_SLA_BY_HALVES(&) JAX_SLA_BY_HALVES(|)
#undef JAX_SLA_BY_HALVES

#define JAX_SLA_BY_HALVES(name, Arguments, lows, highs) \
  template <class X>                                    \
  JAX_SLA_INLINE Twin<X> name Arguments { return {name lows, name highs}; }
#define JAX_SLA_UNARY(name) JAX_SLA_BY_HALVES(name, (Twin<X> a), (a.low), (a.high))
#define JAX_SLA_BINARY(name) \
  JAX_SLA_BY_HALVES(name, (Twin<X> a, Twin<X> b), (a.low, b.low), (a.high, b.high))
JAX_SLA_UNARY(magnitude) JAX_SLA_UNARY(square_root)
JAX_SLA_UNARY(floor_power) JAX_SLA_UNARY(invert_power) JAX_SLA_UNARY(root_power)
JAX_SLA_BINARY(larger) JAX_SLA_BINARY(smaller) JAX_SLA_BINARY(signed_like)
#undef JAX_SLA_BINARY
#undef JAX_SLA_UNARY
#undef JAX_SLA_BY_HALVES
    // clang-format on

    template <class M, class X>
    JAX_SLA_INLINE Twin<X> select(Twin<M> mask, Twin<X> a, Twin<X> b) {
  return {select(mask.low, a.low, b.low), select(mask.high, a.high, b.high)};
}

template <class M>
JAX_SLA_INLINE bool any_lane(Twin<M> mask) {
  return any_lane(mask.low | mask.high);
}

template <class P>
  requires kIsTwin<P>
JAX_SLA_INLINE PreciseSum<P> exact_product(P a, P b) {
  const auto first = exact_product(a.low, b.low), second = exact_product(a.high, b.high);
  return {{first.high, second.high}, {first.low, second.low}};
}

template <class X>
class LaneArrays<Twin<X>> {
  static constexpr int kHalf = kLanes<X>;

 public:
  LaneArrays(const void* buffer, int64_t row_length, const int64_t* rows)
      : low_(buffer, row_length, rows), high_(buffer, row_length, rows + kHalf) {}

  template <class Put>
  JAX_SLA_INLINE void read(int64_t count, const Put& put) const {
    in_pieces<kHalf>(count, [&](int64_t first, auto size) {
      X lows[size];
      low_.from(first).read(size, [&](int64_t k, X low) { lows[k] = low; });
      high_.from(first).read(size, [&](int64_t k, X high) { put(first + k, {lows[k], high}); });
    });
  }

  template <class Get>
  JAX_SLA_INLINE void write(int64_t count, const Get& get) const {
    in_pieces<kHalf>(count, [&](int64_t first, auto size) {
      X highs[size];
      low_.from(first).write(size, [&](int64_t k) {
        const Twin<X> both = get(first + k);
        return highs[k] = both.high, both.low;
      });
      high_.from(first).write(size, [&](int64_t k) { return highs[k]; });
    });
  }

  Twin<X> get(int64_t k) const { return {low_.get(k), high_.get(k)}; }
  void set(int64_t k, Twin<X> pack) const { low_.set(k, pack.low), high_.set(k, pack.high); }

 private:
  LaneArrays<X> low_, high_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
