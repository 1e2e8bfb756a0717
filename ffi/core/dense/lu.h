// LU with partial pivoting in each lane. Halving the columns again and again (Toledo) turns
// nearly all the work into products, and lets each column take many row exchanges at once.
#pragma once

#include "core/dense/pivots.h"
#include "core/dense/triangular.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr int kPanelWidth = 4;

// Finds the first of the largest entries of a column, which it is shown from `row` down.
template <class P>
struct PivotSearch {
  Real<P> row, chosen = row, largest = splat<Real<P>>(-1);

  JAX_SLA_INLINE void add(P entry) {
    const Real<P> size = one_norm(entry);
    chosen = select(size > largest, row, chosen);
    largest = larger(size, largest);
    row += 1;
  }
};

// One step on the first kColumns columns of `a`. Below a zero pivot there is nothing to divide. The
// search for the next pivot shares the pass.
template <int kColumns, class P>
JAX_SLA_INLINE void eliminate_column(const View<P> a, PivotSearch<P>& next) {
  P top[kColumns];
  for (int c = 0; c < kColumns; ++c) top[c] = a(0, c);
  const Divisor<P> divide(select(is_zero(top[0]), from_real<P>(splat<Real<P>>(1)), top[0]));
  for (int64_t i = 1; i < a.rows; ++i) {
    const P multiplier = a(i, 0) = divide(a(i, 0));
    for (int c = 1; c < kColumns; ++c) {
      const P entry = a(i, c) = minus_product(a(i, c), multiplier, top[c]);
      if (c == 1) next.add(entry);
    }
  }
}

// Factors the kColumns columns from `first` on.
template <int kColumns, class P>
JAX_SLA_INLINE void factor_panel(const View<P> a, Pivot<P>* pivots, int64_t first) {
  Lookahead& lookahead = Lookahead::of_this_thread();
  const View<P> panel = a.from(0, first);
  PivotSearch<P> search{splat<Real<P>>(first)};
  for (int64_t i = first; i < a.rows; ++i) search.add(a(i, first));
  for (int64_t k = first; k < first + kColumns; ++k) {
    lookahead.advance();
    pivots[k] = convert<Pivot<P>>(search.chosen);
    if (a.rows - k <= kMostRowsToBlend) {
      blend_rows<kColumns>(panel, k, k + 1, search.chosen);
    } else {
      move_lanes<kColumns>(panel, k, pivots[k]);
    }
    search = {splat<Real<P>>(k + 1)};
    with_constant<kColumns>(first + kColumns - k,
                            [&](auto width) { eliminate_column<width>(a.from(k, k), search); });
  }
}

// Applies the elimination steps from `first` to `middle` to the columns from `middle` to `end`.
template <class P>
JAX_SLA_INLINE void catch_up(const View<P>& a, const Pivot<P>* pivots, int64_t first,
                             int64_t middle, int64_t end) {
  const int64_t steps = middle - first, width = end - middle, below = a.rows - middle;
  const View<P> upper = a.block(first, middle, steps, width);
  exchange_rows(a.strip(middle, width), pivots, first, middle);
  solve_lower(a.block(first, first, steps, steps), Diagonal::kUnit, upper);
  subtract_product(a.block(middle, middle, below, width), a.block(middle, first, below, steps),
                   upper);
}

// Factors the columns from `first` to `end`, which have had all earlier steps.
template <class P>
[[gnu::noinline]] void factor_lu_columns(const View<P>& a, Pivot<P>* pivots, int64_t first,
                                         int64_t end) {
  if (end - first <= kPanelWidth) {
    return with_constant<kPanelWidth>(end - first,
                                      [&](auto width) { factor_panel<width>(a, pivots, first); });
  }
  const int64_t middle = first + (end - first + kPanelWidth - 1) / kPanelWidth / 2 * kPanelWidth;
  factor_lu_columns(a, pivots, first, middle);
  catch_up(a, pivots, first, middle, end);
  factor_lu_columns(a, pivots, middle, end);
  exchange_rows(a.strip(first, middle - first), pivots, middle, end);
}

// As getrf, with pivots from 0.
template <Lanes P>
void factor_lu(const View<P>& a, Pivot<P>* pivots) {
  if (a.order() == 0) return;
  factor_lu_columns(a, pivots, 0, a.order());
  if (a.columns > a.rows) catch_up(a, pivots, 0, a.rows, a.columns);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
