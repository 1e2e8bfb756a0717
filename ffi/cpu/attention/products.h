// The matrix products of attention, on operands in the workspace.
#pragma once

#include "cpu/attention/prefetcher.h"
#include "cpu/attention/vectors.h"

namespace jax_sla::attention::inline JAX_SLA_TARGET {

// A *panel* is so many vectors side by side. Their sums for several rows fill the registers.
inline constexpr int kPanel = 3;
#if defined(__AVX512F__)
inline constexpr int kMostSums = 24;
#elif defined(__aarch64__)
inline constexpr int kMostSums = 18;  // a register is needed for each row's factor too
#else
inline constexpr int kMostSums = 12;
#endif
template <int kVectors>
inline constexpr int kPanelRows = kMostSums / kVectors < 8 ? kMostSums / kVectors : 8;

// c = kept c + a b, where `a` holds single numbers and is `depth` wide. `kept` has a factor for
// each vector of a panel. If it is null, c is overwritten.
template <class V>
struct Product {
  Grid<Float<V>> a;
  Grid<V> b, c;
  int64_t depth;
  const V* kept = nullptr;
};

template <int kRows, int kVectors, class V>
JAX_SLA_INLINE void multiply_in_registers(const Product<V>& product, int64_t row) {
  const Grid<Float<V>> a = product.a.from(row);
  const Grid<V> b = product.b, c = product.c.from(row);
  V sums[kRows][kVectors] = {};
#pragma GCC unroll 2
  for (int64_t k = 0; k < product.depth; ++k) {
    V right[kVectors];
#pragma GCC unroll 4
    for (int n = 0; n < kVectors; ++n) right[n] = b(k, n);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const V left = splat<V>(a(i, k));
#pragma GCC unroll 4
      for (int n = 0; n < kVectors; ++n) sums[i][n] += left * right[n];
    }
  }
  if (product.kept) {
#pragma GCC unroll 4
    for (int n = 0; n < kVectors; ++n) {
      const V kept = product.kept[n];
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) sums[i][n] += kept * c(i, n);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int n = 0; n < kVectors; ++n) c(i, n) = sums[i][n];
  }
}

template <int kVectors, class V>
[[gnu::noinline]] void multiply_panel(const Product<V> product, int64_t rows,
                                      Prefetcher& prefetcher) {
  constexpr int kRows = kPanelRows<kVectors>;
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) {
    prefetcher.advance(kRows * kVectors * product.depth);
    multiply_in_registers<kRows, kVectors>(product, row);
  }
  if (row < rows) prefetcher.advance((rows - row) * kVectors * product.depth);
  if constexpr (kRows > 4) {
    if (row + 4 <= rows) multiply_in_registers<4, kVectors>(product, row), row += 4;
  }
  if (row + 2 <= rows) multiply_in_registers<2, kVectors>(product, row), row += 2;
  if (row < rows) multiply_in_registers<1, kVectors>(product, row);
}

// The size of the next panel. It leaves no single vector over, whose product would be slow.
constexpr int panel_of(int64_t vectors) {
  return vectors == kPanel + 1 ? 2 : vectors < kPanel ? static_cast<int>(vectors) : kPanel;
}

// Each entry is summed in the order of the depth, so its rounding does not depend on the shape.
template <class V>
[[gnu::noinline]] void multiply(Product<V> product, int64_t rows, int64_t vectors,
                                Prefetcher& prefetcher) {
  for (int size; vectors > 0; vectors -= size) {
    size = panel_of(vectors);
    with_constant<kPanel>(size,
                          [&](auto count) { multiply_panel<count>(product, rows, prefetcher); });
    if (size < vectors) product.b = product.b.from(0, size), product.c = product.c.from(0, size);
  }
}

}  // namespace jax_sla::attention::inline JAX_SLA_TARGET
