// The register-blocked product that does nearly all the arithmetic of the dense lane kernels.
#pragma once

#include "core/dense/view.h"
#include "core/lookahead.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr int64_t kBandColumns = 16;

template <class P, int kRows, int kColumns>
struct Tile {
  P entry[kRows][kColumns];

  template <class Visit>
  JAX_SLA_INLINE static void each(const Visit& visit) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int c = 0; c < kColumns; ++c) visit(r, c);
    }
  }

  // Holds the top left corner of `from` - a b.
  JAX_SLA_INLINE Tile(const View<P>& from, View<P> a, View<P> b, int64_t depth) {
    each([&](int r, int c) { entry[r][c] = from(r, c); });
    for (; depth > 0; --depth, a.data += a.across, b.data += b.down) {
      P right[kColumns];
#pragma GCC unroll 8
      for (int c = 0; c < kColumns; ++c) right[c] = kRows > 1 ? in_register(b(0, c)) : b(0, c);
      each([&](int r, int c) { entry[r][c] = minus_product(entry[r][c], a(r, 0), right[c]); });
    }
  }

  JAX_SLA_INLINE void store(const View<P>& to) const {
    each([&](int r, int c) { to(r, c) = entry[r][c]; });
  }
};

// Calls visit(i, j, constant height, constant width), down one band of columns after another. A
// band of the right operand stays in the L2 cache, and the left one is read once for each band.
template <class P, class Visit>
JAX_SLA_INLINE void for_each_tile(const View<P>& a, const Visit& visit) {
  Lookahead& lookahead = Lookahead::of_this_thread();
  for (int64_t first = 0; first < a.columns; first += kBandColumns) {
    const int64_t columns = std::min(kBandColumns, a.columns - first);
    in_pieces<kTileRows<P>>(a.rows, [&](int64_t i, auto height) {
      in_pieces<kTileColumns<P>>(columns, [&](int64_t j, auto width) {
        lookahead.advance();
        visit(i, first + j, height, width);
      });
    });
  }
}

// c -= a b
template <class P>
[[gnu::noinline, gnu::flatten]] void subtract_product(const View<P> c, const View<P> a,
                                                      const View<P> b) {
  for_each_tile(c, [&](int64_t i, int64_t j, auto height, auto width) {
    const View<P> target = c.from(i, j);
    Tile<P, height, width>(target, a.from(i, 0), b.from(0, j), a.columns).store(target);
  });
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
