// Scales one matrix by its own values, for the factor of last resort.
#pragma once

#include <cmath>

#include "core/analysis/matching.h"
#include "core/direct/refinement.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// The first nearly always does. Rebalancing tells bad scaling from singularity.
struct Attempt {
  bool escapes_growth;  // which defeats pivoting by columns
  bool rebalanced;
};
inline constexpr Attempt kAttempts[] = {{false, false}, {true, false}, {false, true}, {true, true}};

template <class T>
Lists nonzero_columns(const auto& matrix, bool transpose, std::vector<T>& values) {
  const auto for_each_nonzero = [&](auto visit) {
    matrix.for_each_entry([&](int32_t i, int32_t j, T a) {
      if (magnitude(a) > 0) transpose ? visit(i, j, a) : visit(j, i, a);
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

  // `matrix` is loaded, not yet scaled, finite, and of Structure::kGeneral.
  explicit MatchedScaling(Matrix& matrix)
      : matrix_(matrix), n_(static_cast<int32_t>(matrix.size())) {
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

  Matrix& matrix_;
  int32_t n_;
  std::vector<T> unscaled_;
  double norm_exponent_[2];  // of the unscaled matrix and its transpose
  std::vector<double> row_exponent_, column_exponent_;
  Indices matched_row_;
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
