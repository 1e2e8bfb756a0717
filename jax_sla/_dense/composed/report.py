"""What failed members hold: `ffi/core/solutions.h` for composed routines."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.refinement import Attempt
from jax_sla._solving.failure import Policy
from jax_sla._status import Status

_HAD_FACTOR = np.array([Status.SINGULAR, Status.BREAKDOWN, Status.ILL_CONDITIONED], np.int32)


def filled(
    result: jax.Array, status: jax.Array, residual: jax.Array, error: jax.Array, failure_fill: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The result, its residual and its error. Without a factor, the last iterate is zero."""
    core = tuple(range(status.ndim, result.ndim))
    is_ok = status == Status.SUCCESS.value
    has_iterate = is_ok | (jnp.isin(status, _HAD_FACTOR) & jnp.isfinite(residual))
    residual = jnp.where(has_iterate, residual, 1)
    residual = jnp.where(status == Status.NON_FINITE.value, jnp.nan, residual)
    error = jnp.where(has_iterate & ~jnp.isnan(error), error, jnp.inf)
    if failure_fill == Policy.KEEP.fill:
        return jnp.where(jnp.expand_dims(has_iterate, core), result, 0), residual, error
    nan = complex(np.nan, np.nan) if jnp.iscomplexobj(result) else np.nan
    return jnp.where(jnp.expand_dims(is_ok, core), result, nan), residual, error


def filled_solutions(
    x: jax.Array,
    status: jax.Array,
    residual: jax.Array,
    error: jax.Array,
    b: jax.Array,
    is_finite: jax.Array,
    failure_fill: int,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`filled`, where zero solves `b = 0`."""
    x, residual, error = filled(x, status, residual, error, failure_fill)
    is_zero = (b == 0).all(-1)
    if failure_fill == Policy.DERIVATIVE.fill:
        x = jnp.where(is_zero[..., None], 0, x)
    return x, jnp.where(is_zero & is_finite, 0, residual), error


def report_solutions(
    found: Attempt, b: jax.Array, is_finite: jax.Array, pivoted: jax.Array, failure_fill: int
) -> list[jax.Array]:
    """`x` and the fields of `SolveInfo`. `is_finite` covers the matrix and `b`."""
    status = found.status(is_finite)
    x, residual, error = filled_solutions(
        found.x, status, found.residual, found.error, b, is_finite, failure_fill
    )
    return [x, status, found.steps, residual, pivoted, error]
