"""Estimates the error of a solution, and refines it if that misses the target.

The first solution is accepted if a bound from the condition number shows that it is accurate.
Otherwise it is refined as in LAPACK's xGESVXX: the residual and the solution are held in twice the
working precision, so each correction is nearly the error itself. The last one is the estimate.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import Pair, two_sum
from jax_sla._checks.powers import exponents, norm, normaliser, peak, times_power
from jax_sla._checks.tolerances import tolerances
from jax_sla._native.loops import select
from jax_sla._status import Status, first_status


class System(Protocol):
    """Scaled equations with a factorisation. An *excess* is an `excess_backward_error`."""

    @property
    def scales(self) -> Pair:
        """The exponents of the rows and of the columns, as in `ScaledMatrix`."""

    def first_solution(self, b: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """`x`, a bound on the error of its entries, and its excess."""

    def correction(self, b: jax.Array, x: Pair) -> tuple[jax.Array, jax.Array]:
        """The `d` that solves `A d = b - A x`, for a precise residual, and the excess of `x`."""

    def relative_error(self, error: jax.Array, x: jax.Array) -> jax.Array:
        """One number for each solution, from the errors of its entries."""

    def hidden_error(self, x: jax.Array) -> jax.Array:
        """The relative error that no correction shows, since a precise residual is rounded too."""

    def image(self, x: jax.Array) -> jax.Array:
        """`A x`, as it is subtracted from `b` for the residual that is reported."""


class Attempt(NamedTuple):
    """Solutions in the caller's scale. Without a trusted factor, excess and error are infinite."""

    x: jax.Array
    excess: jax.Array
    error: jax.Array
    steps: jax.Array
    residual: jax.Array

    @property
    def is_settled(self) -> jax.Array:
        """Whether the solution is accurate, so that no other factorisation need be tried."""
        return _is_settled(self.excess, self.error)

    def status(self, is_finite: jax.Array) -> jax.Array:
        """The status of each solution. `is_finite` is true if its matrix and `b` are finite."""
        allowed = tolerances(self.x.dtype)
        return first_status(
            (~is_finite, Status.NON_FINITE),
            (jnp.isinf(self.excess), Status.SINGULAR),
            (self.excess > allowed.normwise_tolerance, Status.BREAKDOWN),
            (self.error > allowed.worst_error, Status.ILL_CONDITIONED),
            (~jnp.isfinite(self.x).all(-1), Status.NON_FINITE),
        )

    def or_better(self, other: "Attempt") -> "Attempt":
        ours, theirs = (jnp.maximum(each.excess, each.error) for each in (self, other))
        wins = other.is_settled | (theirs < ours)
        rest = select(wins, other[1:], self[1:])
        return Attempt(jnp.where(wins[..., None], other.x, self.x), *rest)


def relative_error(error: jax.Array, x: jax.Array, columns: jax.Array) -> jax.Array:
    """`max |error| / max |x|`, in the scaled units or in the caller's, whichever is larger."""

    def ratio(error: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.where((error == 0).all(-1), 0, peak(error) / peak(x))

    shift = columns + normaliser(exponents(x) + columns)[..., None]
    return jnp.maximum(ratio(error, x), ratio(times_power(error, shift), times_power(x, shift)))


def attempt(system: System, b: jax.Array, is_trusted: jax.Array) -> Attempt:
    """Solves for the caller's `b`."""
    limits, (rows, columns) = np.finfo(b.dtype), system.scales
    # b is scaled as high as leaves x room to grow by 1 / eps^2, so small unknowns do not underflow.
    size = limits.maxexp - 2 * (limits.nmant + 1)
    shift = normaliser(exponents(b) + rows)[..., None] + size
    is_wanted = is_trusted & jnp.isfinite(b).all(-1)
    scaled_x, excess, error, steps = _refined(system, times_power(b, rows + shift), is_wanted)
    x = times_power(scaled_x, columns - shift)

    # Underflow is no failure, but the residual is that of what the caller gets.
    image = system.image(jnp.where(x == 0, 0, scaled_x))
    unit = normaliser(exponents(b))[..., None]
    b = times_power(b, unit)
    residual = norm(b - times_power(image, unit - rows - shift)) / jnp.maximum(norm(b), 0.5)
    excess = jnp.where(is_trusted, jnp.fmin(excess, limits.max), jnp.inf)
    error = jnp.where(is_trusted, jnp.fmin(error, limits.max), jnp.inf)
    return Attempt(x, excess, error, steps, residual)


def _is_settled(excess: jax.Array, error: jax.Array) -> jax.Array:
    return (excess == 0) & (error <= tolerances(error.dtype).target_error)


class _Progress(NamedTuple):
    step: jax.Array
    is_active: jax.Array
    x: Pair
    correction: jax.Array  # not yet added
    change: jax.Array  # its relative size
    excess: jax.Array
    error: jax.Array
    steps: jax.Array


def _refined(
    system: System, b: jax.Array, is_wanted: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """`x`, its excess and error, and the steps taken. A solution that is done is left alone."""
    eps, most_steps = np.finfo(b.dtype).eps, tolerances(b.dtype).max_refinements

    def improve(last: _Progress) -> _Progress:
        """Step 0 adds nothing, and only finds the first correction."""
        x = _corrected(last.x, jnp.where(last.is_active[..., None], last.correction, 0))
        correction, excess = system.correction(b, x)
        change = system.relative_error(correction, x[0])
        has_converged = (change <= eps) & (last.step > 0)
        # Corrections that have not died out are mostly noise, so one alone may be small by chance.
        error = jnp.where(has_converged, change, 2 * jnp.maximum(change, last.change))
        is_done = (has_converged & (excess == 0)) | jnp.isnan(change) | (last.step == most_steps)
        report = zip((excess, error, last.step), (last.excess, last.error, last.steps), strict=True)
        excess, error, steps = (jnp.where(last.is_active, *pair) for pair in report)
        goes_on = last.is_active & ~is_done
        return _Progress(last.step + 1, goes_on, x, correction, change, excess, error, steps)

    x, bound, excess = system.first_solution(b)
    error, zero = system.relative_error(bound, x), jnp.zeros_like(x)
    is_active, steps = is_wanted & ~_is_settled(excess, error), jnp.zeros_like(error, np.int32)
    start = _Progress(jnp.int32(0), is_active, (x, zero), zero, error, excess, error, steps)
    end = jax.lax.while_loop(lambda now: now.is_active.any(), improve, start)

    def find_hidden() -> jax.Array:
        return jnp.where(end.steps > 0, eps + system.hidden_error(end.x[0]), 0)

    hidden = jax.lax.cond((end.steps > 0).any(), find_hidden, lambda: jnp.zeros_like(end.error))
    return end.x[0], end.excess, end.error + hidden, end.steps


def _corrected(x: Pair, correction: jax.Array) -> Pair:
    """`x + correction`, with zero for each negligible entry that the correction mostly cancels.

    Where the solution is exactly zero, noise would shrink for ever and fail the componentwise test.
    The next step brings back any entry that was not noise.
    """
    high, low = two_sum(x[0], x[1] + correction)
    negligible = peak(high)[..., None] * np.finfo(high.dtype).eps
    is_noise = abs(high) < jnp.minimum(abs(correction) / 2, negligible)
    return jnp.where(is_noise, 0, high), jnp.where(is_noise, 0, low)
