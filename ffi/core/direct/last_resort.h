// What the pivoting factorisations share, which take over when static pivots fail: the order of
// their attempts, and their scales. These are logarithms, as they can exceed the dtype's range.
#pragma once

#include "core/checks/probe.h"
#include "core/checks/refinement.h"

namespace jax_sla::inline JAX_SLA_TARGET {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
JAX_SLA_ANYWHERE double exponent_of(T value) {
  return std::log2(static_cast<double>(magnitude(value)));
}

// The amount to add to a column's exponent, given that entry of a probe's solution. Scaling the
// columns so, and then the rows, moves towards the scaling of least condition number (Bauer).
template <class T>
JAX_SLA_ANYWHERE double rebalancing_exponent(T z) {
  return exponent_of(smaller(larger(magnitude(z), Real<T>{1}), Limits<T>::max()));
}

// The largest of exponents.
struct Highest {
  double value = -kInfinity;

  JAX_SLA_INLINE Highest operator+(Highest other) const { return {larger(value, other.value)}; }
};

// Sets the scales from their exponents. Only the sum of a row's and a column's matters, so they are
// shifted in opposite directions until both fit the dtype.
template <class Matrix>
JAX_SLA_ANYWHERE void set_scales(const Matrix& matrix, const double* by_row,
                                 const double* by_column) {
  using X = typename Matrix::X;
  const auto [up, down] = matrix.team().sum(matrix.size(), [=](int64_t i) {
    return Both<Highest, Highest>{{larger(by_row[i], -by_column[i])},
                                  {larger(-by_row[i], by_column[i])}};
  });
  const double shift = std::round((up.value - down.value) / 2);
  const auto power = [](double exponent) {
    const double limit = Limits<X>::max_exponent - 3;
    return static_cast<X>(std::exp2(std::round(smaller(larger(exponent, -limit), limit))));
  };
  matrix.team().for_each(matrix.size(), [&](int64_t i) {
    matrix.rows().scale[i] = power(by_row[i] - shift);
    matrix.columns().scale[i] = power(by_column[i] + shift);
  });
}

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

// One way to factor. The plain one nearly always succeeds. Rebalancing the scales tells a badly
// scaled matrix from a singular one.
struct Attempt {
  bool escapes_growth;  // avoids the growth that pivoting by columns can suffer
  bool rebalanced;
};

// Factors in one way after another, until `solve(verdict)` says that no system is left.
template <class Matrix, class Scaling, class Factor, class Probe, class Solve>
JAX_SLA_ANYWHERE void try_in_turn(const Matrix& matrix, Scaling& scaling, Factor& factor,
                                  const Probe& probe, const Solve& solve) {
  bool probe_fits_scaling = false, has_iterate = false;
  for (int k = 0; k < 4; ++k) {
    const Attempt attempt{k % 2 == 1, k >= 2};
    if (attempt.rebalanced) {
      if (!probe_fits_scaling) return;
      probe_fits_scaling = false;
      scaling.rebalance(probe.z);
    }
    if (!factor.factor(attempt)) continue;
    // There is no first probe to start from, so this takes two steps.
    set_to_zero(matrix.team(), matrix.size(), probe.z);
    typename Matrix::X score = 0;
    for (int step = 0; step < 2; ++step) score = probe.sharpen(matrix, factor).singularity_score();
    const bool trusted = score < kSingularFrom<decltype(score)>;
    probe_fits_scaling = true;
    // A singular matrix gets one solve too, for callers who keep the last iterate.
    if ((trusted || !has_iterate) && solve(trusted ? Status::kSuccess : Status::kSingular)) return;
    has_iterate = true;
  }
}

// Whether another attempt might do better.
constexpr bool is_unsettled(Status status) {
  return status == Status::kHasNoFactor || status == Status::kSingular ||
         status == Status::kBreakdown || status == Status::kIllConditioned;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
