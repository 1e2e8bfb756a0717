// Gives Python the tolerances of `core/checks/tolerances.h`.
#include "core/checks/tolerances.h"
#include "cpu/bindings.h"

namespace jax_sla {
namespace {

template <class T>
nb::dict tolerances() {
  nb::dict named;
  named["target_error"] = kTargetError<T>;
  named["worst_error"] = kWorstError<T>;
  named["normwise_tolerance"] = kNormwiseTolerance<T>;
  named["componentwise_tolerance"] = kComponentwiseTolerance<T>;
  named["max_refinements"] = kMaxRefinements;
  named["singular_from"] = kSingularFrom<T>;
  named["clear_below"] = kClearBelow<T>;
  named["asymmetry_tolerance"] = kAsymmetryTolerance<T>;
  named["hermitian_part_tolerance"] = kHermitianPartTolerance<T>;
  named["factor_tolerance"] = kFactorTolerance<T>;
  named["default_residual"] = kDefaultResidual<T>;
  named["worst_residual"] = kWorstResidual;
  named["clear_of_noise"] = kClearOfNoise;
  named["loose_bound"] = kLooseBound;
  named["warm_start_gain"] = kWarmStartGain;
  named["widest_spread"] = kWidestSpread;
  named["wrong_sign_share"] = kWrongSignShare;
  named["search_depth"] = kSearchDepth<T>;
  named["gain_margin"] = kGainMargin;
  named["pivot_margin"] = kPivotMargin;
  named["stall_margin"] = kStallMargin;
  named["range_margin"] = kRangeMargin<T>;
  named["negligible_row"] = kNegligibleRow<T>;
  named["least_gain"] = kLeastGain<T>;
  named["least_restarted_gain"] = kLeastRestartedGain<T>;
  named["rank_tolerance"] = kRankTolerance<T>;
  named["rank_probe_residual"] = kRankProbeResidual;
  return named;
}

}  // namespace

void bind_tolerances(nb::module_& module) {
  module.def("tolerances",
             [](int bits) { return bits == 32 ? tolerances<float>() : tolerances<double>(); });
}

}  // namespace jax_sla
