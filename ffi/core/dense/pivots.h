// The row exchanges of partial pivoting, which differ from lane to lane.
#pragma once

#include <utility>

#include "core/across_lanes.h"
#include "core/dense/view.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Step k exchanges row k with row `lane(pivots[k], l)` in lane l.
template <class P>
using Pivot = Pack<int32_t, kLanes<P>>;

enum class Direction { kForward, kBackward };

// With this few rows it is quicker to blend row k with every other than to move single lanes.
inline constexpr int64_t kMostRowsToBlend = 8;

// Makes the exchange of step k on the first kColumns columns. `other` is row `lowest` or later.
template <int kColumns, class P>
JAX_SLA_INLINE void blend_rows(const View<P>& a, int64_t k, int64_t lowest, Real<P> other) {
  P leaving[kColumns], arriving[kColumns];
  for (int c = 0; c < kColumns; ++c) leaving[c] = arriving[c] = a(k, c);
  Real<P> row = splat<Real<P>>(lowest);
  for (int64_t i = lowest; i < a.rows; ++i, row += 1) {
    for (int c = 0; c < kColumns; ++c) {
      arriving[c] = select(other == row, a(i, c), arriving[c]);
      a(i, c) = select(other == row, leaving[c], a(i, c));
    }
  }
  for (int c = 0; c < kColumns; ++c) a(k, c) = arriving[c];
}

// Does the same one lane at a time. It moves integers, which many processors store twice as fast.
template <int kColumns, class P>
JAX_SLA_INLINE void move_lanes(const View<P>& a, int64_t k, const Pivot<P>& other) {
  typedef Word<P> Part __attribute__((may_alias));
  constexpr int kParts = sizeof(P) / sizeof(Part);
  Part* columns[kColumns];
  for (int c = 0; c < kColumns; ++c) columns[c] = reinterpret_cast<Part*>(&a(0, c));
#pragma GCC unroll 1
  for (int64_t l = 0, own = k * kParts; l < kLanes<P>; ++l, ++own) {
    const int64_t far = other[l] * int64_t{kParts} + l;
    for (Part* column : columns) {
      for (int part = 0; part < kParts; part += kLanes<P>) {
        const Part kept = column[own + part];
        column[own + part] = column[far + part];
        column[far + part] = kept;
      }
    }
  }
}

// Makes the exchanges of steps `first` to `end`, which reach no row above `first`. The columns have
// stride 1, and go a few at a time to stay in cache. Scalar pivots exchange the rows of all lanes.
template <class P, class Index>
[[gnu::noinline, gnu::flatten]] void exchange_rows(const View<P> a, const Index* pivots,
                                                   int64_t first, int64_t end,
                                                   Direction direction = Direction::kForward) {
  Index moved{};
  for (int64_t k = first; k < end; ++k) moved |= pivots[k] ^ static_cast<int32_t>(k);
  if (!any_lane(moved)) return;
  const int64_t step = direction == Direction::kForward ? 1 : -1;
  in_pieces<4>(a.columns, [&](int64_t j, auto width) {
    const View<P> strip = a.from(0, j);
    for (int64_t k = step > 0 ? first : end - 1, left = end - first; left > 0; --left, k += step) {
      if constexpr (std::is_arithmetic_v<Index>) {
        for (int c = 0; c < width; ++c) std::swap(strip(k, c), strip(pivots[k], c));
      } else if (a.rows - first <= kMostRowsToBlend / 2) {
        blend_rows<width>(strip, k, first, convert<Real<P>>(pivots[k]));
      } else {
        move_lanes<width>(strip, k, pivots[k]);
      }
    }
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
