"""Statuses, and what failed members hold: `ffi/core/solutions.h` for composed routines."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense.composed.refinement import NORMWISE_TOLERANCE, Attempt
from jax_sla._solving.failure import Policy
from jax_sla._status import Status


def first_status(*findings: tuple[jax.Array, Status]) -> jax.Array:
    """The status of the first finding that holds, or SUCCESS."""
    status = jnp.int32(Status.SUCCESS)
    for holds, cause in reversed(findings):
        status = jnp.where(holds, jnp.int32(cause), status)
    return status


def filled(
    result: jax.Array, status: jax.Array, residual: jax.Array, failure_fill: int
) -> tuple[jax.Array, jax.Array]:
    """The result and its residual. Without a factor, the last iterate is zero."""
    core = tuple(range(status.ndim, result.ndim))
    is_ok = status == Status.SUCCESS.value
    had_factor = (status == Status.SINGULAR.value) | (status == Status.BREAKDOWN.value)
    has_iterate = is_ok | (had_factor & jnp.isfinite(residual))
    residual = jnp.where(has_iterate, residual, 1)
    residual = jnp.where(status == Status.NON_FINITE.value, jnp.nan, residual)
    if failure_fill == Policy.KEEP.fill:
        return jnp.where(jnp.expand_dims(has_iterate, core), result, 0), residual
    nan = complex(np.nan, np.nan) if jnp.iscomplexobj(result) else np.nan
    return jnp.where(jnp.expand_dims(is_ok, core), result, nan), residual


def filled_solutions(
    x: jax.Array,
    status: jax.Array,
    residual: jax.Array,
    b: jax.Array,
    is_finite: jax.Array,
    failure_fill: int,
) -> tuple[jax.Array, jax.Array]:
    """`filled`, where zero solves `b = 0`."""
    x, residual = filled(x, status, residual, failure_fill)
    is_zero = (b == 0).all(-1)
    if failure_fill == Policy.DERIVATIVE.fill:
        x = jnp.where(is_zero[..., None], 0, x)
    return x, jnp.where(is_zero & is_finite, 0, residual)


def report_solutions(
    found: Attempt, b: jax.Array, is_finite: jax.Array, pivoted: jax.Array, failure_fill: int
) -> list[jax.Array]:
    """`x` and the fields of `SolveInfo`. `is_finite` covers the matrix and `b`."""
    status = first_status(
        (~is_finite, Status.NON_FINITE),
        (jnp.isinf(found.shortfall), Status.SINGULAR),
        (found.shortfall > NORMWISE_TOLERANCE, Status.BREAKDOWN),
        (~jnp.isfinite(found.x).all(-1), Status.NON_FINITE),
    )
    x, residual = filled_solutions(found.x, status, found.residual, b, is_finite, failure_fill)
    return [x, status, found.steps, residual, pivoted, jnp.full_like(residual, jnp.inf)]
