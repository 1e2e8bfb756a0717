// LU with partial pivoting in a band. Whichever rows are exchanged, L stays within the bandwidth
// and U within twice that, so it fits an array whose size is known beforehand.
#pragma once

#include "core/block/matrix.h"
#include "core/direct/last_resort.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// A band that covers most of the matrix is stored as the whole of it.
constexpr int64_t band_size(const BlockPlan& plan) {
  return plan.size() * std::min(3 * plan.bandwidth + 1, plan.size());
}

template <class T, class Team>
class BandLu {
  using X = Real<T>;

 public:
  static constexpr bool kIsLastResort = true;

  JAX_SLA_ANYWHERE BandLu(const BlockMatrix<T, Team>& matrix, BlockMemory& memory)
      : matrix_(matrix),
        team_(matrix.team()),
        n_(matrix.size()),
        width_(matrix.plan().bandwidth),
        stride_(3 * width_ + 1 < n_ ? 3 * width_ : n_),
        y_(memory.take<T>(n_)),
        inverse_(memory.take<T>(n_)),
        pivot_row_(memory.take<int32_t>(n_)),
        band_(memory.take<T>(band_size(matrix.plan()))) {}

  // Factoring the transpose, which searches along rows, is what `escapes_growth`. Returns false at
  // a column of zeros. The multipliers of L are left undivided.
  JAX_SLA_ANYWHERE bool factor(Attempt attempt) {
    holds_transpose_ = attempt.escapes_growth;
    const int32_t* position = matrix_.plan().band_position.data();
    set_to_zero(team_, band_size(matrix_.plan()), band_);
    team_.for_each(n_, [&](int64_t i) {
      matrix_.in_row(i, [&](int32_t k, int32_t j) {
        at(position[i], position[j]) = matrix_.entry(k, holds_transpose_);
      });
    });
    for (int64_t k = 0, reach = 0; k < n_; ++k) {
      const int64_t below = after(k, width_);
      const Candidate best = team_.sum(below + 1, [&](int64_t i) {
        return Candidate{magnitude(at(k + i, k)), static_cast<int32_t>(k + i)};
      });
      if (!(best.size > 0)) return false;
      reach = larger(reach, best.row + after(best.row, width_));
      team_.for_each(reach - k + 1, [&](int64_t j) {
        const T top = at(k, k + j), chosen = at(best.row, k + j);
        at(best.row, k + j) = top, at(k, k + j) = chosen;
        if (j == 0) inverse_[k] = reciprocal(chosen), pivot_row_[k] = best.row;
      });
      team_.for_each(below * (reach - k), [&, rows = static_cast<uint32_t>(below)](int64_t task) {
        const int64_t i = k + 1 + static_cast<uint32_t>(task) % rows;
        const int64_t j = k + 1 + static_cast<uint32_t>(task) / rows;
        at(i, j) = minus_product(at(i, j), at(i, k) * inverse_[k], at(k, j));
      });
    }
    return true;
  }

  // x <- A^-1 x, or A^-T x.
  JAX_SLA_ANYWHERE void solve(Strided<T> x, bool transpose) const {
    const int32_t* position = matrix_.plan().band_position.data();
    team_.for_each(n_, [&](int64_t i) { y_[position[i]] = x[i]; });
    transpose == holds_transpose_ ? solve_as_factored() : solve_transposed();
    team_.for_each(n_, [&](int64_t i) { x[i] = y_[position[i]]; });
  }

 private:
  struct Candidate {
    X size;
    int32_t row;

    // Ties go to the first row, in whatever order they meet.
    JAX_SLA_INLINE Candidate operator+(Candidate other) const {
      return other.size > size || (other.size == size && other.row < row) ? other : *this;
    }
  };

  JAX_SLA_INLINE T& at(int64_t i, int64_t j) const {
    return band_[j * stride_ + i + (stride_ < n_ ? 2 * width_ : 0)];
  }
  // How many of the `count` indices after k lie inside the matrix.
  JAX_SLA_INLINE int64_t after(int64_t k, int64_t count) const {
    return smaller(count, n_ - 1 - k);
  }

  JAX_SLA_INLINE void exchange(int64_t k) const {
    const T top = y_[k];
    y_[k] = y_[pivot_row_[k]], y_[pivot_row_[k]] = top;
  }
  JAX_SLA_INLINE void divide_by_pivots() const {
    team_.for_each(n_, [&](int64_t k) { y_[k] = y_[k] * inverse_[k]; });
  }

  JAX_SLA_ANYWHERE void solve_as_factored() const {
    for (int64_t k = 0; k < n_; ++k) {
      if (pivot_row_[k] != k) team_.single([&] { exchange(k); });
      team_.for_each(after(k, width_), [&](int64_t i) {
        y_[k + 1 + i] = minus_product(y_[k + 1 + i], at(k + 1 + i, k) * inverse_[k], y_[k]);
      });
    }
    for (int64_t k = n_ - 1; k > 0; --k) {
      team_.for_each(smaller(2 * width_, k), [&](int64_t i) {
        y_[k - 1 - i] = minus_product(y_[k - 1 - i], at(k - 1 - i, k), y_[k] * inverse_[k]);
      });
    }
    divide_by_pivots();
  }

  JAX_SLA_ANYWHERE void solve_transposed() const {
    for (int64_t k = 0; k < n_; ++k) {
      team_.for_each(after(k, 2 * width_), [&](int64_t j) {
        y_[k + 1 + j] = minus_product(y_[k + 1 + j], at(k, k + 1 + j), y_[k] * inverse_[k]);
      });
    }
    divide_by_pivots();
    for (int64_t k = n_ - 1; k >= 0; --k) {
      const T sum = team_.sum(after(k, width_), [&](int64_t i) {
        return at(k + 1 + i, k) * inverse_[k] * y_[k + 1 + i];
      });
      team_.single([&] { y_[k] = y_[k] - sum, exchange(k); });
    }
  }

  BlockMatrix<T, Team> matrix_;
  Team team_;
  int64_t n_, width_, stride_;
  T *y_, *inverse_;
  int32_t* pivot_row_;
  T* band_;
  bool holds_transpose_ = false;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
