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
  named["factor_tolerance"] = kFactorTolerance<T>;
  return named;
}

}  // namespace

void bind_tolerances(nb::module_& module) {
  module.def("tolerances",
             [](int bits) { return bits == 32 ? tolerances<float>() : tolerances<double>(); });
}

}  // namespace jax_sla
