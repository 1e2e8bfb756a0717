// The register-blocked product that does nearly all the arithmetic of a factorisation.
#pragma once

#include "core/tiles.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
struct RowPair {
  const P* source;
  P* target;
};

// target[columns[c]] -= sum over k of source[k] weights[k][c], for kRows rows from `first` on.
// With kTriangular, row r stops at column r.
template <int kRows, int kColumns, bool kTriangular, class P, class Rows>
JAX_SLA_INLINE void update_tile(const Rows& rows, int64_t first, const int64_t* columns,
                                const P* weights, int64_t depth) {
  RowPair<P> row[kRows];
  P sum[kRows][kColumns];
  const auto each = [](auto visit) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int c = 0; c < kColumns; ++c) {
        if (!kTriangular || c <= r) visit(r, c);
      }
    }
  };
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) row[r] = rows(first + r);
  each([&](int r, int c) { sum[r][c] = row[r].target[columns[c]]; });
  int64_t k = 0;
  do {
    each([&](int r, int c) { sum[r][c] = minus_product(sum[r][c], row[r].source[k], weights[c]); });
    weights += kColumns;
  } while (++k < depth);
  each([&](int r, int c) { row[r].target[columns[c]] = sum[r][c]; });
}

// Updates kColumns columns in rows `first` to `end`, of which the top ones hold their diagonal.
// `rows(i)` gives a RowPair, and depth >= 1.
template <int kColumns, class P, class Rows>
JAX_SLA_INLINE void update_strip(const Rows& rows, int64_t first, int64_t end,
                                 const int64_t* columns, const P* weights, int64_t depth) {
  constexpr int kRows = kTileRows<P>;
  update_tile<kColumns, kColumns, true>(rows, first, columns, weights, depth);
  int64_t i = first + kColumns;
  for (; i + kRows <= end; i += kRows) {
    update_tile<kRows, kColumns, false>(rows, i, columns, weights, depth);
  }
  for (; i < end; ++i) update_tile<1, kColumns, false>(rows, i, columns, weights, depth);
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
