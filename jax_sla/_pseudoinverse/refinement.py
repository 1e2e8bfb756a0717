"""Refinement around a square solver whose checks do not cover the answer.

That solver vouches for its own unknown as a whole. The answer is a part or a projection of that,
and may be far smaller. So corrections from precise residuals measure the error of the answer.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import norm
from jax_sla._checks.tolerances import tolerances
from jax_sla._native.loops import while_loop
from jax_sla._solving.failure import Policy, filled
from jax_sla._status import LAST_OK, Status

_MOST_STEPS = 10


class Solution(NamedTuple):
    """What a solver's `apply` returns. All but `x` are `[..., 1]`."""

    x: jax.Array
    status: jax.Array
    iterations: jax.Array
    residual: jax.Array
    pivoted: jax.Array
    error: jax.Array

    @property
    def ok(self) -> jax.Array:
        return self.status <= LAST_OK

    def failing(self, where: jax.Array, status: jax.Array | Status) -> "Solution":
        """With this status for those that were ok."""
        return self._replace(status=jnp.where(self.ok & where, jnp.int32(status), self.status))

    def reported(self, x: jax.Array, b: jax.Array, r: jax.Array, policy: Policy) -> "Solution":
        """With the answer `x` for `b`, whose residual is `r`, after the last checks."""
        is_estimated = jnp.isfinite(self.error)
        is_inaccurate = is_estimated & (self.error > tolerances(x.dtype).worst_error)
        checked = self.failing(is_inaccurate, Status.ILL_CONDITIONED)
        checked = checked.failing(~jnp.isfinite(x).all(-1, keepdims=True), Status.NON_FINITE)
        size = norm(b)
        residual = (norm(r) / jnp.where(size == 0, 1, size))[..., None]
        return checked._replace(x=filled(x, checked.status, b, policy), residual=residual)


def refined(
    first: Solution,
    residual: Callable[[jax.Array, jax.Array], jax.Array],
    solve: Callable[[jax.Array], Solution],
    relative_error: Callable[[jax.Array, jax.Array], jax.Array],
) -> Solution:
    """Refines the solutions whose error is above the target, unless it was not estimated.

    `residual(x, step)` is precise. `relative_error(error, x)` turns the errors of the entries of
    `x` into that of the answer.
    """
    limits = jnp.finfo(first.x.dtype)
    target = tolerances(first.x.dtype).target_error

    def improve(step: jax.Array, is_active: jax.Array, last: jax.Array, now: Solution) -> tuple:
        d = solve(jnp.where(is_active, residual(now.x, step), 0))
        is_active &= d.ok
        x = now.x + d.x
        slack = d.error * abs(d.x).max(-1, keepdims=True, initial=0)
        change = jnp.fmin(relative_error(abs(d.x) + slack, x)[..., None], limits.max)
        # Corrections that have stopped shrinking are noise, so one alone may be small by chance.
        shrinks = change < last / 2
        error = jnp.where(shrinks, change, jnp.maximum(change, last)) + limits.eps
        steps = now.iterations + d.iterations + 1
        better = Solution(x, now.status, steps, now.residual, now.pivoted | d.pivoted, error)
        now = jax.tree.map(lambda *both: jnp.where(is_active, *both), better, now)
        return step + 1, is_active & shrinks & (error > target), change, now

    def goes_on(step: jax.Array, is_active: jax.Array, *_: jax.Array) -> jax.Array:
        return (step < _MOST_STEPS) & is_active.any()

    is_active = first.ok & (first.error > target) & jnp.isfinite(first.error)
    start = jnp.int32(0), is_active, jnp.full_like(first.error, jnp.inf), first
    return while_loop(goes_on, improve, start)[-1]
