"""Tells whether an iterate is a root. `J` is the factor of a Jacobian, and `step` is `J^-1 f`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude, peak, ratio
from jax_sla._checks.probe import irregular
from jax_sla._checks.tolerances import tolerances
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._native.loops import any_member, while_loop
from jax_sla._sparse.factor import Factor
from jax_sla._status import SolveInfo


def unsettled_rows(
    f: VectorFunction, J: Factor, x: jax.Array, r: jax.Array, step: jax.Array
) -> jax.Array:
    """Weights for the equations that the step would not meet, relative to their own terms.

    No norm of `x` shows an unknown that is tiny in its units, and still far from converged. An
    equation is excused if it does not follow J over a small move, for then it is only noise.
    """
    target = tolerances(x.dtype).target_error
    move = (x + target * x * irregular(len(x), x.real.dtype)) - x
    after, up, down = map(f, (x - step, x + move, x - move))
    change, terms = J._matrix @ move, sum_of_terms(J, abs(x) + abs(step))
    noise = jnp.maximum(abs(up - r - change), abs(r - down - change))
    is_unsettled = (64 * noise < abs(change)) & ~(abs(after) <= 8 * target * terms)
    return jnp.where(is_unsettled, 1 / terms, 0)


def error_of_root(
    f: VectorFunction, J: Factor, x: jax.Array, step: jax.Array, wanted: jax.Array
) -> jax.Array:
    """The relative error of `x`, or infinity if no regular root is shown to be near.

    A small correction proves little, since rounding can make `f` zero far from a root. So `x`
    is moved each way, and a Newton step must bring it back. What that step misses is the error
    of `x`, the noise of `f` and its curvature. The curvature gives the error of a derivative,
    which corrects once for J being a `step` away from `x`.
    """
    limits, eps, size = tolerances(x.dtype), np.finfo(x.dtype).eps, peak(x)
    # A longer move rises above more noise, and a shorter one stays clear of a sharp bend.
    shares = np.array([limits.target_error, limits.worst_error / 2, limits.target_error / 16])
    move = x * irregular(len(x), eps.dtype)

    def attempt(k: jax.Array, is_open: jax.Array, found: jax.Array) -> tuple[Any, ...]:
        near = x[None] + jnp.asarray(shares, eps.dtype)[k] * jnp.stack([move, -move])
        back, _ = correction(J, jax.vmap(f)(near), is_open)
        away = near - x[None]
        distance, miss = (ratio(peak(each).max(), size) for each in (away, away - back))
        curvature = 2 * ratio(miss, distance**2)
        drift = curvature * miss + (curvature * ratio(peak(step), size)) ** 2
        passes = is_open & (miss <= distance / 4) & (drift <= limits.worst_error)
        return k + 1, is_open & ~passes, jnp.where(passes, miss + eps, found)

    start = np.int32(0), wanted, jnp.full_like(size, jnp.inf)
    return while_loop(
        lambda k, is_open, _: (k < len(shares)) & any_member(is_open), attempt, start
    )[-1]


def has_kink_at_zero(f: VectorFunction, J: Factor, x: jax.Array, change: jax.Array) -> jax.Array:
    """Whether `f` or its slope jumps as the zeros of `x` answer a `change` of `f`.

    A move by a share of `x` leaves its zeros alone. They have no scale, so here they move by almost
    nothing, and the slopes on both sides are compared. A zero that is held in place does not count.
    """
    tiny, has_zeros = np.finfo(x.dtype).tiny, (x == 0).any()

    def check() -> jax.Array:
        d = correction(J, change, has_zeros)[0]
        d = jnp.where(x == 0, d, 0)
        d, step = ratio(d, peak(d)), tiny**0.5
        (up, up_slope), (down, down_slope) = (jax.jvp(f, (x + s * d,), (d,)) for s in (step, -step))
        # One side may be outside the domain.
        jump, bend = (abs(jnp.nan_to_num(each)) for each in (up - down, up_slope - down_slope))
        # Each equation is held to its own terms. The floor is far above what a smooth one changes.
        floor = step**0.5 * sum_of_terms(J, jnp.ones_like(x))
        allowed = tolerances(x.dtype).worst_error * sum_of_terms(J, d) + floor
        return has_zeros & ((bend > allowed) | (jump > floor)).any()

    return jax.lax.cond(any_member(has_zeros), check, lambda: has_zeros)


def sum_of_terms(J: Factor, x: jax.Array) -> jax.Array:
    """`|J| |x|`"""
    return SparseMatrix(J._matrix.pattern, magnitude(J._matrix.values)) @ magnitude(x)


def correction(J: Factor, r: jax.Array, wanted: jax.Array) -> tuple[jax.Array, SolveInfo]:
    """`J^-1 r`. A member that has finished solves for zero, which is quick."""
    return J.solve(jnp.where(wanted, r, 0), columns=False, return_info=True)
