// A factor A = L D^-1 U on the plan's static pivots, and its triangular solves.
//
// L and U both have the diagonal D, whose place holds its reciprocal. U^T is stored like L, so a
// transposed solve swaps two pointers; under symmetry they are the same array.
#pragma once

#include <array>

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

// The panel's step of x <- D L^-1 x, for each of the vectors, which share the loads of L.
// `adjust(i, value)` may change x_i of the first one, just before its pivot.
template <class M, class V, size_t kCount, class Adjust>
JAX_SLA_INLINE void forward_step(const PanelShape& panel, const M* triangle,
                                 const std::array<V*, kCount> x, const Adjust& adjust) {
  const M* entry = triangle + panel.first_value;
  const int64_t width = panel.width, top = panel.first_column;
  for (int64_t j = top; j < top + width; ++j, ++entry) {
    V sum[kCount];
    for (size_t v = 0; v < kCount; ++v) sum[v] = x[v][j];
    for (int64_t k = top; k < j; ++k, ++entry) {
      for (size_t v = 0; v < kCount; ++v) sum[v] = minus_product(sum[v], x[v][k], *entry);
    }
    sum[0] = adjust(j, sum[0]);
    const M inverse = *entry;
    for (size_t v = 0; v < kCount; ++v) x[v][j] = sum[v] * inverse;
  }
  for (int64_t first = 0; first < width; first += kSolveStrip) {
    with_constant<kSolveStrip>(width - first, [&](auto strip) JAX_SLA_INLINED {
      V known[kCount][strip];
      for (size_t v = 0; v < kCount; ++v) {
        for (int k = 0; k < strip; ++k) known[v][k] = x[v][top + first + k];
      }
      const M* row = entry + first;
      for (int64_t i = 0; i < panel.height; ++i, row += width) {
        const int64_t at = panel.rows[i];
        V sum[kCount];
        for (size_t v = 0; v < kCount; ++v) sum[v] = x[v][at];
        for (int k = 0; k < strip; ++k) {
          const M l = kCount > 1 ? in_register(row[k]) : row[k];
          for (size_t v = 0; v < kCount; ++v) sum[v] = minus_product(sum[v], known[v][k], l);
        }
        for (size_t v = 0; v < kCount; ++v) x[v][at] = sum[v];
      }
    });
  }
}

// The panel's step of x <- U^-1 D x, given U^T.
template <class M, class V, size_t kCount>
JAX_SLA_INLINE void backward_step(const PanelShape& panel, const M* triangle,
                                  const std::array<V*, kCount> x) {
  const M* block = triangle + panel.first_value;
  const int64_t width = panel.width, top = panel.first_column;
  for (int64_t end = width; end > 0; end -= kSolveStrip) {
    with_constant<kSolveStrip>(end, [&](auto strip) {
      const int64_t first = end - strip;
      V sum[kCount][strip] = {};
      const auto subtract = [&](const M* row, int64_t at) {
        for (int k = 0; k < strip; ++k) {
          const M u = kCount > 1 ? in_register(row[first + k]) : row[first + k];
          for (size_t v = 0; v < kCount; ++v) sum[v][k] = minus_product(sum[v][k], x[v][at], u);
        }
      };
      const M* row = block + panel_row_offset(width + panel.height, width);
      for (int64_t i = panel.height - 1; i >= 0; --i) subtract(row -= width, panel.rows[i]);
      for (int64_t j = width - 1; j >= end; --j) subtract(row -= j + 1, top + j);
#pragma GCC unroll 4
      for (int j = strip - 1; j >= 0; --j) {
        row -= first + j + 1;
#pragma GCC unroll 2
        for (size_t v = 0; v < kCount; ++v) {
          V& own = x[v][top + first + j];
          const V known = own = own + sum[v][j] * row[first + j];
          for (int k = 0; k < j; ++k) sum[v][k] = minus_product(sum[v][k], known, row[first + k]);
        }
      }
    });
  }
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
          forward_step(panel, triangle, std::array{x}, kUnadjusted);
        });
      }
      finish_solve(stage->first_panel, stage[1].first_panel, std::array{x}, transpose);
    });
  }

  // The half of a stage's solve that follows the forward steps.
  template <class V, size_t kCount>
  [[gnu::noinline, gnu::flatten]] void finish_solve(int64_t first_panel, int64_t end_panel,
                                                    const std::array<V*, kCount> all,
                                                    bool transpose) const {
    const M* triangle = transpose ? parts_.lower : parts_.upper;
    for (V* v : all) conjugate_if(true, v);
    for (int64_t p = end_panel - 1; p >= first_panel; --p) {
      with_panel<V>({plan_, p},
                    [&](const PanelShape& panel) { backward_step(panel, triangle, all); });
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
