// The scaling of right-hand sides where all sizes are far from the ends of the dtype's range.
//
// `VectorScale` copes with any size, which costs as much as a small matrix's substitutions. Here
// one multiplication does. Both use powers of two, so they give the same digits.
#pragma once

#include "core/checks/residual_check.h"
#include "cpu/twin.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Whether a size lies within 2^21 of 1 in single precision, or 2^170 in double. A product of four
// such sizes, and its rounding error, are still normal numbers.
template <class X>
JAX_SLA_INLINE Mask<X> is_moderate(X size) {
  constexpr Float<X> kMost = by_precision<X>(0x1p21, 0x1p170);
  return (size >= 1 / kMost) & (size <= kMost);
}

template <class Matrix>
bool has_moderate_scales(const Matrix& matrix) {
  using X = typename Matrix::X;
  X least = splat<X>(1), most = least;
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const X by_row = matrix.rows().scale[i], by_column = matrix.columns().scale[i];
    least = smaller(least, smaller(by_row, by_column));
    most = larger(most, larger(by_row, by_column));
  }
  return !any_lane(!is_moderate(least)) && !any_lane(!is_moderate(most));
}

// For a matrix that `has_moderate_scales`.
template <class Matrix, class V>
class ModerateScale {
  using X = Real<V>;

 public:
  // v.b holds the caller's b. This scales it, and copies it to v.x.
  JAX_SLA_INLINE ModerateScale(const Matrix& matrix, bool transpose, const SolveVectors<V>& v)
      : n_(matrix.size()),
        by_row_(matrix.rows(transpose).scale),
        by_column_(matrix.columns(transpose).scale),
        x_(v.x),
        r_(v.r) {
    norm_of_b_ = square_root(Alone{}.sum(n_, [this, b = v.b](int64_t i) {
      const V given = b[i];
      x_[i] = b[i] = given * (by_row_[i] * kLift);
      return squared_modulus(given);
    }));
  }

  // Whether every b is moderate. Otherwise the scaled ones must not be used.
  JAX_SLA_INLINE bool holds() const { return !any_lane(!is_moderate(norm_of_b_)); }

  // Unscales v.x in place, which cannot overflow. Returns |b - A x| / |b| in the caller's scale.
  JAX_SLA_INLINE X unscale() const {
    const X squared_miss = Alone{}.sum(n_, [this](int64_t i) {
      x_[i] = x_[i] * (by_column_[i] * (1 / kLift));
      return squared_modulus(r_[i] * invert_power(by_row_[i] * kLift));
    });
    return square_root(squared_miss) / norm_of_b_;
  }

 private:
  // It keeps the scaled b above 1, so that small unknowns have half the range below it.
  static constexpr Float<V> kLift = by_precision<V>(0x1p48, 0x1p384);

  int64_t n_;
  const typename Matrix::X *by_row_, *by_column_;
  V *x_, *r_;
  X norm_of_b_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
