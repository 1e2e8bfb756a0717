// The two products of a triangular solve with one matrix, on four lines of a panel at a time.
//
// T is the matrix's number. V is T, or holds several right-hand sides. For one real vector the
// lanes run along the lines.
#pragma once

#include <array>

#include "cpu/sweep.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
using FourLines = std::array<const T*, 4>;

template <class V>
inline constexpr bool kIsOneReal = std::is_floating_point_v<V>;

// How a loop along lines steps: by kLength numbers, which make one `Chunk` of a vector.
template <class V, int kLength>
struct Stride {
  using Chunk = std::conditional_t<kLength == 1, V, Pack<V, kIsOneReal<V> ? kLength : 1>>;

  template <class T>
  JAX_SLA_INLINE static auto load(const T* from) {
    if constexpr (kLength == 1) {
      return *from;
    } else {
      Chunk chunk;
      std::memcpy(&chunk, from, sizeof chunk);
      return chunk;
    }
  }

  JAX_SLA_INLINE static void store(V* to, Chunk chunk) {
    if constexpr (kLength == 1) {
      *to = chunk;
    } else {
      std::memcpy(to, &chunk, sizeof chunk);
    }
  }

  JAX_SLA_INLINE static Chunk spread(V value) { return value - Chunk{}; }

  // With 0 in the first `count` places.
  JAX_SLA_INLINE static Chunk without_first(int64_t count, Chunk chunk) {
    if constexpr (kLength == 1) {
      return chunk;
    } else {
      const auto places = lane_numbers<Chunk>(std::make_integer_sequence<int, kLength>{});
      return select(places < static_cast<V>(count), Chunk{}, chunk);
    }
  }

  // sums[r] -= line r times the chunk, at place k.
  template <class T>
  JAX_SLA_INLINE static void subtract_dots(const FourLines<T>& lines, int64_t k, Chunk x,
                                           Chunk* sums) {
    for (int r = 0; r < 4; ++r) sums[r] = minus_product(sums[r], x, load(lines[r] + k));
  }

  // Minus the sum of known[r] times line r, at place k.
  template <class T>
  JAX_SLA_INLINE static Chunk combination(const FourLines<T>& lines, int64_t k, const V* known) {
    Chunk sum{};
    for (int r = 0; r < 4; ++r) sum = minus_product(sum, spread(known[r]), load(lines[r] + k));
    return sum;
  }

  // The total of each of four chunks.
  JAX_SLA_INLINE static std::array<V, 4> totals(const Chunk* sums) {
    if constexpr (kLength == 1) {
      return {sums[0], sums[1], sums[2], sums[3]};
    } else if constexpr (kLength > 4) {
      using Half = Stride<V, kLength / 2>;
      typename Half::Chunk halved[4];
      for (int r = 0; r < 4; ++r) {
        const auto both = __builtin_bit_cast(std::array<typename Half::Chunk, 2>, sums[r]);
        halved[r] = both[0] + both[1];
      }
      return Half::totals(halved);
    } else {
      const auto pairs = [](Chunk a, Chunk b) {
        return shuffle<0, 4, 2, 6>(a, b) + shuffle<1, 5, 3, 7>(a, b);
      };
      const Chunk low = pairs(sums[0], sums[1]), high = pairs(sums[2], sums[3]);
      const Chunk all = shuffle<0, 1, 4, 5>(low, high) + shuffle<2, 3, 6, 7>(low, high);
      return {all[0], all[1], all[2], all[3]};
    }
  }
};

// The lengths of the steps: the longest, and the one of which any multiple of four is a multiple.
template <class V>
inline constexpr int kLongStep = kIsOneReal<V> ? std::max(kLanes<Wide<V>>, 4) : 1;
template <class V>
inline constexpr int kShortStep = kIsOneReal<V> ? 4 : 1;

}  // namespace jax_sla::inline JAX_SLA_TARGET
