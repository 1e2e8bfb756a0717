// The right-looking step of a small panel, which subtracts its products from all later panels at
// once. The plan lists their places, so no time goes into finding them.
#pragma once

#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Entry (i, j) of the update, for j <= i, is the sum over k of l_ik u_kj / d_k.
template <class P, int kWidth>
class ScatteredUpdate {
 public:
  // `own` is the panel in the triangle that is updated, and `other` the panel in the other one.
  JAX_SLA_INLINE ScatteredUpdate(P* own, const P* other, bool conjugates)
      : panel_(own), left_(own + kTriangle), right_(other + kTriangle), conjugates_(conjugates) {
    for (int k = 0; k < kWidth; ++k) inverse_[k] = own[k * (k + 3) / 2];
  }

  // `targets` has the entries' places row by row, counted from the panel's first value.
  JAX_SLA_INLINE void subtract(int64_t height, const int32_t* targets) const {
    // Rows that go together share the loads of U. Those left over are the first, which are short.
    constexpr int kRows = kIsComplex<P> ? 1 : kWidth <= 2 ? 4 : 2;
    int64_t i = 0;
    for (; i < height % kRows; ++i) targets = subtract_rows<1>(i, targets);
    for (; i < height; i += kRows) targets = subtract_rows<kRows>(i, targets);
  }

 private:
  static constexpr int kTriangle = kWidth * (kWidth + 1) / 2;

  // Returns the targets of the rows that follow.
  template <int kRows>
  JAX_SLA_INLINE const int32_t* subtract_rows(int64_t i, const int32_t* targets) const {
    P left[kRows][kWidth];
    for (int r = 0; r < kRows; ++r) {
      for (int k = 0; k < kWidth; ++k) left[r][k] = left_[(i + r) * kWidth + k] * inverse_[k];
    }
    const auto subtract_column = [&](int64_t j, int first_row) JAX_SLA_INLINED {
      P right[kWidth];
      for (int k = 0; k < kWidth; ++k) {
        const P entry = right_[j * kWidth + k];
        right[k] = in_register(conjugates_ ? conjugate(entry) : entry);
      }
#pragma GCC unroll 4
      for (int r = first_row; r < kRows; ++r) {
        P& target = panel_[targets[r * i + r * (r + 1) / 2 + j]];
        P sum = target;
        for (int k = 0; k < kWidth; ++k) sum = minus_product(sum, left[r][k], right[k]);
        target = sum;
      }
    };
    for (int64_t j = 0; j <= i; ++j) subtract_column(j, 0);
#pragma GCC unroll 4
    for (int r = 1; r < kRows; ++r) subtract_column(i + r, r);
    return targets + kRows * i + kRows * (kRows + 1) / 2;
  }

  P* panel_;
  const P *left_, *right_;
  bool conjugates_;
  P inverse_[kWidth];
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
