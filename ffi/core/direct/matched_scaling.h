// Scales one matrix by a weighted matching of its entries, before it is factored with pivoting.
#pragma once

#include "core/analysis/matching.h"
#include "core/direct/last_resort.h"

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

template <class T, class Matrix>
class MatchedScaling {
 public:
  using X = Real<T>;

  // `matrix` is loaded, not yet scaled, and of Structure::kGeneral.
  explicit MatchedScaling(Matrix& matrix)
      : matrix_(matrix), n_(static_cast<int32_t>(matrix.size())) {}

  // Finds the diagonal of largest product, and scales it to about 1 with nothing much larger
  // beside it (Olschowka and Neumaier). Returns false if every diagonal holds a zero.
  bool match_and_scale() {
    if (!find_norms()) return false;
    std::vector<T> values;
    const Lists columns = nonzero_columns(matrix_, false, values);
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
    return true;
  }

  const Indices& matched_row() const { return matched_row_; }

  void rebalance(const T* z) {
    for (int32_t j = 0; j < n_; ++j) column_exponent_[j] += rebalancing_exponent(z[j]);
    row_exponent_.assign(n_, kInfinity);
    const T* a = unscaled_.data();
    matrix_.for_each_entry([&](int64_t i, int64_t j, T) {
      const double exponent = -exponent_of(*a++) - column_exponent_[j];
      row_exponent_[i] = std::min(row_exponent_[i], exponent);
    });
    apply_exponents();
  }

  UnscaledCheck<Matrix> check(bool transpose) const {
    return {matrix_, transpose, norm_exponent_[transpose]};
  }

 private:
  // Keeps the unscaled entries, and finds their norms. Returns false if all are zero, or if any is
  // not finite, which gets here only by way of a damaged stored factor.
  bool find_norms() {
    Peak<T> peak;
    matrix_.for_each_entry([&](int64_t, int64_t, T a) { unscaled_.push_back(a), peak.add(a); });
    const X largest = peak.value();
    if (!(largest > 0)) return false;
    std::vector<double> row_sum(n_), column_sum(n_);
    matrix_.for_each_entry([&](int64_t i, int64_t j, T a) {
      row_sum[i] += magnitude(a) / largest;
      column_sum[j] += magnitude(a) / largest;
    });
    norm_exponent_[0] = exponent_of(std::ranges::max(row_sum)) + exponent_of(largest);
    norm_exponent_[1] = exponent_of(std::ranges::max(column_sum)) + exponent_of(largest);
    return true;
  }

  void apply_exponents() {
    set_scales(matrix_, row_exponent_.data(), column_exponent_.data());
    const T* a = unscaled_.data();
    matrix_.for_each_entry([&](int64_t, int64_t, T& entry) { entry = *a++; });
    matrix_.scale();
  }

  Matrix& matrix_;
  int32_t n_;
  std::vector<T> unscaled_;
  double norm_exponent_[2];  // of the unscaled matrix and its transpose
  std::vector<double> row_exponent_, column_exponent_;
  Indices matched_row_;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
