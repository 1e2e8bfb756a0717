// Decides, from true residuals alone, when each lane stops and with what status.
// `_sparse/krylov/judge.py` makes the same decisions.
#pragma once

#include "core/krylov/cycle.h"
#include "core/solutions.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// The norm that the tolerance applies to, and its noise: eps times the same norm with every term
// made positive. Rounding x, or evaluating the residual, moves the norm by a fraction of that.
template <class X>
struct Reading {
  X value, noise;
};

template <class X>
class Judge {
  using F = Float<X>;
  static constexpr F kEpsilon = Limits<X>::epsilon();
  // A worse one at rounding level is more likely an x that has run off along a null vector.
  static constexpr F kWorstResidual = sizeof(F) == 4 ? 0.1 : 1e-4;

 public:
  X status = status_code<X>(Status::kRunning);

  // `at_zero` is the reading for x = 0.
  JAX_SLA_ANYWHERE Judge(Reading<X> at_zero, X tolerance)
      : reference_(at_zero.value),
        tolerance_(tolerance),
        ceiling_(larger(kWorstResidual * reference_, 2 * at_zero.noise)) {}

  JAX_SLA_ANYWHERE void settle(Mask<X> lanes, Status verdict) {
    status = select(is_running() & lanes, status_code<X>(verdict), status);
  }

  // Judges the iterate that `cycle` has left, and readies the next cycle.
  JAX_SLA_ANYWHERE void review(Reading<X> reading, Cycle<X>& cycle) {
    const auto [value, noise] = reading;
    const Mask<X> is_exact = (value == 0) & (noise <= std::sqrt(kEpsilon) * reference_);
    settle((value + noise / 4 <= tolerance_) | is_exact, Status::kSuccess);

    // Rounding is the limit if a cycle that claimed a gain of 4 did not give 2, or none was made.
    const Mask<X> claimed = cycle.reached_goal & (cycle.goal <= previous_ / 4);
    const Mask<X> is_spent = cycle.steps >= cycle.max_steps;
    const Mask<X> at_limit = (claimed & (value > previous_ / 2) & (value <= 64 * noise)) |
                             ((value > F(0.999) * previous_) & (value <= noise)) |
                             ((value <= noise / 4) & (tolerance_ < noise / 4)) |
                             (is_spent & (value <= larger(tolerance_, noise)));
    settle(at_limit & (value + noise / 4 < ceiling_), Status::kPrecisionLimit);

    // A solution that overflows is NON_FINITE; a recurrence that diverges has broken down.
    settle(cycle.reached_goal & (taint(value) != 0), Status::kNonFinite);
    settle(taint(value + noise) != 0, Status::kBreakdown);
    settle(is_spent, Status::kMaxIterations);
    // After no step at all, sums in another order can still move the value.
    settle(cycle.steps == previous_steps_, Status::kBreakdown);
    settle(magnitude(value - previous_) <= 4 * kEpsilon * value, Status::kBreakdown);

    // The goal leaves room for the noise, which grows with x. After a false alarm it is cautious.
    const X least = larger(tolerance_ / 2, noise / 16);
    const X goal = larger(tolerance_ - larger(noise / 4, 16 * kEpsilon * reference_), least);
    cycle.goal = select(cycle.reached_goal | (value <= goal), smaller(value / 4, least), goal);
    cycle.active = is_running();
    cycle.reached_goal = Mask<X>{};
    previous_ = value, previous_steps_ = cycle.steps;
  }

 private:
  JAX_SLA_ANYWHERE Mask<X> is_running() const { return status == status_code<X>(Status::kRunning); }

  X reference_, tolerance_;
  X ceiling_;  // above it, an iterate is not good for anything
  X previous_ = splat<X>(Limits<X>::infinity());
  Bits<X> previous_steps_ = ~Bits<X>{};
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
