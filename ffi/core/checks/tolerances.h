// Every tolerance of the checks. Python reads them through `cpu/tolerance_bindings.cc`.
#pragma once

#include "core/number.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

template <class P>
constexpr Float<P> by_precision(double in_single, double in_double) {
  return static_cast<Float<P>>(sizeof(Float<P>) == 4 ? in_single : in_double);
}

// The relative error of x, in the largest magnitude. A solve works on until it meets the first,
// and is never ok above the second.
template <class P>
inline constexpr Float<P> kTargetError = by_precision<P>(1e-4, 1e-7);
template <class P>
inline constexpr Float<P> kWorstError = by_precision<P>(1e-2, 1e-4);

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
