// How much a factor with little or no pivoting magnifies rounding. A solve refines that away, but a
// determinant and its gradient cannot. There are two measures, both for the scaled matrix:
//
// - growth, the largest term `l u / d` that a step subtracts, is the factor's backward error;
// - amplification, about |L^-1| |U^-1| for unit triangles, is the error of a selected inverse.
//
// A positive definite matrix has a growth of about 1, and an amplification no larger than its
// inverse, which is the error of any method.
#pragma once

#include "core/checks/tolerances.h"
#include "core/irregular.h"
#include "core/team.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// Estimates the amplification by solves with `factor.solve_unit_triangle`, in the n numbers of y.
// The vectors have random signs, as rounding errors do. There are several, since terms may cancel.
template <class P, class Factor>
Real<P> amplification(const Factor& factor, int64_t n, bool is_symmetric, P* y) {
  Real<P> largest[2] = {};
  for (int side = 0; side < (is_symmetric ? 1 : 2); ++side) {
    for (int trial = 0; trial < 3; ++trial) {
      for (int64_t i = 0; i < n; ++i) {
        const Float<P> draw = irregular<P>(trial * n + i);
        y[i] = from_real<P>(splat<Real<P>>(draw < Float<P>{0.5} ? draw - 1 : draw));
      }
      factor.solve_unit_triangle(y, side);
      largest[side] = larger(largest[side], peak_of(Alone{}, n, y));
    }
  }
  return largest[0] * largest[!is_symmetric];
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
