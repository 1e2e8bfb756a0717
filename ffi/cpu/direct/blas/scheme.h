// The scheme of a `CheckedFactor` for the determinant of one large sparse matrix.
#pragma once

#include "cpu/direct/blas/factor.h"
#include "cpu/direct/single/sweeps.h"
#include "cpu/direct/sparse_scheme.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class BlockedScheme : public SparseScheme<T> {
  using SparseScheme<T>::plan_, SparseScheme<T>::structure_;

 public:
  BlockedScheme(const Plan& plan, Structure structure, Arena& arena, const Threads& threads,
                int workers)
      : SparseScheme<T>(plan, structure, arena), threads_(threads), tree_(plan, threads, workers) {}

  Sweeps<T, T> factor() const {
    return {plan_, structure_, this->factor_, threads_, tree_.workers()};
  }

  PivotExtremes<Real<T>> factorise(const Probe<T> probe, T* /*x*/) {
    this->storage();  // allocates the factor on first use
    const auto [least, smallest] = blocked().factorise(this->matrix().slots());
    probe.set_sizes(this->matrix());
    factor().solve(probe.z, false, probe.p);
    return {static_cast<Real<T>>(least), static_cast<Real<T>>(smallest)};
  }

  template <class Visit>
  void for_each_pivot(Visit& visit) const {
    for (int64_t p = 0; p < plan_.panel_count(); ++p) {
      const BlockedPanel<T> panel = blocked().panel(p);
      T pivots[kMaxBlockedWidth];
      Square<T>(panel, structure_).read_pivots(pivots);
      for (int64_t j = 0; j < panel.width; ++j) visit(pivots[j]);
    }
  }

  // As in `growth.h`. A square has pivoting, so only the rows below it count. Those of L have been
  // divided by the pivots.
  Real<T> growth() const {
    Largest<Real<T>> found;
    const bool is_general = structure_ == Structure::kGeneral;
    for (int64_t p = 0; p < plan_.panel_count(); ++p) {
      const BlockedPanel<T> panel = blocked().panel(p);
      Largest<Real<T>> largest[2][kMaxBlockedWidth];
      for (int side = 0; side <= is_general; ++side) {
        const View<T> rows = panel.below(side, 0, panel.height);
        for (int64_t i = 0; i < rows.rows; ++i) {
          for (int64_t j = 0; j < panel.width; ++j) largest[side][j].add(magnitude(rows(i, j)));
        }
      }
      for (int64_t j = 0; j < panel.width; ++j) {
        const Real<T> pivot = Square<T>(panel, structure_).pivot_size(j);
        const Real<T> column = largest[0][j].value;
        found.add(column * (is_general ? largest[1][j].value : column * pivot));
      }
    }
    return found.value;
  }

  // The backward sweep divides by the pivots, except with LU's L^T. Multiplying first undoes that.
  void solve_unit_triangle(T* y, bool transpose) const {
    for (int64_t p = 0; !transpose && p < plan_.panel_count(); ++p) {
      const BlockedPanel<T> panel = blocked().panel(p);
      T* own = y + panel.first_column;
      for (int64_t j = 0; j < panel.width; ++j)
        own[j] = own[j] * Square<T>(panel, structure_).pivot_size(j);
    }
    BlockedSteps<T, T>(plan_, structure_, this->factor_, transpose)
        .backward(0, plan_.panel_count(), y);
  }

  void find_gradient(T* slots, Arena&) const { blocked().find_gradient(slots); }

 private:
  BlockedFactor<T> blocked() const { return {plan_, structure_, tree_, this->factor_}; }

  const Threads& threads_;
  PanelTree tree_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
