"""The check behind every SUCCESS, and iterative refinement for solutions that miss it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, norm, normaliser, times_power
from jax_sla._dense.composed.products import times, times_precisely
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix

# In units of eps, as in `ffi/core/direct/refinement.h`.
NORMWISE_TOLERANCE, _COMPONENTWISE_TOLERANCE = 4, 1024
_MOST_STEPS = 12

Product = Callable[[jax.Array, jax.Array], jax.Array]
# (matrix, b, x, product) -> what a correction must make up for, and the shortfall
Check = Callable[[ScaledMatrix, jax.Array, jax.Array, Product], tuple[jax.Array, jax.Array]]


class Attempt(NamedTuple):
    """Solutions in the caller's scale. The shortfall is infinite if the factor is not trusted."""

    x: jax.Array
    shortfall: jax.Array
    steps: jax.Array
    residual: jax.Array


def shortfall(matrix: ScaledMatrix, b: jax.Array, x: jax.Array, r: jax.Array) -> jax.Array:
    """Zero if `x` passes two tests, and otherwise the normwise size, in eps, of what fails them.

    - Normwise, both in the caller's scale and as if all rows had unit sums.
    - Componentwise, so that a large unknown cannot hide an error in the small ones.
    """
    limits, sums = np.finfo(x.dtype), matrix.row_sums
    b, x, r = abs(b), abs(x), abs(r)
    misses = r / sums / (_peak(x) + _peak(b / sums) + limits.tiny)[..., None] / limits.eps
    normwise = jnp.maximum(_peak(misses), _unscaled_error(matrix, b, x, r) / limits.eps)
    allowed = _COMPONENTWISE_TOLERANCE * limits.eps * (b + times(abs(matrix.values), x))
    stands_out = r > allowed + limits.tiny / limits.eps
    local = _peak(jnp.where(stands_out, jnp.maximum(misses, limits.tiny), 0))
    normwise = jnp.where(jnp.isfinite(r).all(-1), normwise, jnp.nan)
    return jnp.where(normwise <= NORMWISE_TOLERANCE, local, normwise)


def _peak(sizes: jax.Array) -> jax.Array:
    return sizes.max(-1, initial=0)


def _unscaled_error(matrix: ScaledMatrix, b: jax.Array, x: jax.Array, r: jax.Array) -> jax.Array:
    """`|r| / (|A| |x| + |b|)` in the caller's scale, where only the logarithms are in range."""

    def log_peak(sizes: jax.Array, exponent: jax.Array) -> jax.Array:
        return (jnp.log2(sizes) + exponent.astype(sizes.dtype)).max(-1, initial=-jnp.inf)

    unit = normaliser(-matrix.columns)[..., None]
    weights = times_power(jnp.ones_like(matrix.columns, x.dtype), unit - matrix.columns)
    log_a = log_peak(times(abs(matrix.values), weights), -matrix.rows - unit)
    log_b, log_r = log_peak(b, -matrix.rows), log_peak(r, -matrix.rows)
    log_size = jnp.logaddexp2(log_a + log_peak(x, matrix.columns), log_b)
    return jnp.where(log_r == -jnp.inf, 0, jnp.exp2(log_r - log_size))


def check_equations(
    matrix: ScaledMatrix, b: jax.Array, x: jax.Array, product: Product
) -> tuple[jax.Array, jax.Array]:
    r = b - product(matrix.values, x)
    return r, shortfall(matrix, b, x, r)


def attempt(
    matrix: ScaledMatrix,
    b: jax.Array,
    solve: Callable[[jax.Array], jax.Array],
    is_trusted: jax.Array,
    check: Check = check_equations,
) -> Attempt:
    """Solves for the caller's `b`, by a function that solves with the scaled matrix."""
    limits = np.finfo(b.dtype)
    # This leaves a factor of 1 / eps^2 for x to grow into, and the rest for small unknowns.
    size = limits.maxexp - 2 * (limits.nmant + 1)
    shift = normaliser(exponents(b) + matrix.rows)[..., None] + size
    scaled_b = times_power(b, matrix.rows + shift)
    is_wanted = is_trusted & jnp.isfinite(b).all(-1)
    scaled_x, error, steps = _refined(matrix, scaled_b, solve, is_wanted, check)
    x = times_power(scaled_x, matrix.columns - shift)

    # Underflow is no failure, but the residual is that of what the caller gets.
    image = times(matrix.values, jnp.where(x == 0, 0, scaled_x))
    unit = normaliser(exponents(b))[..., None]
    b = times_power(b, unit)
    residual = norm(b - times_power(image, unit - matrix.rows - shift)) / jnp.maximum(norm(b), 0.5)
    error = jnp.where(is_trusted, jnp.fmin(error, limits.max), jnp.inf)
    return Attempt(x, error, steps, residual)


class _Progress(NamedTuple):
    step: jax.Array
    is_active: jax.Array
    x: jax.Array
    r: jax.Array
    shortfall: jax.Array
    steps: jax.Array


def _refined(
    matrix: ScaledMatrix,
    b: jax.Array,
    solve: Callable[[jax.Array], jax.Array],
    is_wanted: jax.Array,
    check: Check,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Improves each x until its shortfall is zero or stops halving, and then leaves it alone."""

    def improve(last: _Progress) -> _Progress:
        step, x = last.step + 1, last.x + solve(last.r)
        # Where x should be exactly zero its noise shrinks for ever, and fails the componentwise
        # test. So try zero; the next step brings back any entry that was not noise.
        noise = _peak(abs(x))[..., None] * np.finfo(x.dtype).eps
        x = jnp.where((step == 2) & (abs(x) < noise), 0, x)
        x = jnp.where(last.is_active[..., None], x, last.x)
        r, error = check(matrix, b, x, times_precisely)
        goal = jnp.where(step <= 2, jnp.inf, last.shortfall / 2)
        goes_on = last.is_active & (error > 0) & (error < goal) & (step < _MOST_STEPS)
        error = jnp.where(last.is_active, error, last.shortfall)
        return _Progress(step, goes_on, x, r, error, last.steps + last.is_active)

    x = solve(b)
    r, error = check(matrix, b, x, times)
    steps = jnp.zeros_like(error, np.int32)
    start = _Progress(jnp.int32(0), is_wanted & (error > 0), x, r, error, steps)
    end = jax.lax.while_loop(lambda now: now.is_active.any(), improve, start)
    return end.x, end.shortfall, end.steps
