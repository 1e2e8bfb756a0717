// The scheme of a `CheckedFactor` for sparse matrices: the plan's panels and static pivots.
#pragma once

#include "core/direct/left_looking_ldu.h"
#include "core/direct/selected_inverse.h"
#include "core/direct/supernodal_panels.h"
#include "cpu/direct/lanes/group_matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class M>
class SupernodalScheme : public SparseScheme<M, GroupMatrix<M>> {
  using Base = SparseScheme<M, GroupMatrix<M>>;
  using Base::plan_, Base::structure_, Base::matrix_, Base::factor_, Base::storage;

 public:
  SupernodalScheme(const Plan& plan, Structure structure, Arena& arena)
      : Base(plan, structure, arena), row_offset_(arena.take<int32_t>(plan.size())) {}

  SupernodalFactor<M> factor() const { return {plan_, structure_, factor_}; }

  PivotExtremes<Real<M>> factorise(const Probe<M> probe, M* x) {
    probe.set_sizes(matrix_);
    return factor_and_probe(plan_, structure_, matrix_.slots(), storage(), row_offset_, probe.p,
                            probe.z, x);
  }

  Findings<M> recall_matrix(const void* values, const int64_t* rows, const LaneArrays<M>& stored,
                            Mask<M> sound) {
    return matrix_.recall(values, rows, stored.from(this->size_ + StoredFactors::kEstimates),
                          sound);
  }

  // As `recall` and then a solve. The forward steps run while their triangle comes from memory.
  [[gnu::noinline]] void recall_and_solve(const LaneArrays<M> stored, M* x, bool transpose) {
    constexpr int64_t kPiece = 16;
    M* const numbers = storage();
    const int64_t first =
        transpose && structure_ == Structure::kGeneral ? plan_.triangle_size() : 0;
    const int64_t end = first + plan_.triangle_size() / kPiece * kPiece;
    read_packs(stored, first, numbers);
    read_packs(stored.from(end), this->size_ - end, numbers + end);
    int64_t next = first;
    factor().solve(x, transpose, [&](int64_t count) JAX_SLA_INLINED {
      for (; next < smaller(first + count, end); next += kPiece) {
        stored.from(next).read(kPiece, [to = numbers + next](int64_t k, M pack) { to[k] = pack; });
      }
    });
  }

  template <class Visit>
  void for_each_pivot(Visit& visit) const {
    for (int64_t p = 0; p < plan_.panel_count(); ++p) {
      const PanelShape panel(plan_, p);
      for (int64_t j = 0; j < panel.width; ++j)
        visit(reciprocal(factor_[panel.first_value + j * (j + 3) / 2]));
    }
  }

  // As in `growth.h`.
  Real<M> growth() const {
    Largest<Real<M>> found;
    const bool is_general = structure_ == Structure::kGeneral;
    for (int64_t p = 0; p < plan_.panel_count(); ++p) {
      const PanelShape panel(plan_, p);
      const M* lower = factor_ + panel.first_value;
      for (int64_t j = 0; j < panel.width; ++j) {
        const Real<M> column = largest_below(panel, lower, j);
        const Real<M> row =
            is_general ? largest_below(panel, lower + plan_.triangle_size(), j) : column;
        found.add(column * row * magnitude(lower[j * (j + 3) / 2]));
      }
    }
    return found.value;
  }

  void solve_unit_triangle(M* y, bool transpose) const {
    factor().finish_solve(0, plan_.panel_count(), std::array{y}, transpose);
  }

  // Writes the gradient of log det, in the slots of the scaled matrix.
  void find_gradient(M* slots, Arena& arena) const {
    const SupernodalPanels<M> panels(plan_, structure_, factor_,
                                     arena.take<M>(2 * kMaxPanelWidth * kMaxPanelWidth));
    SelectedInverse inverse(plan_, structure_, panels, arena.take<M>(this->size_), 1);
    for (int64_t p = plan_.panel_count() - 1; p >= 0; --p) {
      inverse.invert(0, p, [](int64_t count, const auto& task) {
        for (int64_t k = 0; k < count; ++k) task(0, k);
      });
    }
    inverse.read_gradient(slots);
  }

 private:
  static Real<M> largest_below(const PanelShape& panel, const M* values, int64_t column) {
    Largest<Real<M>> largest;
    for (int64_t i = column + 1; i < panel.width + panel.height; ++i)
      largest.add(magnitude(values[panel_row_offset(i, panel.width) + column]));
    return largest.value;
  }

  int32_t* row_offset_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
