// Every tolerance of the checks. Python reads them through `cpu/constant_bindings.cc`.
#pragma once

#include "core/number.h"

namespace jax_sla::inline JAX_SLA_TARGET {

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

// The backward errors allowed in x. A stable factor meets the componentwise one without refinement.
template <class P>
inline constexpr Float<P> kNormwiseTolerance = 4 * Limits<P>::epsilon();
template <class P>
inline constexpr Float<P> kComponentwiseTolerance = 1024 * Limits<P>::epsilon();

// From this order on, a narrow miss of the normwise one is measured again, more exactly.
inline constexpr int kLeastLargeOrder = 1024;

// Refinement gets enough steps to reach the target by halving the error. It stops early once a
// correction is `kStalledFrom` times the one before, or more.
inline constexpr int kMaxRefinements = 30;
template <class P>
inline constexpr Float<P> kStalledFrom = 0.9;

// A probe's singularity score is about eps times the condition number. From this score on, a matrix
// is singular to working precision.
template <class P>
inline constexpr Float<P> kSingularFrom = 0.5;
// One round of the probe may pick poor signs, so its score must be lower by a margin.
template <class P>
inline constexpr Float<P> kClearBelow = kSingularFrom<P> / 8;
// Signs that are picked during the forward solve may be poorer still, and need a wider margin.
template <class P>
inline constexpr Float<P> kClearAtOnceBelow = kRootEpsilon<P>;
// Those signs underestimate the condition number, but rounding errors are not the worst case
// either. In double precision the estimate is raised by a margin, which costs no refinement there.
// So it is in an indefinite matrix, whose weakest mode oscillates and is easier to miss.
inline constexpr int kIndefiniteMargin = 4;
template <class P>
inline constexpr Float<P> kConditionMargin = by_precision<P>(1, kIndefiniteMargin);

// A matrix whose diagonal leads the rest of each weighted row by this much needs no probe. With
// less, the bound on its condition number could be loose enough to ask for needless refinement.
template <class P>
inline constexpr Float<P> kLeastDominance = by_precision<P>(0x1p-6, 0x1p-12);

// The probe of a substitution in twice the precision is raised by this margin, since its signs may
// be poor. That still accepts condition numbers up to about 1 / eps.
inline constexpr int kSubstitutionMargin = 1024;

// A factor with this backward error shows a matrix to be singular, if its null vectors overlap by
// this share; see `cpu/direct/single/singularity.h`. Small matrices get every attempt instead.
template <class P>
inline constexpr Float<P> kStableBackwardError = 64 * Limits<P>::epsilon();
template <class P>
inline constexpr Float<P> kLeastOverlap = 0x1p-10;
inline constexpr int kLeastOrderNamedAtOnce = 256;

// The largest |a_ij - conj(a_ji)| allowed once the diagonal, or row maximum, is scaled into [1, 4).
// Cancellation can leave far more than eps, and a mistake in a model leaves far more than this.
template <class P>
inline constexpr Float<P> kAsymmetryTolerance = kRootEpsilon<P>;
// The same for a dense Cholesky factor, which is that of the Hermitian part. Recursions, such as a
// Kalman filter's, pile asymmetry up until it passes the target error.
template <class P>
inline constexpr Float<P> kHermitianPartTolerance = by_precision<P>(0x1p-9, 0x1p-21);

// |A p - L L^H p| over the row sums of |A|, for a Cholesky factor and a probe with |p| <= 1.
template <class P>
inline constexpr Float<P> kFactorTolerance = 256 * Limits<P>::epsilon();

// The factor by which small pivots may magnify rounding in a determinant or its gradient.
inline constexpr int kMostGrowth = 256;
// The growth allowed if the determinant misses the target. Pivoting would not do much better.
inline constexpr int kHarmlessGrowth = 16;

// The Krylov methods.

// The relative residual that they reach unless the caller asks for another.
template <class P>
inline constexpr Float<P> kDefaultResidual = by_precision<P>(1e-5, 1e-10);
// A caller's tolerance that rounding rules out is replaced by this one.
inline constexpr double kWorstResidual = 0.1;
// A residual that is this many times its own rounding errors needs no extra precision.
inline constexpr double kClearOfNoise = 1024;
// If the bound on the inverse is above this, one more solve tries to prove a tighter one.
inline constexpr double kLooseBound = 1024;
// The factor by which the residual of a first guess must fall. Otherwise small changes between the
// steps of a simulation would all be dropped.
inline constexpr double kWarmStartGain = 1e-3;
// Rows or columns whose sizes differ by more than this factor are scaled.
inline constexpr double kWidestSpread = 32;
// A matrix counts as one of diffusion if its entries of the wrong sign are at most this share of
// a row, on average. Quadratic elements stay below it, and elasticity does not.
inline constexpr double kWrongSignShare = 1.0 / 16;
// How far below rounding level the residual is taken where nothing bounds the inverse. A mode with
// a small eigenvalue is hidden only if its residual is smaller still. Its error then stays
// near this size or below it, for any condition number up to 1 / eps.
template <class P>
inline constexpr Float<P> kSearchDepth = kWorstError<P> / 10;
// The corrections bound the norm of the inverse only from below. So a reported error is raised by
// `kGainMargin`, as far as the target leaves room. That of a singular matrix is always raised by
// `kRangeMargin`, since more small singular values may lie next to those that count as zero.
inline constexpr double kGainMargin = 256;
template <class P>
inline constexpr Float<P> kRangeMargin = by_precision<P>(4, 1024);
// The pivots of GMRES show the condition number in the range only from below, too.
inline constexpr double kPivotMargin = 8;
// Rows whose terms are this much smaller than the largest need not be solved componentwise.
template <class P>
inline constexpr Float<P> kNegligibleRow = by_precision<P>(1e-15, 1e-24);
// An iteration has stalled if doubling its steps lowers the residual by less than this share. A
// restarted one forgets what it has learnt, so it cannot be expected to speed up later.
template <class P>
inline constexpr Float<P> kLeastGain = 0.01;
template <class P>
inline constexpr Float<P> kLeastRestartedGain = 0.2;
// Singular values below this share of the largest count as zero in least squares.
template <class P>
inline constexpr Float<P> kRankTolerance = 2 * Limits<P>::epsilon();
// The rank is full if a probe with entries of about 1 is met this closely. It is also about the
// chance that the probe misses a singular vector.
inline constexpr double kRankProbeResidual = 1e-5;

}  // namespace jax_sla::inline JAX_SLA_TARGET
