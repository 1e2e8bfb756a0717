"""Decides, from true residuals alone, when a system stops and with what status.

`ffi/core/krylov/judge.h` makes the same decisions, and gives the reasons.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._sparse.krylov.cycle import Cycle
from jax_sla._status import Status

RUNNING = -3


class Reading(NamedTuple):
    value: jax.Array  # the norm that the tolerance applies to
    noise: jax.Array  # eps times the same norm with every term made positive
    residual: jax.Array
    normal_norm: jax.Array  # |A^H r|, for least squares


@dataclasses.dataclass(frozen=True)
class Judge:
    at_zero: Reading
    tolerance: jax.Array

    def review(
        self,
        reading: Reading,
        previous: Any,
        status: jax.Array,
        cycle: Cycle,
        has_moved: Any = True,
    ) -> tuple[jax.Array, Cycle]:
        """The status of the iterate that `cycle` has left, and the next cycle."""
        value, noise, tolerance = reading.value, reading.noise, self.tolerance
        reference, eps = self.at_zero.value, float(jnp.finfo(value.dtype).eps)
        is_exact = (value == 0) & (noise <= eps**0.5 * reference)
        claimed = cycle.reached_goal & (cycle.goal <= previous / 4)
        is_spent = cycle.steps >= cycle.max_steps
        at_limit = (
            (claimed & (value > previous / 2) & (value <= 64 * noise))
            | ((value > 0.999 * previous) & (value <= noise))
            | ((value <= noise / 4) & (tolerance < noise / 4))
            | (is_spent & (value <= jnp.maximum(tolerance, noise)))
        )
        worst_residual = 0.1 if value.dtype.itemsize == 4 else 1e-4
        ceiling = jnp.maximum(worst_residual * reference, 2 * self.at_zero.noise)
        for applies, verdict in [
            ((value + noise / 4 <= tolerance) | is_exact, Status.SUCCESS),
            (at_limit & (value + noise / 4 < ceiling), Status.PRECISION_LIMIT),
            (cycle.reached_goal & ~jnp.isfinite(value), Status.NON_FINITE),
            (~jnp.isfinite(value + noise), Status.BREAKDOWN),
            (is_spent, Status.MAX_ITERATIONS),
            (
                jnp.logical_not(has_moved) | (abs(value - previous) <= 4 * eps * value),
                Status.BREAKDOWN,
            ),
        ]:
            status = jnp.where((status == RUNNING) & applies, verdict.value, status)

        least = jnp.maximum(tolerance / 2, noise / 16)
        goal = jnp.maximum(tolerance - jnp.maximum(noise / 4, 16 * eps * reference), least)
        goal = jnp.where(cycle.reached_goal | (value <= goal), jnp.minimum(value / 4, least), goal)
        return status, cycle._replace(active=status == RUNNING, goal=goal, reached_goal=False)
