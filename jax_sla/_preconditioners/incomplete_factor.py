"""ILU(0) and IC(0), both as `(I + L) D (I + U)` on the matrix's entries, with `1 / D` stored."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import magnitude
from jax_sla._matrix.entries import Entries, constant, take
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._native.loops import any_member, scan, while_loop
from jax_sla._preconditioners.levels import Schedule, schedule_for

_MOST_SHIFTS = 12


def _schedule(matrix: Entries) -> Schedule:
    if matrix.merged is None:
        raise ValueError(
            "with traced indices, 'ilu0' and 'ic0' need the fused CPU kernel; make row and col "
            "concrete, or use 'jacobi' or 'block_jacobi'"
        )
    return schedule_for(matrix.merged)


def _pick(array: jax.Array, indices: jax.Array) -> jax.Array:
    return take(array, jnp.maximum(indices, 0))


def _subtract(array: jax.Array, indices: jax.Array, terms: jax.Array) -> jax.Array:
    return array.at[indices].add(-terms, mode="drop", wrap_negative_indices=False)


def set_up(matrix: Entries, definite: bool, schedule: Schedule | None = None) -> jax.Array:
    """Factors `A + shift diag(A)` for the least shift of 0, 0.001, 0.004, ... that will do."""
    schedule = schedule or _schedule(matrix)
    diagonal, updates = constant(schedule.diagonal), constant(schedule.updates)
    safe = matrix.safe_diagonal()
    safe = magnitude(safe).astype(safe.dtype) if definite else safe
    unshifted = safe if definite else jnp.where(matrix.row_peaks() == 0, safe, matrix.diagonal())

    def eliminate(values: jax.Array, step: jax.Array) -> jax.Array:
        left, right, pivot = _pick(values, step[1:])
        return _subtract(values, step[0], left * (right / pivot))

    def attempt(tried: Any, shift: Any, *_: Any) -> tuple[Any, ...]:
        values = scan(eliminate, matrix.values.at[diagonal].set(unshifted + shift * safe), updates)
        pivots = take(values, diagonal)
        strength = pivots.real if definite else magnitude(pivots)
        broke_down = (strength <= 64 * jnp.finfo(strength.dtype).eps * magnitude(safe)).any()
        next_shift = jnp.where(broke_down, jnp.maximum(4 * shift, 0.001), shift)
        return tried + 1, next_shift, broke_down, values

    *_, values = while_loop(
        lambda tried, _, broke_down, __: (tried <= _MOST_SHIFTS) & any_member(broke_down),
        attempt,
        (0, jnp.zeros((), safe.real.dtype), True, matrix.values),
    )
    pivots = take(values, diagonal)
    inverse = take(1 / (pivots.real if definite else pivots), jnp.minimum(matrix.row, matrix.col))
    return jnp.where(matrix.is_on_diagonal, 1, values) * inverse


def linear_map(matrix: Entries, state: jax.Array, schedule: Schedule | None = None) -> LinearMap:
    schedule = schedule or _schedule(matrix)
    inverse_pivots = take(state, constant(schedule.diagonal))

    def triangle(table: Any) -> tuple[jax.Array, ...]:
        entry, late, early = constant(table.swapaxes(0, 1))
        return _pick(state, entry), late, early

    def substitute(y: jax.Array, step: Any) -> jax.Array:
        values, target, source = step
        return _subtract(y, target, values * _pick(y, source))

    def solve(first: Any, second: Any, r: jax.Array) -> jax.Array:
        values, late, early = second
        halfway = inverse_pivots * scan(substitute, r, first)
        return scan(substitute, halfway, (values, early, late), reverse=True)

    lower, upper = triangle(schedule.lower), triangle(schedule.upper)
    return LinearMap(lambda r: solve(lower, upper, r), lambda r: solve(upper, lower, r))
