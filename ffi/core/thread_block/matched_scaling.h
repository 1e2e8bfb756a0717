// `MatchedScaling` for a thread block. Its loops gather by rows, and one thread finds the matching.
#pragma once

#include "core/analysis/matching.h"
#include "core/direct/last_resort.h"
#include "core/thread_block/matrix.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class T, class Team>
class ThreadBlockScaling {
  using Matrix = ThreadBlockMatrix<T, Team>;

 public:
  // The matcher's columns are the rows of this matrix.
  JAX_SLA_ANYWHERE ThreadBlockScaling(const ThreadBlockJob& job, const Matrix& matrix,
                                      ThreadBlockMemory& memory)
      : job_(job),
        matrix_(matrix),
        team_(matrix.team()),
        n_(static_cast<int32_t>(matrix.size())),
        by_column_(memory.take<double>(n_)),
        cost_(memory.take<double>(job.plan.entry_count())),
        matcher_({n_, n_, job.plan.plain.start.data(), job.plan.plain.column.data(), cost_},
                 job.plan.entry_count(), memory) {}

  // Loads a finite matrix and scales it. Returns false if every diagonal holds a zero.
  JAX_SLA_ANYWHERE bool match_and_scale(int64_t row_of_values) {
    row_of_values_ = row_of_values;
    matrix_.load(job_.values, row_of_values);
    find_norm();
    team_.for_each(n_, [&](int64_t j) { by_column_[j] = -highest_in(j, true, nullptr); });
    team_.for_each(n_, [&](int64_t i) {
      matrix_.in_row(i, [&](int32_t k, int32_t j) {
        const double exponent = exponent_of(matrix_.entry(k));
        cost_[k] = exponent == -kInfinity ? kInfinity : -exponent - by_column_[j];
      });
    });
    if (team_.sum(1, [&](int64_t) { return int{matcher_.run()}; }) == 0) return false;
    team_.for_each(n_, [&](int64_t j) { by_column_[j] += matcher_.row_price[j]; });
    apply_exponents();
    return true;
  }

  JAX_SLA_ANYWHERE void rebalance(Strided<T> z) const {
    matrix_.load(job_.values, row_of_values_);
    team_.for_each(n_, [&](int64_t j) { by_column_[j] += rebalancing_exponent(z[j]); });
    team_.for_each(n_, [&](int64_t i) { by_row()[i] = -highest_in(i, false, by_column_); });
    apply_exponents();
  }

  JAX_SLA_ANYWHERE UnscaledCheck<Matrix> check() const {
    return {matrix_, job_.transpose, norm_exponent_};
  }

 private:
  JAX_SLA_INLINE double* by_row() const { return matcher_.column_price; }

  // The exponent of the largest entry in a row, or a column, after any scaling across it.
  JAX_SLA_ANYWHERE double highest_in(int64_t line, bool is_column, const double* across) const {
    Highest highest;
    matrix_.in_row(line, [&](int32_t k, int32_t j) {
      highest =
          highest + Highest{exponent_of(matrix_.entry(k, is_column)) + (across ? across[j] : 0)};
    });
    return highest.value;
  }

  JAX_SLA_ANYWHERE void find_norm() {
    const auto size = [&](int32_t k) { return magnitude(matrix_.entry(k, job_.transpose)); };
    const Highest norm = team_.sum(n_, [&](int64_t i) {
      Largest<double> largest;
      double sum = 0;
      matrix_.in_row(i, [&](int32_t k, int32_t) { largest.add(size(k)); });
      matrix_.in_row(i, [&](int32_t k, int32_t) { sum += size(k) / largest.value; });
      return largest.value > 0 ? Highest{std::log2(sum) + std::log2(largest.value)} : Highest{};
    });
    norm_exponent_ = norm.value;
  }

  JAX_SLA_ANYWHERE void apply_exponents() const {
    set_scales(matrix_, by_row(), by_column_);
    matrix_.scale();
  }

  const ThreadBlockJob& job_;
  Matrix matrix_;
  Team team_;
  int32_t n_;
  double *by_column_, *cost_;
  Matcher<int32_t> matcher_;
  int64_t row_of_values_ = 0;
  double norm_exponent_ = 0;
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
