// Whether a factor can be trusted, judged by solving A z = p for a hostile p.
//
// Each p_i is as large as the sum of row i, with signs chosen to make z large. Then |z| estimates
// the condition number from below, and the residual p - A z shows how far the factor is from
// inverting A. If A is singular with u^H A = 0, then u^H (p - A z) = u^H p whatever z is: with
// the signs of u, the residual is as large as p itself. Pivot growth cannot hide that, although
// it can hide a small pivot.
#pragma once

#include <cmath>

#include "core/direct/findings.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// A fixed sequence in [0, 1) with no pattern that a matrix is likely to share. Without it, small
// integer entries can cancel a probe exactly.
template <class P>
JAX_SLA_INLINE Float<P> irregular(int64_t i) {
  const uint32_t mixed = static_cast<uint32_t>(i + 1) * 0x9e3779b9u;
  return static_cast<Float<P>>((mixed ^ mixed >> 15) * 0x2c1b3c6du >> 8) * Float<P>{0x1p-24};
}

template <class P>
struct Probe {
  P *p, *z, *residual;

  Probe(int64_t n, auto& memory)
      : p(memory.template take<P>(n)),
        z(memory.template take<P>(n)),
        residual(memory.template take<P>(n)) {}

  // For the forward solve from z = 0: picks p_i to add to what is already there, as LINPACK does.
  JAX_SLA_INLINE P push_further(int64_t i, P value, const Real<P>* weight) const {
    p[i] = signed_like(value, invert_power(weight[i]) * (1 - irregular<P>(i) / 2));
    return value + p[i];
  }

  // The larger of the relative residual and eps times the condition estimate, or NaN.
  Real<P> doubt(const auto& matrix) const {
    const int64_t n = matrix.size();
    find_residual(matrix, false, p, z, residual);
    Peak<P> miss;
    Real<P> growth{};
    for (int64_t i = 0; i < n; ++i) {
      miss.add(residual[i] * matrix.rows().weight[i]);
      growth = larger(growth, magnitude(z[i]));
    }
    return larger(growth * Limits<P>::epsilon(), miss.value());
  }

  // Cheap signs may be far from the worst, so they only clear a matrix by a wide margin.
  Mask<P> clears_at_a_glance(const auto& matrix, Real<P> smallest_pivot) const {
    const Float<P> margin = std::sqrt(Limits<P>::epsilon());
    return (doubt(matrix) < margin) & (smallest_pivot > margin);
  }

  // Takes the signs of A^-H z, a step of inverse iteration towards u, and probes again.
  Mask<P> clears_when_sharpened(const auto& matrix, const auto& factor) const {
    const int64_t n = matrix.size();
    const Real<P> unit = normaliser(peak(z, n));
    for (int64_t i = 0; i < n; ++i) {
      z[i] = conjugate(z[i]) * unit +
             from_real<P>(splat<Real<P>>((irregular<P>(i) - Float<P>{0.5}) / 8));
    }
    factor.solve(z, true);
    for (int64_t i = 0; i < n; ++i) {
      z[i] = p[i] = signed_like(conjugate(z[i]), invert_power(matrix.rows().weight[i]));
    }
    factor.solve(z, false);
    return doubt(matrix) < Float<P>{0.5};
  }
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
