// A `SupernodalFactor` as the `Panels` of a `SelectedInverse`.
#pragma once

#include "core/dense/product.h"
#include "core/direct/structure.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class P>
class SupernodalPanels {
 public:
  // `room` holds two of the largest squares.
  SupernodalPanels(const Plan& plan, Structure structure, const P* factor, P* room)
      : plan_(plan),
        sides_{factor, FactorParts(plan, structure, factor).upper},
        conjugates_(is_self_adjoint(structure)),
        room_(room) {}

  static int64_t row_offset(int64_t row, int64_t width) { return panel_row_offset(row, width); }
  static void subtract(const View<P>& c, const View<P>& a, const View<P>& b) {
    subtract_product(c, a, b);
  }

  // Rows of C S^-1, which is L21 L11^-1, or the same for U^T.
  void reduce_rows(int64_t index, int side, int64_t first, const View<P>& rows) const {
    const PanelShape panel(plan_, index);
    const P* triangle = sides_[side] + panel.first_value;
    std::copy_n(triangle + row_offset(panel.width + first, panel.width), rows.rows * panel.width,
                rows.data);
    for (int64_t i = 0; i < rows.rows; ++i) divide_row(triangle, panel.width, &rows(i, 0));
  }

  // S^-1 = U11^-1 D L11^-1
  void invert_square(int64_t index, const View<P>& inverse) const {
    const PanelShape panel(plan_, index);
    const int64_t w = panel.width;
    const P *lower = sides_[0] + panel.first_value, *upper = sides_[1] + panel.first_value;
    if (w == 1) return void(*inverse.data = *lower);
    P *of_lower = room_, *of_upper = room_ + w * w;
    std::fill_n(room_, 2 * w * w, P{});
    for (int64_t k = 0; k < w; ++k) {
      of_lower[k * w + k] = P{} - reciprocal(lower[row_offset(k, w) + k]);
      of_upper[k * w + k] = from_real<P>(splat<Real<P>>(1));
      divide_row(lower, k + 1, of_lower + k * w);
      divide_row(upper, k + 1, of_upper + k * w);
    }
    const View<P> left{of_upper, w, w, 1, w};
    conjugate_if(conjugates_, left);
    std::fill_n(inverse.data, w * w, P{});
    subtract(inverse, left, {of_lower, w, w, w, 1});
  }

 private:
  // row <- row T^-1, for the first `order` rows of a triangle whose diagonal is stored inverted.
  static void divide_row(const P* triangle, int64_t order, P* row) {
    for (int64_t k = order - 1; k >= 0; --k) {
      const P* entries = triangle + k * (k + 1) / 2;
      const P known = row[k] = row[k] * entries[k];
      for (int64_t j = 0; j < k; ++j) row[j] = minus_product(row[j], known, entries[j]);
    }
  }

  const Plan& plan_;
  const P* sides_[2];
  bool conjugates_;
  P* room_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
