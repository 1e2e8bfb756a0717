// The sparse factor of last resort, for one matrix: ordered and pivoted by its own values.
#pragma once

#include "core/analysis/elimination_tree.h"
#include "core/analysis/minimum_degree.h"
#include "core/direct/last_resort.h"
#include "core/direct/pivoted_lu.h"
#include "core/direct/scaled_matrix.h"
#include "core/too_large.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T>
Lists nonzero_columns(const auto& matrix, bool transpose, std::vector<T>& values,
                      bool keeps_zeros = false) {
  const auto for_each_nonzero = [&](auto visit) {
    matrix.for_each_entry([&](int32_t i, int32_t j, T a) {
      if (keeps_zeros || magnitude(a) > 0) transpose ? visit(i, j, a) : visit(j, i, a);
    });
  };
  Lists lines = collect_lists(static_cast<int32_t>(matrix.size()), [&](auto add) {
    for_each_nonzero([&](int32_t line, int32_t index, T) { add(line, index); });
  });
  values.resize(lines.items.size());
  for_each_nonzero(
      [&](int32_t line, int32_t index, T a) { values[lines.locate(line, index)] = a; });
  return lines;
}

// A solve can refine pivot growth away, so it may pivot less strictly. A gradient needs the stored
// zeros to be in the factor's pattern too.
enum class Purpose { kSolve, kDeterminant, kGradient };

template <class T>
class PivotedFactor {
 public:
  using Matrix = ScaledMatrix<T>;
  static constexpr bool kIsLastResort = true;

  PivotedFactor(const Matrix& matrix, const Indices& matched_row, double max_bytes,
                Purpose purpose = Purpose::kSolve)
      : matrix_(matrix), matched_row_(matched_row), max_bytes_(max_bytes), purpose_(purpose) {
    std::vector<T> values;
    const Lists graph = symmetrised_graph(lines_of(false, values), matched_row);
    order_ = minimum_degree_order(graph, PivotScore::kDegree);
    expected_entries_ = 2.0 * elimination_tree(graph, order_).entries();
  }

  // Searches for pivots along columns, or along rows if the attempt `escapes_growth`. A solve's
  // first attempt has a low threshold, which keeps fill low.
  //
  // The symmetric order is best while pivots stay on the matching, and can fill in completely once
  // they leave it. That of A^T A suits any pivots. The two take turns with a growing budget.
  bool factor(const Attempt& attempt) {
    const bool by_rows = holds_transpose_ = attempt.escapes_growth;
    const bool is_strict = by_rows || attempt.rebalanced || purpose_ != Purpose::kSolve;
    std::vector<T> values;
    const Lists lines = lines_of(by_rows, values);
    const Indices preferred = by_rows ? inverse_order(matched_row_) : matched_row_;
    const double most = max_bytes_ / Lu::kBytesPerEntry;
    Indices for_any_pivots;
    for (double budget = (is_strict ? 1.25 : 2) * expected_entries_;; budget *= 2) {
      const auto run = [&](const Indices& order, double threshold, double entries) {
        return lu_.factor(lines, values, order, preferred, static_cast<Real<T>>(threshold),
                          std::min(entries, most));
      };
      auto outcome =
          run(by_rows ? pick(matched_row_, order_) : order_, is_strict ? 0.3 : 0.01, budget);
      if (outcome == Lu::Outcome::kTooFull) {
        if (for_any_pivots.empty()) for_any_pivots = column_order(lines);
        outcome = run(for_any_pivots, 0.9, 4 * budget);
      }
      if (outcome != Lu::Outcome::kTooFull) return outcome == Lu::Outcome::kDone;
      if (budget >= most) {
        const double bytes = Lu::kBytesPerEntry * lu_.entries();
        throw TooLarge("a factor with pivoting", bytes, max_bytes_, "bytes");
      }
    }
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
    const Lists lines = lines_of(holds_transpose_, gradient);
    lu_.find_gradient(lines, gradient);
    matrix_.for_each_entry([&](int32_t i, int32_t j, T) {
      *slots++ = gradient[holds_transpose_ ? lines.locate(i, j) : lines.locate(j, i)];
    });
  }

 private:
  using Lu = PivotedLu<T>;

  Lists lines_of(bool transpose, std::vector<T>& values) const {
    return nonzero_columns(matrix_, transpose, values, purpose_ == Purpose::kGradient);
  }

  const Matrix& matrix_;
  const Indices& matched_row_;
  double max_bytes_;
  Purpose purpose_;
  Indices order_;
  double expected_entries_;
  Lu lu_;
  bool holds_transpose_ = false;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
