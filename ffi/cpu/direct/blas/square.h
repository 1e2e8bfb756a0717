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
  // P^T L^-T, or for LU itself, U^-1.
  void backward(const View<T>& y, bool transpose) const;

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

  View<T> a_;
  T* pivots_;
  Structure structure_;
};

}  // namespace jax_sla
