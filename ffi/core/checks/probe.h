// Tests whether a factor can be trusted, by solving A z = p for a worst-case p, the probe.
//
// Each p_i is as large as the sum of row i, with signs chosen to make z large. Then |z| estimates
// the condition number from below, and the residual p - A z shows how far the factor is from
// inverting A. If A is singular with u^H A = 0, then u^H (p - A z) = u^H p whatever z is: with
// the signs of u, the residual is as large as p itself. Pivot growth cannot hide that, although
// it can hide a small pivot.
#pragma once

#include "core/checks/scaling.h"
#include "core/irregular.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct ProbeSizes {
  X miss;       // the residual, relative to p; NaN if anything was not finite
  X condition;  // |z|

  JAX_SLA_INLINE X singularity_score() const {
    return larger(condition * Limits<X>::epsilon(), miss);
  }
  JAX_SLA_INLINE X backward_error() const { return miss / (condition + 1); }
};

// Gives an entry of p, which holds its size, the sign that enlarges `value`. Returns their sum.
template <class P>
JAX_SLA_INLINE P push_further(P& entry, P value) {
  entry = signed_like(value, real_part(entry));
  return value + entry;
}

template <class P, template <class> class Array = Pointer>
struct Probe {
  using X = Real<P>;

  Array<P> p, z, residual;

  template <class Memory>
  JAX_SLA_ANYWHERE Probe(int64_t n, Memory& memory)
      : p(memory.template take<P>(n)),
        z(memory.template take<P>(n)),
        residual(memory.template take<P>(n)) {}

  // Called in the forward solve from z = 0. It picks the sign of p_i to enlarge `value`, as
  // LINPACK's condition estimator does.
  template <class Weights>
  JAX_SLA_INLINE P push_further(int64_t i, P value, Weights weight) const {
    p[i] = signed_like(value, invert_power(weight[i]) * (1 - irregular<P>(i) / 2));
    return value + p[i];
  }

  // The first half of that, for a solve that gives p its signs by the free `push_further`.
  template <class Matrix>
  JAX_SLA_ANYWHERE void set_sizes(const Matrix& matrix) const {
    const auto team = matrix.team();
    team.for_each(matrix.size(), [=, p = p, weight = matrix.rows().weight](int64_t i) {
      p[i] = from_real<P>(invert_power(weight[i]) * (1 - irregular<P>(team, i) / 2));
    });
  }

  // For a z that has been solved for.
  template <class Matrix>
  JAX_SLA_ANYWHERE ProbeSizes<X> measure(const Matrix& matrix, bool has_residual = false) const {
    if (!has_residual) find_residual(matrix, false, p, z, residual);
    const auto [miss, size] =
        tally<Both<Peak<P>, Largest<X>>>(matrix.team(), matrix.size(), [&](auto& total, int64_t i) {
          total.first.add(residual[i] * matrix.rows().weight[i]);
          total.second.add(magnitude(z[i]));
        });
    return {miss.value(), size.value};
  }

  // Takes the signs of A^-H z, a step of inverse iteration towards u, and probes again.
  template <class Matrix, class Factor>
  JAX_SLA_ANYWHERE ProbeSizes<X> sharpen(const Matrix& matrix, const Factor& factor) const {
    aim(matrix);
    factor.solve(z, true);
    take_signs(matrix);
    factor.solve(z, false);
    return measure(matrix);
  }

  // `aim` and `take_signs` are the steps of `sharpen` before each of its two solves.

  template <class Matrix>
  JAX_SLA_ANYWHERE void aim(const Matrix& matrix) const {
    const X unit = normaliser(peak_of(matrix.team(), matrix.size(), z));
    matrix.team().for_each(matrix.size(), [&](int64_t i) {
      z[i] = conjugate(z[i]) * unit +
             from_real<P>((irregular<P>(matrix.team(), i) - Float<P>{0.5}) / 8);
    });
  }

  template <class Matrix>
  JAX_SLA_ANYWHERE void take_signs(const Matrix& matrix) const {
    matrix.team().for_each(matrix.size(), [&](int64_t i) {
      z[i] = p[i] = signed_like(conjugate(z[i]), invert_power(matrix.rows().weight[i]));
    });
  }

  // Probes again with the last residual, whose size was `miss`. A pivot that is far too large makes
  // the factor ignore one direction, which the signs of p may have nearly missed. The residual then
  // points in that direction, and another solve does not shrink it.
  template <class Matrix, class Factor>
  JAX_SLA_ANYWHERE ProbeSizes<X> repeat_on_residual(const Matrix& matrix, const Factor& factor,
                                                    X miss) const {
    const X unit = normaliser(miss);
    matrix.team().for_each(matrix.size(), [&](int64_t i) { z[i] = p[i] = residual[i] * unit; });
    factor.solve(z, false);
    return measure(matrix);
  }

  // The condition estimate of A^T, by a step of Hager's method from z. It overwrites the residual.
  template <class Matrix, class Factor>
  JAX_SLA_ANYWHERE X transposed_condition(const Matrix& matrix, const Factor& factor) const {
    matrix.team().for_each(matrix.size(), [&](int64_t j) {
      residual[j] = signed_like(conjugate(z[j]), invert_power(matrix.columns().weight[j]));
    });
    factor.solve(residual, true);
    return peak_of(matrix.team(), matrix.size(), residual);
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
