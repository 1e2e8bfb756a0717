// LU with partial pivoting in a band. Whichever rows are exchanged, it fits an array whose size is
// known beforehand.
//
// A pivot from the border would fill the band, so it is allowed only in the last columns, which the
// band spans anyway. That is also where a singular matrix needs the constraints in its border.
#pragma once

#include "core/direct/last_resort.h"
#include "core/thread_block/matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class BandLu {
  using X = Real<T>;

 public:
  static constexpr bool kIsLastResort = true;

  JAX_SLA_ANYWHERE BandLu(const ThreadBlockMatrix<T, Team>& matrix, ThreadBlockMemory& memory)
      : matrix_(matrix),
        team_(matrix.team()),
        n_(matrix.size()),
        inner_(n_ - matrix.plan().border),
        width_(matrix.plan().bandwidth),
        y_(memory.take<T>(n_)),
        inverse_(memory.take<T>(n_)),
        pivot_row_(memory.take<int32_t>(n_)),
        values_(memory.take<T>(matrix.plan().band_size())) {}

  // If the attempt `escapes_growth`, this factors the transpose, and so searches along rows.
  JAX_SLA_ANYWHERE bool factor(Attempt attempt) { return eliminate(attempt.escapes_growth, true); }

  // Tests a Hermitian matrix. Scaling its rows and columns does not change the answer.
  JAX_SLA_ANYWHERE bool is_positive_definite() { return eliminate(false, false); }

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

  // A run of indices in the band, followed by one in the border.
  struct Run {
    int64_t first, in_band, first_in_border, count;

    JAX_SLA_INLINE int64_t operator[](int64_t t) const {
      return t < in_band ? first + t : first_in_border + t - in_band;
    }
  };

  // The indices of the band from `first` to `last`, and then those of the border from `first` on.
  JAX_SLA_INLINE Run run(int64_t first, int64_t last) const {
    const int64_t in_band = larger<int64_t>(smaller(last + 1, inner_) - first, 0);
    const int64_t next = larger(first, inner_);
    return {first, in_band, next, in_band + n_ - next};
  }

  // The border's columns come first, then its rows, and then the band by columns.
  JAX_SLA_INLINE T& at(int64_t i, int64_t j) const {
    const int64_t border = n_ - inner_;
    if (j >= inner_) return values_[(j - inner_) * n_ + i];
    if (i >= inner_) return values_[border * n_ + j * border + i - inner_];
    const int64_t column = 3 * width_ + 1 < inner_ ? (3 * j + 2) * width_ : j * inner_;
    return values_[border * (n_ + inner_) + column + i];
  }

  // Returns false at a column of zeros or, without `exchanges`, at a pivot that is not positive.
  // The multipliers of L are left undivided.
  JAX_SLA_ANYWHERE bool eliminate(bool transpose, bool exchanges) {
    holds_transpose_ = transpose;
    const int32_t* position = matrix_.plan().band_position.data();
    set_to_zero(team_, matrix_.plan().band_size(), values_);
    team_.for_each(n_, [&](int64_t i) {
      matrix_.in_row(i, [&](int32_t k, int32_t j) {
        at(position[i], position[j]) = matrix_.entry(k, transpose);
      });
    });
    for (int64_t k = 0, reach = 0; k < n_; ++k) {
      const Run rows = run(k, k + width_);
      const int64_t choices = !exchanges                     ? 1
                              : k + 2 * width_ + 1 >= inner_ ? rows.count
                                                             : rows.in_band;
      const Candidate best = team_.sum(choices, [&](int64_t t) {
        const T entry = at(rows[t], k);
        return Candidate{exchanges ? magnitude(entry) : real_part(entry),
                         static_cast<int32_t>(rows[t])};
      });
      if (!(best.size > 0)) return false;
      reach = larger(reach, best.row + width_);
      const Run columns = run(k, reach);
      team_.for_each(columns.count, [&](int64_t t) {
        const T top = at(k, columns[t]), chosen = at(best.row, columns[t]);
        at(best.row, columns[t]) = top, at(k, columns[t]) = chosen;
        if (t == 0) inverse_[k] = reciprocal(chosen), pivot_row_[k] = best.row;
      });
      const auto below = static_cast<uint32_t>(rows.count - 1);
      team_.for_each(below * (columns.count - 1), [&](int64_t task) {
        const int64_t i = rows[1 + static_cast<uint32_t>(task) % below];
        const int64_t j = columns[1 + static_cast<uint32_t>(task) / below];
        at(i, j) = minus_product(at(i, j), at(i, k) * inverse_[k], at(k, j));
      });
    }
    return true;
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
      const Run rows = run(k + 1, k + width_);
      team_.for_each(rows.count, [&](int64_t t) {
        y_[rows[t]] = minus_product(y_[rows[t]], at(rows[t], k) * inverse_[k], y_[k]);
      });
    }
    for (int64_t k = n_ - 1; k > 0; --k) {
      team_.for_each(k < inner_ ? smaller(2 * width_, k) : k, [&](int64_t t) {
        y_[k - 1 - t] = minus_product(y_[k - 1 - t], at(k - 1 - t, k), y_[k] * inverse_[k]);
      });
    }
    divide_by_pivots();
  }

  JAX_SLA_ANYWHERE void solve_transposed() const {
    for (int64_t k = 0; k < n_; ++k) {
      const Run columns = run(k + 1, k + 2 * width_);
      team_.for_each(columns.count, [&](int64_t t) {
        y_[columns[t]] = minus_product(y_[columns[t]], at(k, columns[t]), y_[k] * inverse_[k]);
      });
    }
    divide_by_pivots();
    for (int64_t k = n_ - 1; k >= 0; --k) {
      const Run rows = run(k + 1, k + width_);
      const T sum = team_.sum(
          rows.count, [&](int64_t t) { return at(rows[t], k) * inverse_[k] * y_[rows[t]]; });
      team_.single([&] { y_[k] = y_[k] - sum, exchange(k); });
    }
  }

  ThreadBlockMatrix<T, Team> matrix_;
  Team team_;
  int64_t n_, inner_, width_;
  T *y_, *inverse_;
  int32_t* pivot_row_;
  T* values_;
  bool holds_transpose_ = false;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
