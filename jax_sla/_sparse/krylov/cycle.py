"""A cycle is one run of a recurrence.

It starts from a true residual `r` and `d = 0`, and improves the correction `d` towards `A d = r`
until its own estimate of the residual meets a goal. A recurrence is a function
`run(system, r, cycle) -> (d, cycle)`. A member that has stopped goes on computing while others
run, perhaps with NaN, but its `d` is no longer written.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._sparse.linear_map import LinearMap
from jax_sla._sparse.loops import any_member, while_loop
from jax_sla._sparse.operators import Shape


@dataclasses.dataclass(frozen=True)
class System:
    matrix: LinearMap  # A times `scale`
    bound: LinearMap  # its magnitudes
    preconditioner: LinearMap
    shape: Shape
    scale: jax.Array
    preconditions_left: bool  # in least squares; the other methods settle that themselves


class Cycle(NamedTuple):
    active: Any
    steps: Any  # of all cycles so far
    max_steps: Any
    goal: Any
    reached_goal: Any

    def admit(self, step: jax.Array) -> "Cycle":
        """Stops a member whose next step, of this size, is not finite."""
        return self._replace(active=self.active & jnp.isfinite(step))

    def advanced(self, d: jax.Array, change: jax.Array) -> jax.Array:
        return jnp.where(self.active, d + change, d)

    def record(self, estimate: jax.Array) -> "Cycle":
        """Counts a step that left a residual of about this size."""
        steps = self.steps + self.active
        return self._replace(
            steps=steps,
            reached_goal=self.reached_goal | (self.active & (estimate <= self.goal)),
            active=self.active & (estimate > self.goal) & (steps < self.max_steps),
        )


def iterate(step: Callable[..., Any], cycle: Cycle, d: jax.Array, *state: Any) -> Any:
    """Repeats `step(cycle, d, *state)` until no member is active, and returns `d` and the cycle."""
    cycle, d, *_ = while_loop(lambda cycle, *_: any_member(cycle.active), step, (cycle, d, *state))
    return d, cycle


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.vdot(a, b, precision="highest")


def norm(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(inner(vector, vector).real)


def reciprocal_or_zero(value: jax.Array) -> jax.Array:
    """So that a Krylov space that is exhausted goes on with zero vectors."""
    return jnp.where(value == 0, 0, 1 / value)
