// The parts of scaling that sparse and dense factorisations share. The checks of a direct solve
// take any scaled matrix that has `team`, `size`, `rows`, `columns`, `find_residual` and
// `find_residual_precisely`.
#pragma once

#include "core/checks/tolerances.h"
#include "core/solutions.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The `Array` of a CPU. A GPU uses `Strided` instead.
template <class T>
using Pointer = T*;

// The rows, or the columns, of a scaled matrix.
template <class X, template <class> class Array = Pointer>
struct Axis {
  const int32_t* position;  // of each original index
  Array<X> scale;
  Array<X> weight;  // between 1 and 2 over the scaled line's sum of magnitudes
};

// What scaling a matrix shows about it.
template <class P>
struct Findings {
  Mask<P> finite;
  Mask<P> has_structure;  // its symmetry, up to rounding
};

template <class X>
struct PivotExtremes {
  X least = splat<X>(1);     // real part
  X smallest = splat<X>(1);  // magnitude

  JAX_SLA_INLINE PivotExtremes operator+(PivotExtremes other) const {
    return {smaller(least, other.least), smaller(smallest, other.smallest)};
  }

  // Records a pivot, and returns the one to use. One that is zero to working precision becomes
  // sqrt(eps). That factors a nearby matrix, from which refinement usually still reaches the
  // solution. The probe shows whether it will.
  template <class P>
  JAX_SLA_INLINE P admit(P pivot, bool is_real) {
    if (is_real) pivot = from_real<P>(real_part(pivot));
    *this = PivotExtremes{real_part(pivot), magnitude(pivot)} + *this;
    const P stand_in = from_real<P>(splat<X>(kRootEpsilon<P>));
    return select(magnitude(pivot) < Limits<P>::epsilon(), stand_in, pivot);
  }
};

// Symmetric scales are square roots, so their product is in range. Of two others the larger is
// applied first. That cannot overflow, since the result is near 1 and the smaller scale is normal.
template <bool kGeneral, class P, class X>
JAX_SLA_INLINE P scaled_entry(P entry, X by_row, X by_column) {
  if constexpr (kGeneral) {
    return entry * larger(by_row, by_column) * smaller(by_row, by_column);
  } else {
    return entry * (by_row * by_column);
  }
}

template <class Matrix, class P>
JAX_SLA_INLINE P scaled_entry(const Matrix& matrix, int64_t row, int64_t column, P entry) {
  return scaled_entry<true>(entry, matrix.rows().scale[row], matrix.columns().scale[column]);
}

// The `adjust` of a forward solve that is not a probe.
inline constexpr auto kUnadjusted = [](int64_t, auto value) { return value; };

}  // namespace jax_sla::inline JAX_SLA_TARGET
