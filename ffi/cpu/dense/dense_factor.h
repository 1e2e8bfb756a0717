// The factor of a `DenseMatrix`, and its solves with one vector in each lane.
//
// Rows in memory are LAPACK's columns, so the LU is of the transpose: A^T = P L U, and row i holds
// column i of both triangles. Cholesky's A = C C^H has C below the diagonal.
#pragma once

#include "core/dense/cholesky.h"
#include "core/dense/lu.h"
#include "cpu/dense/lapack.h"
#include "cpu/dense/vector_products.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
class DenseFactor {
 public:
  using X = Real<M>;
  static constexpr bool kIsLastResort = false;

  DenseFactor(int64_t n, bool is_cholesky, Arena& arena)
      : entries_(new_matrix<M>(arena, n, n).transposed()),
        pivots_(arena.take<Pivot<M>>(n)),
        inverse_(arena.take<M>(n)),
        scratch_(arena.take<M>(is_cholesky ? kTileColumns<M> * n : 0)),
        is_cholesky_(is_cholesky) {}

  const View<M>& entries() const { return entries_; }
  Pivot<M>* pivots() const { return pivots_; }
  bool is_cholesky() const { return is_cholesky_; }

  // Factors the entries in place.
  PivotExtremes<X> factorise() {
    PivotExtremes<X> extremes;
    if (is_cholesky_) {
      const X info = static_cast<X>(factor_cholesky(entries_, scratch_));
      extremes.least = select(info == 0, extremes.least, X{});
    } else {
      factor_lu(entries_.transposed(), pivots_);
    }
    for (int64_t k = 0; k < entries_.rows; ++k) {
      const X size = magnitude(entries_(k, k));
      extremes.smallest = smaller(is_cholesky_ ? size * size : size, extremes.smallest);
    }
    invert_diagonal();
    return extremes;
  }

  // From the entries and then the pivots, which have been in the caller's hands.
  void recall(const LaneArrays<M>& stored) const {
    const int64_t n = entries_.rows;
    load(stored, entries_);
    invert_diagonal();
    stored.from(n * n).read(n, [&](int64_t k, M pivot) {
      const X inside = smaller(larger(real_part(pivot), X{}), splat<X>(n - 1));
      pivots_[k] = convert<Pivot<M>>(inside);
    });
  }

  void invert_diagonal() const {
    for (int64_t k = 0; k < entries_.rows; ++k) inverse_[k] = reciprocal(entries_(k, k));
  }

  // x <- A^-1 x, or A^-T x.
  template <class V>
  void solve(V* x, bool transpose) const {
    const View<V> column = as_column(x);
    if (transpose && !is_cholesky_) {
      exchange_rows(column, pivots_, 0, column.rows);
      substitute<Along::kColumns, Direction::kForward>(x, Diagonal::kUnit);
      return substitute<Along::kColumns, Direction::kBackward>(x, Diagonal::kStored);
    }
    conjugate_if(transpose, column);
    begin_solve(x, kUnadjusted);
    finish_solve(x);
    conjugate_if(transpose, column);
  }

  // The two halves of x <- A^-1 x. `adjust(i, value)` may change x_i just before its pivot.
  template <class V, class Adjust>
  void begin_solve(V* x, const Adjust& adjust) const {
    substitute<Along::kRows, Direction::kForward>(x, Diagonal::kStored, adjust);
  }
  template <class V>
  void finish_solve(V* x) const {
    const View<V> column = as_column(x);
    if (is_cholesky_) {
      conjugate_if(true, column);
      substitute<Along::kColumns, Direction::kBackward>(x, Diagonal::kStored);
      return conjugate_if(true, column);
    }
    substitute<Along::kRows, Direction::kBackward>(x, Diagonal::kUnit);
    exchange_rows(column, pivots_, 0, column.rows, Direction::kBackward);
  }

 private:
  // What the rows in memory are to the triangle that is being solved with.
  enum class Along { kRows, kColumns };

  template <class V>
  View<V> as_column(V* x) const {
    return {x, entries_.rows, 1, 1, 0};
  }

  template <Along kAlong, Direction kDirection, class V, class Adjust = decltype(kUnadjusted)>
  [[gnu::noinline, gnu::flatten]] void substitute(V* x, Diagonal diagonal,
                                                  const Adjust adjust = {}) const {
    constexpr bool kForward = kDirection == Direction::kForward, kByRows = kAlong == Along::kRows;
    const View<M> a = entries_;
    const M* inverse = inverse_;
    const int64_t n = a.rows;
    in_pieces<kRowsAtOnce<M>>(n, [&](int64_t done, auto height) {
      const int64_t i = kForward ? done : n - done - height;
      const int64_t begin = kForward == kByRows ? 0 : i + height, end = kForward == kByRows ? i : n;
      V own[height];
      for (int r = 0; r < height; ++r) own[r] = x[i + r];
      if constexpr (kByRows) subtract_row_products<height>(a.from(i, 0), x, begin, end, own);
      const View<M> corner = a.from(i, i).transposed(!kByRows);
#pragma GCC unroll 4
      for (int step = 0; step < height.value; ++step) {
        const int r = kForward ? step : height - 1 - step;
        for (int earlier = 0; earlier < step; ++earlier) {
          const int k = kForward ? earlier : height - 1 - earlier;
          own[r] = minus_product(own[r], own[k], corner(r, k));
        }
        if (diagonal == Diagonal::kStored) own[r] = adjust(i + r, own[r]) * inverse[i + r];
        x[i + r] = own[r];
      }
      if constexpr (!kByRows) subtract_rows<height>(a.from(i, 0), own, begin, end, x);
    });
  }

  View<M> entries_;
  Pivot<M>* pivots_;
  M* inverse_;  // of the diagonal
  M* scratch_;
  bool is_cholesky_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
