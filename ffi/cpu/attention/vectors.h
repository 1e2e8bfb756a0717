// The vectors of the attention kernels, and the matrices that are made of them.
#pragma once

#include "core/tiles.h"
#include "cpu/memory.h"
#include "cpu/sweep.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

template <class T>
inline constexpr int kWidth = kLanes<Wide<T>>;
// As many 32-bit integers as a vector has numbers of type T.
template <class T>
using Integers = Pack<int32_t, kWidth<T>>;
template <class T>
using Words = Pack<uint32_t, kWidth<T>>;

template <class T>
constexpr int64_t vectors_for(int64_t numbers) {
  return (numbers + kWidth<T> - 1) / kWidth<T>;
}

template <class X>
JAX_SLA_INLINE X load_unaligned(const void* address) {
  X value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class X>
JAX_SLA_INLINE void store_unaligned(void* address, X value) {
  std::memcpy(address, &value, sizeof value);
}

// A matrix whose entries are vectors or single numbers. Its strides count entries.
template <class X>
struct Grid {
  X* data;
  int64_t row_stride, column_stride = 1;

  JAX_SLA_INLINE X& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  JAX_SLA_INLINE Grid from(int64_t row, int64_t column = 0) const {
    return {&(*this)(row, column), row_stride, column_stride};
  }
  JAX_SLA_INLINE Grid transposed() const { return {data, column_stride, row_stride}; }
};

// The single numbers of a grid whose rows are contiguous.
template <class V>
JAX_SLA_INLINE Grid<Float<V>> numbers(Grid<V> vectors) {
  return {reinterpret_cast<Float<V>*>(vectors.data), vectors.row_stride * kLanes<V>};
}

// Rows take an odd number of cache lines, so that a column spreads over all sets of the cache.
template <class V>
Grid<V> take_grid(Arena& arena, int64_t rows, int64_t columns) {
  constexpr int64_t kLine = 64 / sizeof(V);
  const int64_t stride = ((columns + kLine - 1) / kLine | 1) * kLine;
  return {arena.take<V>(rows * stride), stride};
}

template <class V>
void clear(Grid<V> grid, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) grid(row, column) = V{};
  }
}

// Lane i of the result is the sum of the lanes of terms[i].
template <int kBlock = 1, class V>
JAX_SLA_INLINE V sum_each(V* terms) {
  if constexpr (kBlock < kLanes<V>) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<V>; i += 2 * kBlock) {
      exchange_blocks<kBlock>(terms[i], terms[i + kBlock],
                              std::make_integer_sequence<int, kLanes<V>>{});
      terms[i] += terms[i + kBlock];
    }
    return sum_each<2 * kBlock>(terms);
  } else {
    return terms[0];
  }
}

// A *strip* is a column of vectors that holds a row of numbers in each lane. These two turn as many
// rows as there are lanes into a strip, and back.
template <class V>
[[gnu::noinline]] void rows_to_strip(Grid<V> rows, int64_t vectors, Grid<V> strip) {
  for (int64_t n = 0; n < vectors; ++n) {
    V square[kLanes<V>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<V>; ++i) square[i] = rows(i, n);
    transpose_square(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<V>; ++i) strip(n * kLanes<V> + i, 0) = square[i];
  }
}

template <class V>
void strip_to_rows(Grid<V> strip, int64_t vectors, Grid<V> rows) {
  for (int64_t n = 0; n < vectors; ++n) {
    rows_to_strip(strip.from(n * kLanes<V>), 1, rows.from(0, n));
  }
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
