// The square at the top of a panel, factored with pivoting among its own rows.
//
//   Cholesky   L L^H
//   LDL        P^T L D L^H P, by Bunch and Kaufman; D's blocks of two reach above the diagonal
//   LU         P^T L U
#pragma once

#include "core/checks/scaling.h"
#include "cpu/direct/blas/panel.h"

namespace jax_sla {

template <class T>
class Square {
 public:
  Square(const BlockedPanel<T>& panel, Structure structure)
      : a_(panel.square()), pivots_(panel.pivots), structure_(structure) {}

  // The square is stored by rows beforehand. Tiny pivots are replaced as in `PivotExtremes::admit`.
  PivotExtremes<Real<T>> factor() const;

  // On the columns of y: L^-1 P, or for the transpose of LU, U^-T.
  void forward(const View<T>& y, bool transpose) const;
  // D^-1, if there is one.
  void divide(const View<T>& y) const;
  template <class V>
  void divide(V* y) const {
    divide_by_blocks([=](const auto& step) { step([=](int64_t i) -> V& { return y[i]; }); });
  }
  // P^T L^-T, or for LU itself, U^-1.
  void backward(const View<T>& y, bool transpose) const;

  // Calls swap(i, j) for the exchanges that make P, or that undo it. A stored factor has been in
  // the caller's hands, so its pivots may be anything.
  template <class Swap>
  void for_each_exchange(bool undo, const Swap& swap) const {
    const int64_t n = structure_ == Structure::kPositiveDefinite ? 0 : a_.rows;
    for (int64_t step = 0; step < n; ++step) {
      const int64_t k = undo ? n - 1 - step : step;
      const Real<T> other = real_part(pivots_[k]);
      if (other > k && other < n) swap(k, static_cast<int64_t>(other));
    }
  }

  // Writes a number for each row, whose product is the determinant.
  void read_pivots(T* pivots) const;

  // For LU and LDL: the largest magnitude in row k of D.
  Real<T> pivot_size(int64_t k) const;

  // The rows of D L^H or L^H that belong to these rows of L. That may need `room` for a copy.
  View<T> mirrored(const View<T>& rows, T* room) const;

 private:
  bool has_blocks() const {
    return structure_ == Structure::kSymmetric || structure_ == Structure::kHermitian;
  }
  T mirror(T value) const { return is_self_adjoint(structure_) ? conjugate(value) : value; }
  void exchange(const View<T>& y, bool undo) const;
  void factor_indefinitely(int32_t* pivots) const;

  // `on_columns(step)` calls step(y) for each vector y(i). A block of two is inverted relative to
  // its large entries off the diagonal.
  template <class Columns>
  void divide_by_blocks(const Columns& on_columns) const {
    for (int64_t k = 0; has_blocks() && k < a_.rows; ++k) {
      if (k + 1 == a_.rows || magnitude(a_(k, k + 1)) == 0) {
        on_columns([k, inverse = reciprocal(a_(k, k))](const auto& y) { y(k) = y(k) * inverse; });
        continue;
      }
      const T above = reciprocal(a_(k, k + 1)), below = mirror(above);
      const T first = a_(k, k) * above, second = a_(k + 1, k + 1) * below;
      const T inverse = reciprocal(first * second - from_real<T>(1));
      on_columns([=](const auto& y) {
        const auto u = y(k) * above, v = y(k + 1) * below;
        y(k) = (u * second - v) * inverse, y(k + 1) = (v * first - u) * inverse;
      });
      ++k;
    }
  }

  View<T> a_;
  T* pivots_;
  Structure structure_;
};

}  // namespace jax_sla
