// Row exchanges, of which each lane has its own.
#pragma once

#include <cstring>
#include <utility>

#include "core/dense/view.h"
#include "core/tiles.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Step k exchanges row k with row `lane(pivots[k], l)` in lane l.
template <class P>
using Pivot = Pack<int32_t, kLanes<P>>;

enum class Direction { kForward, kBackward };

// Exchanges one lane of two packs. Integer registers store twice as fast on many processors.
template <class P>
JAX_SLA_INLINE void exchange_lane(P& a, P& b, int index) {
  typedef Word<P> Part __attribute__((may_alias));
  Part *first = reinterpret_cast<Part*>(&a), *second = reinterpret_cast<Part*>(&b);
  for (int at = index; at < (kIsComplex<P> ? 2 : 1) * kLanes<P>; at += kLanes<P>) {
    const Part kept = first[at];
    first[at] = second[at];
    second[at] = kept;
  }
}

// Makes the exchanges of steps `first` to `end`, a few columns at a time so that they stay in
// cache. One lane of pivots moves whole packs.
template <class P, class Index>
[[gnu::noinline, gnu::flatten]] void exchange_rows(const View<P> a, const Index* pivots,
                                                   int64_t first, int64_t end,
                                                   Direction direction = Direction::kForward) {
  in_pieces<4>(a.columns, [&](int64_t j, auto width) {
    for (int64_t step = first; step < end; ++step) {
      const int64_t k = direction == Direction::kForward ? step : first + end - 1 - step;
      const View<P> own = a.from(k, j);
      if constexpr (std::is_arithmetic_v<Index>) {
        for (int c = 0; c < width; ++c) std::swap(own(0, c), a(pivots[k], j + c));
      } else if (any_lane(pivots[k] != static_cast<int32_t>(k))) {
#pragma GCC unroll 2
        for (int l = 0; l < kLanes<P>; ++l) {
          const View<P> other = a.from(pivots[k][l], j);
          for (int c = 0; c < width; ++c) exchange_lane(own(0, c), other(0, c), l);
        }
      }
    }
  });
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
