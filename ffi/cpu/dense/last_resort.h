// The dense factor of last resort, for one matrix that has been scaled by its matching.
#pragma once

#include "core/dense/householder.h"
#include "core/direct/last_resort.h"
#include "cpu/dense/dense_factor.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class DenseLastResort {
 public:
  using Matrix = DenseMatrix<T>;
  static constexpr bool kIsLastResort = true;

  explicit DenseLastResort(const Matrix& matrix)
      : matrix_(matrix), n_(matrix.size()), lu_(n_, false, arena_), tau_(arena_.take<T>(n_)) {}

  // LU comes first, as it keeps small entries apart from large ones. An attempt that
  // `escapes_growth` factors A^T = Q R instead.
  bool factor(const Attempt& attempt) {
    copy_numbers(matrix_.entries(), lu_.entries(), kAsItIs);
    holds_qr_ = attempt.escapes_growth;
    std::vector<T> scratch(holds_qr_ ? lapack_scratch_size(n_) : 0);
    holds_qr_ ? factor_qr(columns(), tau_, std::span(scratch)) : void(lu_.factorise());
    return first_zero_pivot(columns()) == 0;
  }

  // Many threads may be solving at once, so this does not call LAPACK.
  void solve(T* x, bool transpose) const {
    if (!holds_qr_) return lu_.solve(x, transpose);
    const View<T> qr = columns(), column{x, n_, 1, 1, 0};
    if (transpose) {
      reflect(qr, tau_, 0, n_, true, column);
      return solve_lower(qr.reversed(), Diagonal::kStored, column.upside_down());
    }
    solve_lower(qr.transposed(), Diagonal::kStored, column);
    conjugate_if(true, column);
    reflect(qr, tau_, 0, n_, false, column);
    conjugate_if(true, column);
  }

 private:
  View<T> columns() const { return lu_.entries().transposed(); }

  const Matrix& matrix_;
  int64_t n_;
  Arena arena_;
  DenseFactor<T> lu_;
  T* tau_;
  bool holds_qr_ = false;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
