// ILU(0) and IC(0), both as (I + L) D (I + U) on the matrix's own entries, with 1 / D stored. The
// transpose is such a product too, so a transposed solve only reads the entries in another order.
#pragma once

#include <algorithm>

#include "core/across_lanes.h"
#include "core/row_matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Calls visit(a, b) for the entries of two ranges that lie in the same column. It searches the
// longer range, so that one dense row does not make the factorisation quadratic.
template <class Visit>
JAX_SLA_INLINE void for_each_shared_column(const int32_t* column, int64_t a, int64_t a_end,
                                           int64_t b, int64_t b_end, const Visit& visit) {
  const auto advance = [=](int64_t k, int64_t end, int32_t wanted) {
    return std::lower_bound(column + k + 1, column + end, wanted) - column;
  };
  while (a < a_end && b < b_end) {
    if (column[a] == column[b]) {
      visit(a++, b++);
    } else if (column[a] < column[b]) {
      a = advance(a, a_end, column[b]);
    } else {
      b = advance(b, b_end, column[a]);
    }
  }
}

// Factors A + shift diag(A); with `definite`, on the diagonal's magnitudes. Returns the lanes in
// which a pivot vanished or, with `definite`, went negative.
template <class P>
Mask<P> try_incomplete_factor(const RowMatrix<P>& matrix, bool definite, Real<P> shift, P* factor) {
  using X = Real<P>;
  const int32_t *start = matrix.start, *column = matrix.column, *diagonal = matrix.diagonal;
  Mask<P> broke_down{};
  for (int64_t i = 0; i < matrix.rows; ++i) {
    X row_size{};
    for (int64_t k = start[i]; k < start[i + 1]; ++k) {
      factor[k] = matrix.values[k];
      row_size = larger(row_size, magnitude(factor[k]));
    }
    P safe = matrix.safe_diagonal(i);
    if (definite) safe = from_real<P>(magnitude(safe));
    P& pivot = factor[diagonal[i]];
    pivot = (definite ? safe : select(row_size == 0, safe, pivot)) + safe * shift;

    for (int64_t k = start[i]; k < diagonal[i]; ++k) {
      const int64_t j = column[k];
      const P entry = factor[k];
      for_each_shared_column(column, k + 1, start[i + 1], diagonal[j] + 1, start[j + 1],
                             [=](int64_t own, int64_t above) {
                               factor[own] = minus_product(factor[own], entry, factor[above]);
                             });
      factor[k] = entry * factor[diagonal[j]];
    }
    if (definite) pivot = from_real<P>(real_part(pivot));
    const X strength = definite ? real_part(pivot) : magnitude(pivot);
    const Mask<P> too_small = strength <= 64 * Limits<P>::epsilon() * magnitude(safe);
    broke_down = broke_down | too_small;
    pivot = reciprocal(select(too_small, safe, pivot));
    for (int64_t k = diagonal[i] + 1; k < start[i + 1]; ++k) factor[k] = factor[k] * pivot;
  }
  return broke_down;
}

// Each lane takes the least shift among 0, 0.001, 0.004, ... that avoids a breakdown (Manteuffel).
template <class P>
void make_incomplete_factor(const RowMatrix<P>& matrix, bool definite, P* factor) {
  using X = Real<P>;
  constexpr int kMostShifts = 12;
  X shift{};
  for (int tried = 0; tried <= kMostShifts; ++tried) {
    const Mask<P> broke_down = try_incomplete_factor(matrix, definite, shift, factor);
    if (!any_lane(broke_down)) return;
    shift = select(broke_down, larger(4 * shift, splat<X>(0.001)), shift);
  }
}

template <class P>
void solve_incomplete_factor(const RowMatrix<P> factor, const P* in, P* out) {
  for (int64_t i = 0; i < factor.rows; ++i) {
    P total = in[i];
    for (int64_t k = factor.start[i]; k < factor.diagonal[i]; ++k) {
      total = minus_product(total, factor.values[k], out[factor.column[k]]);
    }
    out[i] = total;
  }
  // The nearest neighbour was computed last, so it comes last here too.
  for (int64_t i = factor.rows; i-- > 0;) {
    P total = out[i] * factor.values[factor.diagonal[i]];
    for (int64_t k = factor.start[i + 1] - 1; k > factor.diagonal[i]; --k) {
      total = minus_product(total, factor.values[k], out[factor.column[k]]);
    }
    out[i] = total;
  }
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
