// Whether a factor can be trusted, judged by solving A z = p for a hostile p.
//
// Each p_i is as large as the sum of row i, with signs chosen to make z large. Then |z| estimates
// the condition number from below, and the residual p - A z shows how far the factor is from
// inverting A. If A is singular with u^H A = 0, then u^H (p - A z) = u^H p whatever z is: with
// the signs of u, the residual is as large as p itself. Pivot growth cannot hide that, although
// it can hide a small pivot.
#pragma once

#include <cmath>

#include "core/direct/residual.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
struct Probe {
  P *p, *z, *residual;

  // The larger of the relative residual and eps times the condition estimate, or NaN.
  Real<P> doubt(const ScaledMatrix<P>& matrix) const {
    const int64_t n = matrix.plan().size();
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
  Mask<P> clears_at_a_glance(const ScaledMatrix<P>& matrix) const {
    return doubt(matrix) < std::sqrt(Limits<P>::epsilon());
  }

  // Takes the signs of A^-H z, a step of inverse iteration towards u, and probes again.
  template <class Factor>
  Mask<P> clears_when_sharpened(const ScaledMatrix<P>& matrix, const Factor& factor) const {
    const int64_t n = matrix.plan().size();
    const Real<P> unit = normaliser(peak(z, n));
    for (int64_t i = 0; i < n; ++i) z[i] = conjugate(z[i]) * unit;
    factor.solve(z, true);
    for (int64_t i = 0; i < n; ++i) {
      z[i] = p[i] = signed_like(conjugate(z[i]), invert_power(matrix.rows().weight[i]));
    }
    factor.solve(z, false);
    return doubt(matrix) < Float<P>{0.25};
  }
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
