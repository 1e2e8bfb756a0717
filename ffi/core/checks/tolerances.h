// Every tolerance of the checks. Python reads them through `cpu/tolerance_bindings.cc`.
#pragma once

#include "core/number.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
constexpr Float<P> by_precision(double in_single, double in_double) {
  return static_cast<Float<P>>(sizeof(Float<P>) == 4 ? in_single : in_double);
}

template <class P>
inline constexpr Float<P> kRootEpsilon = by_precision<P>(3.4526698e-4, 0x1p-26);

// The relative error of x, in the largest magnitude. A solve works on until it meets the first,
// and is never ok above the second.
template <class P>
inline constexpr Float<P> kTargetError = by_precision<P>(1e-4, 1e-7);
template <class P>
inline constexpr Float<P> kWorstError = by_precision<P>(1e-2, 1e-4);

// The backward errors of x. The second is loose enough that a stable factor meets it unrefined.
template <class P>
inline constexpr Float<P> kNormwiseTolerance = 4 * Limits<P>::epsilon();
template <class P>
inline constexpr Float<P> kComponentwiseTolerance = 1024 * Limits<P>::epsilon();

// Enough steps to reach the target by halving. They stop early once a correction is this share of
// the one before.
inline constexpr int kMaxRefinements = 30;
template <class P>
inline constexpr Float<P> kStalledFrom = 0.9;

// A probe's singularity score is about eps times the condition number. From this score on, a matrix
// is singular to working precision.
template <class P>
inline constexpr Float<P> kSingularFrom = 0.5;
// One round of the probe may pick poor signs, so it clears a matrix only by a margin.
template <class P>
inline constexpr Float<P> kClearBelow = kSingularFrom<P> / 8;
// Signs that are picked during the forward solve may be poorer still.
template <class P>
inline constexpr Float<P> kClearAtOnceBelow = kRootEpsilon<P>;
// Their estimate of the condition is low, but rounding errors are not hostile either. In double
// precision a margin on top costs no refinement.
template <class P>
inline constexpr Float<P> kConditionMargin = by_precision<P>(1, 4);

// |a_ij - conj(a_ji)| in a matrix whose diagonal, or row maximum, is scaled into [1, 4). Arithmetic
// with cancellation leaves far more than eps, and a mistake in a model far more than this.
template <class P>
inline constexpr Float<P> kAsymmetryTolerance = kRootEpsilon<P>;

// |A p - L L^H p| over the row sums of |A|, for a Cholesky factor and a probe with |p| <= 1.
template <class P>
inline constexpr Float<P> kFactorTolerance = 256 * Limits<P>::epsilon();

// The factor by which small pivots may magnify rounding in a determinant or its gradient.
inline constexpr int kMostGrowth = 256;
// The same where the determinant misses the target. Pivoting would not do much better than this.
inline constexpr int kHarmlessGrowth = 16;

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
