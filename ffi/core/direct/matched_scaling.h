// Scales one matrix by a weighted matching of its entries, before it is factored with pivoting.
// The scales are found as exponents, since they can exceed the dtype's range.
#pragma once

#include "core/checks/refinement.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
JAX_SLA_ANYWHERE double exponent_of(T value) {
  return std::log2(static_cast<double>(magnitude(value)));
}

// The largest of exponents.
struct Highest {
  double value = -kInfinity;

  JAX_SLA_INLINE Highest operator+(Highest other) const { return {larger(value, other.value)}; }
};

// A `ResidualCheck` that also tests |r| / (|A| |x|) in the caller's units. The fast path's scales
// keep that below the normwise error, but those of a matching do not. Refinement always runs here,
// so its corrections measure the forward error.
template <class Matrix>
struct UnscaledCheck {
  const Matrix& matrix;
  bool transpose;
  double norm_exponent;  // of the unscaled matrix, or its transpose

  template <class T, template <class> class Array>
  JAX_SLA_ANYWHERE ResidualErrors<Real<T>> operator()(const SolveVectors<T, Array>& v) const {
    const auto by_row = matrix.rows(transpose).scale, by_column = matrix.columns(transpose).scale;
    const auto [miss, size] = matrix.team().sum(matrix.size(), [&](int64_t i) {
      return Both<Highest, Highest>{{exponent_of(v.r[i]) - exponent_of(by_row[i])},
                                    {exponent_of(v.x[i]) + exponent_of(by_column[i])}};
    });
    const double excess = smaller(miss.value - size.value - norm_exponent, 0.0);
    const auto unscaled = static_cast<Real<T>>(miss.value == -kInfinity ? 0 : std::exp2(excess));
    auto found = ResidualCheck<Matrix, Real<T>>{matrix, transpose, Limits<T>::infinity()}(v);
    if (unscaled > kNormwiseTolerance<T>) found.excess = larger(unscaled, found.excess);
    return found;
  }
};

// It reads the matrix by `for_each_entry`, which gives all entries of a row to one thread.
template <class Matrix>
class MatchedScaling {
  using X = typename Matrix::X;

 public:
  // `matrix` is of Structure::kGeneral. `transpose` is that of the solves to be checked.
  JAX_SLA_ANYWHERE MatchedScaling(Matrix& matrix, bool transpose, auto& memory)
      : matrix_(matrix),
        transpose_(transpose),
        by_row_(memory.template take<double>(matrix.size())),
        by_column_(memory.template take<double>(matrix.size())) {}

  // Finds the diagonal of largest product in the unscaled matrix, and scales it to about 1 with
  // nothing much larger beside it (Olschowka and Neumaier). `match(cost)` returns the cheapest
  // matching for `cost(row, entry)`, or null. Returns false if every diagonal holds a zero.
  JAX_SLA_ANYWHERE bool match_and_scale(const auto& match) {
    if (!find_norm()) return false;
    set_to_zero(matrix_.team(), matrix_.size(), by_column_);
    balance_rows();
    const auto* matching = match([by_row = by_row_](int64_t i, auto a) {
      return magnitude(a) > 0 ? -exponent_of(a) - by_row[i] : kInfinity;
    });
    if (!matching) return false;
    for_each_line([&](int64_t i) {
      by_row_[i] += matching->row_price[i], by_column_[i] = matching->column_price[i];
    });
    apply();
    return true;
  }

  // Scales the columns by a probe's solution, and then the rows. This moves towards the scaling of
  // least condition number (Bauer). The matrix must be unscaled again.
  JAX_SLA_ANYWHERE void rebalance(auto z) const {
    for_each_line([&](int64_t j) {
      by_column_[j] += exponent_of(smaller(larger(magnitude(z[j]), X{1}), Limits<X>::max()));
    });
    balance_rows();
    apply();
  }

  JAX_SLA_ANYWHERE UnscaledCheck<Matrix> check() const {
    return {matrix_, transpose_, norm_exponent_};
  }

 private:
  JAX_SLA_INLINE void for_each_line(const auto& body) const {
    matrix_.team().for_each(matrix_.size(), body);
  }

  // Returns false for a row of zeros. It does so too for an entry that is not finite, which only a
  // damaged stored factor lets through.
  JAX_SLA_ANYWHERE bool find_norm() {
    double *const largest = by_row_, *const sum = by_column_;
    for_each_line([=](int64_t i) { largest[i] = sum[i] = 0; });
    const auto by_rows = [&](const auto& visit) { matrix_.for_each_entry(visit, transpose_); };
    by_rows(
        [=](int64_t i, int64_t, auto a) { largest[i] = larger<double>(magnitude(a), largest[i]); });
    by_rows([=](int64_t i, int64_t, auto a) { sum[i] += magnitude(a) / largest[i] + taint(a); });
    const auto [norm, faults] = matrix_.team().sum(matrix_.size(), [=](int64_t i) {
      return Both<Highest, int>{{std::log2(sum[i]) + std::log2(largest[i])}, !(sum[i] > 0)};
    });
    norm_exponent_ = norm.value;
    return faults == 0;
  }

  // Brings the largest entry of each row to 1, given the columns' scales.
  JAX_SLA_ANYWHERE void balance_rows() const {
    for_each_line([&](int64_t i) { by_row_[i] = kInfinity; });
    matrix_.for_each_entry([&](int64_t i, int64_t j, auto a) {
      by_row_[i] = smaller(-exponent_of(a) - by_column_[j], by_row_[i]);
    });
  }

  // Only the sum of a row's and a column's exponent matters, so they are shifted in opposite
  // directions until both fit the dtype.
  JAX_SLA_ANYWHERE void apply() const {
    const auto [up, down] = matrix_.team().sum(matrix_.size(), [&](int64_t i) {
      return Both<Highest, Highest>{{larger(by_row_[i], -by_column_[i])},
                                    {larger(-by_row_[i], by_column_[i])}};
    });
    const double shift = std::round((up.value - down.value) / 2);
    const auto power = [](double exponent) {
      const double limit = Limits<X>::max_exponent - 3;
      return static_cast<X>(std::exp2(std::round(smaller(larger(exponent, -limit), limit))));
    };
    for_each_line([&](int64_t i) {
      matrix_.rows().scale[i] = power(by_row_[i] - shift);
      matrix_.columns().scale[i] = power(by_column_[i] + shift);
    });
    matrix_.scale();
  }

  Matrix& matrix_;
  bool transpose_;
  double *by_row_, *by_column_;
  double norm_exponent_ = 0;  // of the unscaled matrix
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
