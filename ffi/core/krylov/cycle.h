// A cycle is one run of a recurrence. It starts from a true residual r and d = 0, and improves
// the correction d towards A d = r until its own estimate of the residual meets a goal.
//
// A recurrence is a class with `run(team, system, r, d, cycle)`, which may overwrite r. Lanes that
// have stopped go on computing, perhaps with NaN, but their d is no longer written.
#pragma once

#include "core/across_lanes.h"
#include "core/preconditioners/preconditioner.h"
#include "core/team.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// What least squares is judged by: g = |A^H r|. But a small g allows errors of the condition number
// squared, so r must shrink as much as g, unless g / |r| does, as it will if A x = b has no
// solution.
template <class X>
struct NormalMeasure {
  X b_norm, normal_b_norm;

  JAX_SLA_ANYWHERE X operator()(X normal_norm, X residual_norm) const {
    const X shrunk = residual_norm / b_norm;
    return larger(smaller(normal_b_norm * shrunk, normal_norm / shrunk), normal_norm);
  }
};

// Recurrences take any type with these members, of which they use `rows`, `row_times`, `row_bound`
// and the ways to apply the preconditioner.
template <class P>
struct System {
  RowMatrix<P> matrix;
  RowMatrix<P> adjoint;  // for least squares
  Preconditioner<P> preconditioner;
};

template <class X>
struct Cycle {
  Mask<X> active;
  Bits<X> steps;  // of all cycles so far
  Word<X> max_steps;
  X goal;
  Mask<X> reached_goal;

  // The true norms at the start; those of the normal equations are for least squares.
  X residual_norm, normal_norm;
  NormalMeasure<X> measure;

  JAX_SLA_ANYWHERE bool is_running() const { return any_lane(active); }

  // Stops the lanes whose next step, of this size, is not finite.
  template <class P>
  JAX_SLA_ANYWHERE Mask<X> admit(P step) {
    return active = active & (taint(step) == 0);
  }

  JAX_SLA_ANYWHERE void stop_unless(Mask<X> sound) { active = active & sound; }

  // Records a step that left a residual of about this size.
  JAX_SLA_ANYWHERE void count(X estimate) {
    steps = select(active, steps + 1, steps);
    reached_goal = reached_goal | (active & (estimate <= goal));
    active = active & (estimate > goal) & (steps < max_steps);
  }
};

template <class X>
JAX_SLA_INLINE X hypotenuse(X a, X b) {
  return square_root(a * a + b * b);
}

// 1 / x, or 0 for x = 0: a Krylov space that is exhausted goes on with zero vectors.
template <class X>
JAX_SLA_INLINE X reciprocal_or_zero(X x) {
  return select(x == 0, X{}, reciprocal(x));
}

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
