"""A cycle is one run of a recurrence.

It starts from a true residual `r` and `d = 0`, and improves the correction `d` towards `A d = r`
until its own estimate of the residual meets a goal. A recurrence is a function
`run(system, r, cycle) -> (d, cycle)`. A member that has stopped goes on computing while others
run, perhaps with NaN, but its `d` is no longer written.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._native.loops import any_member, while_loop

_FIRST_WINDOW = 256


class StallDetector(NamedTuple):
    """Tracks the smallest residual in windows of steps. Each window doubles the steps so far."""

    has_stalled: Any
    first_step: Any
    least: Any
    previous_least: Any
    previous_gain: Any

    def record(self, active: Any, steps: Any, estimate: Any, least_gain: float) -> "StallDetector":
        """An iteration has stalled if two windows in a row gain little, and the gain is not rising.

        A window's gain is the share of the residual that it removes. At a steady rate of
        convergence, however slow, that doubles from one window to the next.
        """
        count, least = steps - self.first_step, jnp.fmin(estimate, self.least)
        ends = active & (count >= _FIRST_WINDOW) & (count & (count - 1) == 0)
        gain, before = jnp.maximum(1 - least / self.previous_least, 0), self.previous_gain
        is_slow = (jnp.maximum(gain, before) < least_gain) & (2 * gain <= 3 * before)
        return StallDetector(
            self.has_stalled | (ends & is_slow),
            self.first_step,
            jnp.where(ends, jnp.inf, jnp.where(active, least, self.least)),
            jnp.where(ends, least, self.previous_least),
            jnp.where(ends, gain, before),
        )


class Cycle(NamedTuple):
    active: Any
    steps: Any  # of all cycles so far
    max_steps: Any
    goal: Any
    estimate: Any  # the recurrence's own, after its last step
    reached_goal: Any
    stall: StallDetector
    condition: Any  # a lower bound on the condition number of A M, if the recurrence finds one

    @classmethod
    def start(cls, active: Any, steps: Any, max_steps: Any, goal: Any, size: Any) -> "Cycle":
        """A new cycle, for a residual whose norm is `size`."""
        # Unlike constants, these have the batch axes of a vmap, so JAX need not trace loops again.
        never, zero = active & ~active, jnp.where(active, 0, jnp.zeros_like(size))
        stall = StallDetector(never, steps, zero + jnp.inf, zero + jnp.inf, zero)
        is_zero = active & (size == 0)
        return cls(active & ~is_zero, steps, max_steps, goal, size, is_zero, stall, zero)

    def stop_unless(self, is_sound: jax.Array) -> "Cycle":
        return self._replace(active=self.active & is_sound)

    def admit(self, step: jax.Array) -> "Cycle":
        """Stops a member whose next step, of this size, is not finite."""
        return self.stop_unless(jnp.isfinite(step))

    def advanced(self, d: jax.Array, change: jax.Array) -> jax.Array:
        return jnp.where(self.active, d + change, d)

    def record(self, estimate: jax.Array, least_gain: float | None = None) -> "Cycle":
        """Counts a step that left about this residual norm. `least_gain` turns on stall tests."""
        steps, stall = self.steps + self.active, self.stall
        active = self.active & (estimate > self.goal) & (steps < self.max_steps)
        if least_gain is not None:
            stall = stall.record(self.active, steps, estimate, least_gain)
            active &= ~stall.has_stalled
        return self._replace(
            active=active,
            steps=steps,
            estimate=jnp.where(self.active, estimate, self.estimate),
            reached_goal=self.reached_goal | (self.active & (estimate <= self.goal)),
            stall=stall,
        )


# Takes a residual that has reached its goal, and its norm. Gives a lower goal, or NaN to stop.
LowerGoal = Callable[[jax.Array, jax.Array], jax.Array]


def iterate(
    step: Callable[..., Any],
    cycle: Cycle,
    d: jax.Array,
    *state: Any,
    lower_goal: LowerGoal | None = None,
) -> Any:
    """Repeats `step(cycle, d, *state)` until no member is active, and returns `d` and the cycle.

    CG and MINRES lose much by a restart, so they pass `lower_goal`, which lets the cycle continue
    if its goal proves too loose. Their state must begin with the residual.
    """

    def confirmed_step(before: Cycle, *carried: Any) -> tuple[Any, ...]:
        assert lower_goal is not None
        cycle, d, r, *rest = step(before, *carried)
        is_due = before.active & cycle.reached_goal & (cycle.steps < cycle.max_steps)
        size = cycle.estimate
        goal = jax.lax.cond(any_member(is_due), lower_goal, lambda *_: size * jnp.nan, r, size)
        goes_on = is_due & (goal < size)
        cycle = cycle._replace(
            active=cycle.active | goes_on,
            goal=jnp.where(goes_on, goal, cycle.goal),
            reached_goal=cycle.reached_goal & ~goes_on,
        )
        return cycle, d, r, *rest

    body = step if lower_goal is None else confirmed_step
    cycle, d, *_ = while_loop(lambda cycle, *_: any_member(cycle.active), body, (cycle, d, *state))
    return d, cycle


def reciprocal_or_zero(value: jax.Array) -> jax.Array:
    """`1 / value`, or 0, so that an exhausted Krylov space gives zero vectors and not NaN."""
    return jnp.where(value == 0, 0, 1 / value)
