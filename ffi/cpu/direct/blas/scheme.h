// The scheme of a `CheckedFactor` for one large sparse matrix, on a `BlockedFactor`.
#pragma once

#include "cpu/direct/blas/factor.h"
#include "cpu/direct/sparse_scheme.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
class BlockedScheme : public SparseScheme<T> {
  using SparseScheme<T>::plan_, SparseScheme<T>::structure_;

 public:
  static constexpr bool kIsLastResort = false;

  BlockedScheme(const Plan& plan, Structure structure, Arena& arena, const Threads& threads,
                int workers)
      : SparseScheme<T>(plan, structure, arena), tree_(plan, threads, workers) {}

  const BlockedScheme& factor() const { return *this; }

  // The probe and x are solved for together, in one pass over the factor.
  PivotExtremes<Real<T>> factorise(const Probe<T> probe, T* x) {
    this->storage();  // allocates the factor on first use
    const auto [least, smallest] = blocked().factorise(this->matrix().diagonal());
    const int64_t n = plan_.size();
    Arena arena;
    const View<T> both =
        x ? View<T>{arena.take<T>(2 * n), n, 2, 2, 1} : View<T>{probe.z, n, 1, 1, 1};
    for (int64_t i = 0; x && i < n; ++i) both(i, 0) = T{}, both(i, 1) = x[i];
    const Real<T>* weight = this->matrix().rows().weight;
    blocked().solve(both, false, [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) both(i, 0) = probe.push_further(i, both(i, 0), weight);
    });
    for (int64_t i = 0; x && i < n; ++i) probe.z[i] = both(i, 0), x[i] = both(i, 1);
    return {static_cast<Real<T>>(least), static_cast<Real<T>>(smallest)};
  }

  // V is T, or holds several right-hand sides.
  template <class V>
  void solve(V* x, bool transpose) const {
    const int64_t n = plan_.size();
    regroup<true>(x, n);
    blocked().solve({reinterpret_cast<T*>(x), n, kLanes<V>, kLanes<V>, 1}, transpose);
    regroup<false>(x, n);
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
    blocked().finish_solve({y, plan_.size(), 1, 1, 1}, transpose);
  }

  void find_gradient(T* slots, Arena&) const { blocked().find_gradient(slots); }

 private:
  BlockedFactor<T> blocked() const { return {plan_, structure_, tree_, this->factor_}; }

  // A complex pack has its real parts together, and BLAS wants each beside its imaginary part.
  template <bool kToPairs, class V>
  static void regroup(V* x, int64_t n) {
    if constexpr (kIsComplex<V> && kLanes<V> > 1) {
      for (int64_t i = 0; i < n; ++i) {
        Float<V> from[2 * kLanes<V>], to[2 * kLanes<V>];
        std::memcpy(from, x + i, sizeof from);
        for (int k = 0; k < 2 * kLanes<V>; ++k) {
          const int in_pack = k % 2 * kLanes<V> + k / 2;
          to[kToPairs ? k : in_pack] = from[kToPairs ? in_pack : k];
        }
        std::memcpy(x + i, to, sizeof to);
      }
    }
  }

  PanelTree tree_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
