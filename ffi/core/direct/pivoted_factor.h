// The sparse factor of last resort, for one matrix: ordered and pivoted by its own values.
#pragma once

#include "core/analysis/minimum_degree.h"
#include "core/direct/matched_scaling.h"
#include "core/direct/pivoted_lu.h"
#include "core/direct/residual.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class T>
class PivotedFactor {
 public:
  using Matrix = ScaledMatrix<T>;
  static constexpr bool kIsLastResort = true;

  // A gradient needs the factor to have room for the stored zeros too.
  PivotedFactor(const Matrix& matrix, const Indices& matched_row, double max_bytes,
                bool keeps_zeros = false)
      : matrix_(matrix),
        matched_row_(matched_row),
        max_bytes_(max_bytes),
        keeps_zeros_(keeps_zeros) {
    std::vector<T> values;
    const Lists graph =
        symmetrised_graph(nonzero_columns(matrix, false, values, keeps_zeros), matched_row);
    order_ = minimum_degree_order(graph, PivotScore::kDegree);
  }

  // Searches for pivots along columns. Searching along rows is what `escapes_growth`. The first
  // attempt has a low threshold, which keeps fill low.
  bool factor(const Attempt& attempt) {
    const bool by_rows = holds_transpose_ = attempt.escapes_growth;
    const auto threshold = static_cast<Real<T>>(by_rows || attempt.rebalanced ? 0.3 : 0.01);
    std::vector<T> values;
    const Lists lines = nonzero_columns(matrix_, by_rows, values, keeps_zeros_);
    return lu_.factor(lines, values, by_rows ? pick(matched_row_, order_) : order_,
                      by_rows ? inverse_order(matched_row_) : matched_row_, threshold, max_bytes_);
  }

  void solve(T* x, bool transpose) const {
    std::vector<T> scratch(matrix_.size());
    lu_.solve(x, transpose != holds_transpose_, scratch.data());
  }

  template <class Visit>
  void for_each_pivot(Visit& visit) const {
    for (const T inverse : lu_.inverse_pivots()) visit(reciprocal(inverse));
    if (is_odd(lu_.order()) != is_odd(lu_.step_of_row())) visit(from_real<T>(-1));
  }

  void find_gradient(T* slots, auto& /*memory*/) const {
    std::vector<T> gradient;
    const Lists lines = nonzero_columns(matrix_, holds_transpose_, gradient, true);
    lu_.find_gradient(lines, gradient);
    matrix_.for_each_entry([&](int32_t i, int32_t j, T) {
      *slots++ = gradient[holds_transpose_ ? lines.locate(i, j) : lines.locate(j, i)];
    });
  }

 private:
  const Matrix& matrix_;
  const Indices& matched_row_;
  double max_bytes_;
  bool keeps_zeros_;
  Indices order_;
  PivotedLu<T> lu_;
  bool holds_transpose_ = false;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
