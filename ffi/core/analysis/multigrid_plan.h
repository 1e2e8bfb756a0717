// The structure of a multigrid hierarchy, which `_preconditioners/hierarchy.py` works out.
// Its steps follow the tables of a symmetric `RowPlan`, in the same array.
#pragma once

#include "core/analysis/row_plan.h"

namespace jax_sla {

// From the matrix A of one level to that of the next, P^T A P, where P = (I - w D^-1 A) T.
struct Coarsening {
  using Rows = CompressedRows<TableView>;

  Rows tentative;
  TableView<float> tentative_values;
  // For each entry of A, the row of T that it multiplies when P is smoothed. That is the row of its
  // column, unless the entry is too weak to widen P. The table is empty if no entry is weak.
  TableView<int32_t> spreads_to;
  Rows prolongation, restriction, product, coarse;  // P, P^T, A P and P^T A P
  TableView<int32_t> restriction_source, coarse_mirror;
  std::span<const int32_t> next;  // empty after the last

  explicit Coarsening(std::span<const int32_t> words) {
    next = view_tables(0x534c4d01, words, *this);
  }

  template <class Visit>
  void for_each_table(const Visit& visit) {
    for (Rows* rows : {&tentative, &prolongation, &restriction, &product, &coarse}) {
      visit(rows->start), visit(rows->column);
    }
    visit(tentative_values), visit(spreads_to), visit(restriction_source);
    visit(coarse.diagonal), visit(coarse_mirror);
  }

  // The smoother's weights, then the values of P, P^T and the coarse matrix.
  int64_t state_size() const {
    return prolongation.size() + 2 * std::ssize(prolongation.column) + std::ssize(coarse.column);
  }
};

// The coarsest matrix is inverted whole. If coarsening has stalled, its diagonal is enough.
constexpr int64_t coarsest_block(int64_t n) { return n > 0 && n <= 64 ? n : 1; }
constexpr int64_t coarsest_state_size(int64_t n) { return n * coarsest_block(n); }

inline int64_t multigrid_state_size(int64_t n, std::span<const int32_t> steps) {
  if (steps.empty()) return coarsest_state_size(n);
  const Coarsening step(steps);
  return step.state_size() + multigrid_state_size(step.coarse.size(), step.next);
}

}  // namespace jax_sla
