// The products of a *narrow* tile, whose queries would fill at most half the lanes, as in decoding.
//
// The lanes run along the head instead, which must be a whole number of vectors. Each key and value
// is used so few times that it is read in place.
#pragma once

#include "cpu/attention/rows.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

// Calls visit(constant) with the least power of two that is at least `count`.
template <int kMost, class Visit>
JAX_SLA_INLINE void with_power_of_two(int64_t count, const Visit& visit) {
  if constexpr (kMost > 1) {
    if (2 * count <= kMost) return with_power_of_two<kMost / 2>(count, visit);
  }
  visit(std::integral_constant<int, kMost>{});
}

// The lanes of `x` from `kFirst` on, in a period of `kCount`.
template <int kFirst, int kCount, class V, int... kLane>
JAX_SLA_INLINE V repeat_lanes(V x, std::integer_sequence<int, kLane...>) {
  return shuffle<(kFirst + kLane % kCount)...>(x, x);
}

template <int kQueries, class V, int... kKey>
JAX_SLA_INLINE void store_by_key(V products, Grid<V> to, std::integer_sequence<int, kKey...>) {
  constexpr std::make_integer_sequence<int, kLanes<V>> kEachLane{};
  ((to(kKey, 0) = repeat_lanes<kKey * kQueries, kQueries>(products, kEachLane)), ...);
}

template <Storage kStorage, int kQueries, class V>
[[gnu::noinline]] void dot_products_of(const StoredRows keys, const Grid<V> queries,
                                       const Grid<V> to, Prefetcher& prefetcher) {
  constexpr int kKeys = kLanes<V> / kQueries;
  constexpr int64_t kBytes = kLanes<V> * bytes_of(kStorage);
  const int64_t vectors = keys.length / kLanes<V>;
  for (int64_t first = 0; first < keys.count; first += kKeys) {
    prefetcher.advance(kLanes<V> * vectors);
    const std::byte* rows[kKeys];
#pragma GCC unroll 16
    for (int j = 0; j < kKeys; ++j) {
      rows[j] = keys.base + keys.offsets[std::min(first + j, keys.count - 1)];
    }
    V sums[kLanes<V>] = {};
    for (int64_t n = 0; n < vectors; ++n) {
#pragma GCC unroll 16
      for (int j = 0; j < kKeys; ++j) {
        const V key = load_widened<kStorage, V>(rows[j] + n * kBytes);
#pragma GCC unroll 8
        for (int i = 0; i < kQueries; ++i) sums[j * kQueries + i] += key * (&queries(i, 0))[n];
      }
    }
    store_by_key<kQueries>(sum_each(sums), to.from(first),
                           std::make_integer_sequence<int, kKeys>{});
  }
}

// Sets lane i of to(j, 0) to the dot product of key j and query i. The rows of both grids are used
// up to a multiple of the number of lanes.
template <class V>
void dot_products(const StoredRows& keys, Grid<V> queries, int64_t count, Grid<V> to,
                  Prefetcher& prefetcher) {
  with_storage<V>(keys.storage, [&]<Storage kStorage>() {
    with_power_of_two<kLanes<V> / 2>(count, [&](auto size) {
      dot_products_of<kStorage, size.value>(keys, queries, to, prefetcher);
    });
  });
}

template <Storage kStorage, int kQueries, int kVectors, class V>
JAX_SLA_INLINE void mix_in_registers(const StoredRows& values, int64_t first, Grid<V> weights,
                                     V decay, Grid<V> mixed) {
  constexpr int64_t kBytes = kLanes<V> * bytes_of(kStorage);
  V sums[kQueries][kVectors] = {};
  for (int64_t j = 0; j < values.count; ++j) {
    const std::byte* row = values.base + first * kBytes + values.offsets[j];
#pragma GCC unroll 8
    for (int n = 0; n < kVectors; ++n) {
      const V value = load_widened<kStorage, V>(row + n * kBytes);
#pragma GCC unroll 8
      for (int i = 0; i < kQueries; ++i) sums[i][n] += splat<V>(numbers(weights)(j, i)) * value;
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kQueries; ++i) {
    V* row = &mixed(i, first);
#pragma GCC unroll 8
    for (int n = 0; n < kVectors; ++n) row[n] = decay[i] * row[n] + sums[i][n];
  }
}

template <Storage kStorage, int kQueries, class V>
[[gnu::noinline]] void mix_values_of(const StoredRows values, const Grid<V> weights, const V decay,
                                     const Grid<V> mixed, Prefetcher& prefetcher) {
  constexpr int kVectors = std::min(kVectorRegisters / 2 / kQueries, 4);
  in_pieces<kVectors>(values.length / kLanes<V>, [&](int64_t first, auto size) {
    prefetcher.advance(kQueries * size.value * values.count);
    mix_in_registers<kStorage, kQueries, size.value>(values, first, weights, decay, mixed);
  });
}

// Row i of `mixed` shrinks by lane i of `decay`, and gains the values with lane i of their weights.
template <class V>
void mix_values(const StoredRows& values, Grid<V> weights, int64_t count, V decay, Grid<V> mixed,
                Prefetcher& prefetcher) {
  with_storage<V>(values.storage, [&]<Storage kStorage>() {
    with_power_of_two<kLanes<V> / 2>(count, [&](auto size) {
      mix_values_of<kStorage, size.value>(values, weights, decay, mixed, prefetcher);
    });
  });
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
