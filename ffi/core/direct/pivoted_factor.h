// The factor of last resort, for one matrix: scaled, ordered and pivoted by its own values.
#pragma once

#include <cmath>

#include "core/analysis/matching.h"
#include "core/analysis/minimum_degree.h"
#include "core/direct/pivoted_lu.h"
#include "core/direct/refinement.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class T>
class PivotedFactor {
 public:
  using X = Real<T>;
  static constexpr bool kIsLastResort = true;

  // `matrix` is loaded, not yet scaled, finite, and of Structure::kGeneral.
  PivotedFactor(ScaledMatrix<T>& matrix, double max_bytes)
      : matrix_(matrix), n_(static_cast<int32_t>(matrix.plan().size())), max_bytes_(max_bytes) {
    std::vector<double> row_sum(n_), column_sum(n_);
    X largest = 0;
    matrix.for_each_entry([&](int64_t, int64_t, T a) {
      unscaled_.push_back(a);
      largest = larger(largest, magnitude(a));
    });
    matrix.for_each_entry([&](int64_t i, int64_t j, T a) {
      row_sum[i] += magnitude(a) / largest;
      column_sum[j] += magnitude(a) / largest;
    });
    norm_exponent_[0] = exponent_of(std::ranges::max(row_sum)) + exponent_of(largest);
    norm_exponent_[1] = exponent_of(std::ranges::max(column_sum)) + exponent_of(largest);
  }

  // Finds the diagonal of largest product, and scales it to about 1 with nothing much larger
  // beside it (Olschowka and Neumaier). Returns false if every diagonal holds a zero.
  bool match_and_scale() {
    std::vector<T> values;
    const Lists columns = nonzero_columns(false, values);
    std::vector<double> cost(values.size()), row_cost(n_, kInfinity);
    for (size_t at = 0; at < cost.size(); ++at) {
      cost[at] = -exponent_of(values[at]);
      row_cost[columns.items[at]] = std::min(row_cost[columns.items[at]], cost[at]);
    }
    for (size_t at = 0; at < cost.size(); ++at) cost[at] -= row_cost[columns.items[at]];
    const auto matching = cheapest_matching(columns, n_, cost);
    if (!matching) return false;

    for (int32_t i = 0; i < n_; ++i) row_exponent_.push_back(row_cost[i] + matching->row_price[i]);
    column_exponent_ = matching->column_price;
    apply_exponents();
    matched_row_ = matching->row_of_column;
    order_ = minimum_degree_order(symmetrised_graph(columns, matched_row_), PivotScore::kDegree);
    return true;
  }

  // Scales the columns by the size of a probe's solution, and then the rows. That is a step
  // towards the scaling of least condition (Bauer): it helps only if scaling was the trouble.
  void rebalance(const T* z) {
    for (int32_t j = 0; j < n_; ++j) {
      column_exponent_[j] += exponent_of(smaller(larger(magnitude(z[j]), X{1}), Limits<T>::max()));
    }
    row_exponent_.assign(n_, kInfinity);
    const T* a = unscaled_.data();
    matrix_.for_each_entry([&](int64_t i, int64_t j, T) {
      const double exponent = -exponent_of(*a++) - column_exponent_[j];
      row_exponent_[i] = std::min(row_exponent_[i], exponent);
    });
    apply_exponents();
  }

  // Searches for pivots along columns or, with `by_rows`, along rows.
  bool factor(X threshold, bool by_rows) {
    std::vector<T> values;
    const Lists lines = nonzero_columns(by_rows, values);
    holds_transpose_ = by_rows;
    return lu_.factor(lines, values, by_rows ? pick(matched_row_, order_) : order_,
                      by_rows ? inverse_order(matched_row_) : matched_row_, threshold, max_bytes_);
  }

  void solve(T* x, bool transpose) const {
    std::vector<T> scratch(n_);
    lu_.solve(x, transpose != holds_transpose_, scratch.data());
  }

  // |r| / (|A| |x|) in the caller's own scale. The equilibration of the fast path makes this no
  // larger than the normwise error of `Shortfall`; the scales here do not.
  X unscaled_error(const SolveVectors<T>& v, bool transpose) const {
    const X *by_row = matrix_.rows(transpose).scale, *by_column = matrix_.columns(transpose).scale;
    double miss = -kInfinity, size = -kInfinity;
    for (int32_t i = 0; i < n_; ++i) {
      miss = std::max(miss, exponent_of(v.r[i]) - exponent_of(by_row[i]));
      size = std::max(size, exponent_of(v.x[i]) + exponent_of(by_column[i]));
    }
    if (miss == -kInfinity) return 0;
    return static_cast<X>(std::exp2(std::min(miss - size - norm_exponent_[transpose], 0.0)));
  }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  // Scales can span more than the range of T, so they are worked out as logarithms.
  static double exponent_of(auto value) { return std::log2(static_cast<double>(magnitude(value))); }

  Lists nonzero_columns(bool transpose, std::vector<T>& values) const {
    const auto for_each_nonzero = [&](auto visit) {
      matrix_.for_each_entry([&](int32_t i, int32_t j, T a) {
        if (magnitude(a) > 0) transpose ? visit(i, j, a) : visit(j, i, a);
      });
    };
    Lists lines = collect_lists(n_, [&](auto add) {
      for_each_nonzero([&](int32_t line, int32_t index, T) { add(line, index); });
    });
    values.resize(lines.items.size());
    for_each_nonzero(
        [&](int32_t line, int32_t index, T a) { values[lines.locate(line, index)] = a; });
    return lines;
  }

  // Only sums of a row's and a column's exponent matter, so shift them to where both fit.
  void apply_exponents() {
    const auto [row_low, row_high] = std::ranges::minmax(row_exponent_);
    const auto [column_low, column_high] = std::ranges::minmax(column_exponent_);
    const double shift =
        std::round((std::max(row_high, -column_low) + std::min(row_low, -column_high)) / 2);
    const auto power = [](double exponent) {
      const double limit = Limits<T>::max_exponent - 3;
      return static_cast<X>(std::exp2(std::round(std::clamp(exponent, -limit, limit))));
    };
    for (int32_t i = 0; i < n_; ++i) {
      matrix_.rows().scale[i] = power(row_exponent_[i] - shift);
      matrix_.columns().scale[i] = power(column_exponent_[i] + shift);
    }
    const T* a = unscaled_.data();
    matrix_.for_each_entry([&](int64_t, int64_t, T& entry) { entry = *a++; });
    matrix_.scale();
  }

  ScaledMatrix<T>& matrix_;
  int32_t n_;
  double max_bytes_;
  std::vector<T> unscaled_;
  double norm_exponent_[2];  // of the unscaled matrix and its transpose
  std::vector<double> row_exponent_, column_exponent_;
  Indices matched_row_, order_;
  PivotedLu<T> lu_;
  bool holds_transpose_ = false;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
