// A factor A = L D^-1 U on the plan's static pivots, and its triangular solves.
//
// L and U both have the diagonal D, whose place holds its reciprocal. U^T is stored like L, so a
// transposed solve swaps two pointers; under symmetry they are the same array.
#pragma once

#include "core/checks/scaling.h"
#include "core/direct/block_substitution.h"
#include "core/tiles.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Columns of a panel that the solves hold in registers at a time.
inline constexpr int kSolveStrip = 4;

// Calls visit(panel). Most panels are single columns, and a constant width removes their inner
// loops. Complex arithmetic is too slow to gain from that.
template <class P, class Visit>
JAX_SLA_INLINE void with_panel(PanelShape panel, const Visit& visit) {
  if constexpr (!kIsComplex<P>) {
    if (panel.width == 1) return panel.width = 1, visit(panel);
  }
  visit(panel);
}

// The panel's step of x <- D L^-1 x. `adjust(i, value)` may change x_i just before its pivot.
template <class M, class V, class Adjust>
JAX_SLA_INLINE void forward_step(const PanelShape& panel, const M* triangle, V* x,
                                 const Adjust& adjust) {
  const M* entry = triangle + panel.first_value;
  const int64_t width = panel.width;
  V* own = x + panel.first_column;
  for (int64_t j = 0; j < width; ++j) {
    V sum = own[j];
    for (int64_t k = 0; k < j; ++k) sum = minus_product(sum, own[k], *entry++);
    own[j] = adjust(panel.first_column + j, sum) * *entry++;
  }
  for (int64_t first = 0; first < width; first += kSolveStrip) {
    with_constant<kSolveStrip>(width - first, [&](auto strip) {
      V known[strip];
      for (int k = 0; k < strip; ++k) known[k] = own[first + k];
      const M* row = entry + first;
      for (int64_t i = 0; i < panel.height; ++i, row += width) {
        V sum = x[panel.rows[i]];
        for (int k = 0; k < strip; ++k) sum = minus_product(sum, known[k], row[k]);
        x[panel.rows[i]] = sum;
      }
    });
  }
}

// The panel's step of x <- U^-1 D x, given U^T.
template <class M, class V>
JAX_SLA_INLINE void backward_step(const PanelShape& panel, const M* triangle, V* x) {
  const M* block = triangle + panel.first_value;
  const int64_t width = panel.width;
  V* own = x + panel.first_column;
  for (int64_t end = width; end > 0; end -= kSolveStrip) {
    with_constant<kSolveStrip>(end, [&](auto strip) {
      const int64_t first = end - strip;
      V sum[strip] = {};
      const auto subtract = [&](const M* row, V known) {
        for (int k = 0; k < strip; ++k) sum[k] = minus_product(sum[k], known, row[first + k]);
      };
      const M* row = block + panel_row_offset(width + panel.height, width);
      for (int64_t i = panel.height - 1; i >= 0; --i) subtract(row -= width, x[panel.rows[i]]);
      for (int64_t j = width - 1; j >= end; --j) subtract(row -= j + 1, own[j]);
      for (int j = strip - 1; j >= 0; --j) {
        row -= first + j + 1;
        const V known = own[first + j] = own[first + j] + sum[j] * row[first + j];
        for (int k = 0; k < j; ++k) sum[k] = minus_product(sum[k], known, row[first + k]);
      }
    });
  }
}

// The same two steps for a single column, whose short loop serves a second vector y too.

template <class P, class Adjust>
JAX_SLA_INLINE void forward_column(const PanelShape& panel, const P* triangle, P* x,
                                   const Adjust& adjust, P* y) {
  const P* l = triangle + panel.first_value;
  const int64_t j = panel.first_column;
  const P of_x = x[j] = adjust(j, x[j]) * l[0], of_y = y[j] = y[j] * l[0];
  for (int64_t i = 0; i < panel.height; ++i) {
    const int64_t row = panel.rows[i];
    const P entry = l[i + 1];
    x[row] = minus_product(x[row], of_x, entry), y[row] = minus_product(y[row], of_y, entry);
  }
}

template <class M, class V>
JAX_SLA_INLINE void backward_column(const PanelShape& panel, const M* triangle, V* x, V* y) {
  const M* u = triangle + panel.first_value;
  V of_x{}, of_y{};
  for (int64_t i = panel.height; i > 0; --i) {
    const int64_t row = panel.rows[i - 1];
    of_x = minus_product(of_x, x[row], u[i]), of_y = minus_product(of_y, y[row], u[i]);
  }
  const int64_t j = panel.first_column;
  x[j] = x[j] + of_x * u[0], y[j] = y[j] + of_y * u[0];
}

template <class M>
class SupernodalFactor {
 public:
  static constexpr bool kIsLastResort = false;

  SupernodalFactor(const Plan& plan, Structure structure, const M* values)
      : plan_(plan),
        parts_(plan, structure, values),
        conjugated_(kIsComplex<M> && is_self_adjoint(structure)) {}

  // x <- A^-1 x, or A^-T x. V is M, or holds several right-hand sides for one matrix.
  template <class V>
  void solve(V* x, bool transpose) const {
    solve(x, transpose, [](int64_t) {});
  }

  // The same, while the triangle of the forward steps is still arriving. `need(count)` is called
  // before its first `count` numbers are read.
  template <class V, class Need>
  JAX_SLA_INLINE void solve(V* x, bool transpose, const Need& need) const {
    conjugate_if(transpose, x);
    const M* triangle = transpose ? parts_.upper : parts_.lower;
    solve_in_stages(plan_, parts_.outer, {x}, transpose, [&](const BlockStage* stage) {
      for (int64_t p = stage->first_panel, end = stage[1].first_panel; p < end; ++p) {
        need(plan_.panels[p + 1].first_value);
        with_panel<V>({plan_, p}, [&](const PanelShape& panel) JAX_SLA_INLINED {
          forward_step(panel, triangle, x, kUnadjusted);
        });
      }
      finish_solve(stage->first_panel, stage[1].first_panel, x, transpose);
    });
  }

  // The half of a stage's solve that follows the forward steps. A second vector, if given, shares
  // the pass over the factor.
  template <class V>
  [[gnu::noinline, gnu::flatten]] void finish_solve(int64_t first_panel, int64_t end_panel, V* x,
                                                    bool transpose, V* second = nullptr) const {
    V* const vectors[] = {x, second};
    const std::span<V* const> all(vectors, second ? 2 : 1);
    const M* triangle = transpose ? parts_.lower : parts_.upper;
    for (V* v : all) conjugate_if(true, v);
    for (int64_t p = end_panel - 1; p >= first_panel; --p) {
      with_panel<V>({plan_, p}, [&](const PanelShape& panel) {
        if (second && panel.width == 1) return backward_column(panel, triangle, x, second);
        for (V* v : all) backward_step(panel, triangle, v);
      });
    }
    for (V* v : all) conjugate_if(!transpose, v);
  }

 private:
  // When U^T is the conjugate of the stored L, the vector is conjugated before and after instead.
  // There is only one stage then.
  template <class V>
  void conjugate_if(bool needed, V* x) const {
    if (!conjugated_ || !needed) return;
    for (int64_t i = 0, n = plan_.size(); i < n; ++i) x[i] = conjugate(x[i]);
  }

  const Plan& plan_;
  FactorParts<const M> parts_;
  bool conjugated_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
