// A cycle is one run of a recurrence. It starts from a true residual r, and adds A^-1 r to the
// correction d, until its own estimate of the residual meets a goal.
//
// A recurrence is a class with `run(team, system, r, d, cycle)`, which may overwrite r. Lanes that
// have stopped go on computing, perhaps with NaN, but their d is no longer written.
//
// CG and MINRES lose much by a restart. So they also take `confirm`, and call `confirm(r)` after
// each step. It may lower a goal that proves too high, and let the cycle go on.
#pragma once

#include "core/krylov/system.h"
#include "core/team.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The size of a least-squares residual. It is g = |A^H r|, but a small g alone allows errors of the
// condition number squared. So |r| must shrink as much as g does, unless g / |r| shrinks, as it
// will if A x = b has no solution.
template <class X>
struct NormalMeasure {
  X b_norm, normal_b_norm;

  JAX_SLA_ANYWHERE X operator()(X normal_norm, X residual_norm) const {
    const X shrunk = residual_norm / b_norm;
    return larger(smaller(normal_b_norm * shrunk, normal_norm / shrunk), normal_norm);
  }
};

// Tracks the least residual over windows of steps, each as long as all earlier ones together.
template <class X>
class StallDetector {
 public:
  Mask<X> has_stalled{};

  // An iteration has stalled if two windows in turn gain less than this share, and the gain does
  // not grow. One that converges at a steady rate, however slow, doubles its gain each time.
  JAX_SLA_ANYWHERE void record(Mask<X> active, X estimate, Float<X> least_gain) {
    steps_ = select(active, steps_ + 1, steps_);
    least_ = select(active, smaller(estimate, least_), least_);
    const Mask<X> ends = active & (steps_ >= kFirstWindow) & ((steps_ & (steps_ - 1)) == 0);
    if (!any_lane(ends)) return;
    const X gain = larger(1 - least_ / previous_least_, X{});
    has_stalled = has_stalled | (ends & (larger(gain, previous_gain_) < least_gain) &
                                 (2 * gain <= 3 * previous_gain_));
    previous_gain_ = select(ends, gain, previous_gain_);
    previous_least_ = select(ends, least_, previous_least_);
    least_ = select(ends, splat<X>(Limits<X>::infinity()), least_);
  }

 private:
  static constexpr Word<X> kFirstWindow = 256;

  Bits<X> steps_{};
  X least_ = splat<X>(Limits<X>::infinity()), previous_least_ = least_, previous_gain_{};
};

template <class X>
struct Cycle {
  Mask<X> active;
  Bits<X> steps, max_steps;  // of all cycles so far
  X goal;
  X residual_norm;  // the true one at the start
  X estimate;       // the recurrence's own, after its last step
  Mask<X> reached_goal;
  StallDetector<X> stall;
  X condition;  // a lower bound on that of A M in the Krylov space, if the recurrence finds one

  // For least squares. It stops once |A^H r| is this share of |A| |r|, since further steps could
  // only pick up the null space.
  X rank_tolerance;
  NormalMeasure<X> measure;

  JAX_SLA_ANYWHERE bool is_running() const { return any_lane(active); }

  // Stops the lanes whose next step, of this size, is not finite.
  template <class P>
  JAX_SLA_ANYWHERE Mask<X> admit(P step) {
    return active = active & (taint(step) == 0);
  }

  JAX_SLA_ANYWHERE void stop_unless(Mask<X> sound) { active = active & sound; }

  // Records a step that left a residual of about this size.
  JAX_SLA_ANYWHERE void count(X size) {
    steps = select(active, steps + 1, steps);
    estimate = select(active, size, estimate);
    reached_goal = reached_goal | (active & (size <= goal));
    active = active & (size > goal) & (steps < max_steps);
  }

  // The same, for a recurrence that may stall.
  JAX_SLA_ANYWHERE void count(X size, Float<X> least_gain) {
    stall.record(active, size, least_gain);
    count(size);
    stop_unless(!stall.has_stalled);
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

// top / bottom, where 0 / 0 is 0.
template <class X>
JAX_SLA_INLINE X ratio(X top, X bottom) {
  return select(top == 0, X{}, top / bottom);
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
