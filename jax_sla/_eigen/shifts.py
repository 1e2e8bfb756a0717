"""Chooses the shift, in units where a typical entry is 1.

One that is too near an eigenvalue lets that drown the others in rounding errors, and one that is
too far away converges slowly. For the lowest values it must also lie below them all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._eigen.blocks import epsilon, quotient
from jax_sla._eigen.pencil import Matrices, diagonal, row_sizes


class Shifts(NamedTuple):
    now: jax.Array
    good: jax.Array  # the last that worked; infinite if none has
    bad: jax.Array  # the last that did not
    clearance: jax.Array  # the least distance, once a large cluster has needed one

    @classmethod
    def at(cls, shift: jax.Array) -> "Shifts":
        never = jnp.full_like(shift, jnp.inf)
        return cls(shift, never, never, jnp.zeros_like(shift.real))


def lower_bound(matrices: Matrices) -> jax.Array:
    """Just below Gershgorin's bound on the spectrum. Unless `M` is diagonal, it is only a guess."""
    assert matrices.pencil.a is not None
    own, mass = diagonal(matrices.pencil.a, matrices.a_values).real, matrices.mass_diagonal
    lows = quotient(own + abs(own) - row_sizes(matrices.pencil.a, matrices.a_values), mass)
    bound = jnp.where(mass > 0, lows, jnp.inf).min()
    bound = jnp.where(jnp.isfinite(bound), bound, 0)
    return bound - epsilon(bound) ** 0.5 * (1 + abs(bound))


def first_below(matrices: Matrices, bound: jax.Array) -> jax.Array:
    """0 for a matrix that may be positive definite, and the bound where that is better."""
    pencil = matrices.pencil
    may_be_definite = (diagonal(pencil.a, matrices.a_values).real >= 0).all()
    is_proven = pencil.m is None or pencil.m.nnz == pencil.n
    return jnp.where(may_be_definite & ~(is_proven & (bound > 0)), 0, bound)


def further_below(shifts: Shifts, bound: jax.Array) -> jax.Array:
    """After a shift at which the matrix was not positive definite."""
    now, small = shifts.now, epsilon(bound) ** 0.5
    untried = jnp.where(
        now > -small, -small, jnp.where(now > bound, bound, jnp.minimum(4 * now, -1 / 64))
    )
    return jnp.where(shifts.good < now, (now + shifts.good) / 2, untried)


def further_from(shifts: Shifts, target: jax.Array) -> jax.Array:
    """After a shift at which the matrix was singular. The odd factor avoids round eigenvalues."""
    least = epsilon(target) ** 0.5 * (1 + abs(target))
    return target - jnp.maximum(15.7 * abs(shifts.now - target), least)


def is_too_near(nearest: jax.Array, farthest: jax.Array) -> jax.Array:
    """From the distances between the shift and the values that must converge."""
    return nearest < farthest * 2 * epsilon(nearest) ** (1 / 3)


def better_below(
    shifts: Shifts, distances: jax.Array, edge: jax.Array, doubt: jax.Array
) -> jax.Array:
    """From the distances of all Ritz values, and how far the lowest one may still fall."""
    nearest = distances.min()
    spread = jnp.where(jnp.isfinite(distances), distances, 0).max() - nearest
    nearer = jnp.maximum(jnp.maximum(spread, nearest / 32), doubt + shifts.clearance)
    known = jnp.where(shifts.bad > shifts.now, (shifts.now + shifts.bad) / 2, jnp.inf)
    raised = jnp.minimum(shifts.now + nearest - nearer, known)
    is_far = (nearest > 4 * spread) & (raised > shifts.now + nearest / 4)
    lowered = shifts.now - jnp.minimum(edge, nearest / epsilon(edge)) / 8
    return jnp.where(is_too_near(nearest, edge), lowered, jnp.where(is_far, raised, shifts.now))


def better_beside(
    shifts: Shifts, target: jax.Array, nearest: jax.Array, edge: jax.Array, radius: jax.Array
) -> jax.Array:
    """`edge` is the distance of the last inner value from the target, and `radius` of the next."""
    offset = abs(shifts.now - target)
    least = jnp.where(jnp.isfinite(shifts.bad), 4 * abs(shifts.bad - target), 0)
    least = jnp.maximum(least, shifts.clearance)
    wanted = jnp.maximum(jnp.minimum(radius, nearest / epsilon(edge)) / 15.7, least)
    is_far = (offset > radius / 4) & (wanted < offset / 2)
    # Once it is that far out, the shift is near another value, and the other side is tried.
    side = jnp.where((shifts.now - target).real < 0, 0.9, -1)
    return jnp.where(is_too_near(nearest, edge) | is_far, target + side * wanted, shifts.now)
