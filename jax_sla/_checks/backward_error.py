"""The backward error of a solution: how much the equations must change to make it exact."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import normaliser, peak, power_of_two
from jax_sla._checks.products import times
from jax_sla._checks.scaled_matrix import ScaledMatrix
from jax_sla._checks.tolerances import tolerances


def excess_backward_error(
    matrix: ScaledMatrix, b: jax.Array, x: jax.Array, r: jax.Array
) -> jax.Array:
    """Zero if `x` passes both tests below, and otherwise the normwise size of what fails them.

    - The normwise error must be small, both in the caller's scale and with rows scaled to unit sum.
    - So must the componentwise error, so that a large unknown cannot hide an error in small ones.
    """
    limits, allowed, sums = np.finfo(x.dtype), tolerances(x.dtype), matrix.row_sums
    b, x, r = abs(b), abs(x), abs(r)
    misses = r / sums / (peak(x) + peak(b / sums) + limits.tiny)[..., None]
    normwise = jnp.maximum(peak(misses), _unscaled_error(matrix, b, x, r))
    terms = b + times(abs(matrix.values), x)
    stands_out = r > allowed.componentwise_tolerance * terms + limits.tiny / limits.eps
    local = peak(jnp.where(stands_out, jnp.maximum(misses, limits.tiny), 0))
    normwise = jnp.where(jnp.isfinite(r).all(-1), normwise, jnp.nan)
    return jnp.where(normwise <= allowed.normwise_tolerance, local, normwise)


def _unscaled_error(matrix: ScaledMatrix, b: jax.Array, x: jax.Array, r: jax.Array) -> jax.Array:
    """`|r| / (|A| |x| + |b|)` in the caller's scale. It uses logarithms to avoid overflow."""

    def log_peak(sizes: jax.Array, exponent: jax.Array) -> jax.Array:
        return (jnp.log2(sizes) + exponent.astype(sizes.dtype)).max(-1, initial=-jnp.inf)

    unit = normaliser(-matrix.columns)[..., None]
    weights = power_of_two(unit - matrix.columns, x.dtype)
    log_a = log_peak(times(abs(matrix.values), weights), -matrix.rows - unit)
    log_b, log_r = log_peak(b, -matrix.rows), log_peak(r, -matrix.rows)
    log_size = jnp.logaddexp2(log_a + log_peak(x, matrix.columns), log_b)
    return jnp.where(log_r == -jnp.inf, 0, jnp.exp2(log_r - log_size))
