"""`P A = L U` with partial pivoting."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.numpy.linalg import diagonal

from jax_sla._dense import routines
from jax_sla._dense.pivots import bad_lu_pivots
from jax_sla._dense.portable.members import (
    as_wide_system,
    first_flagged,
    magnitude,
    nan_unless,
    repeat,
    take_rows,
)
from jax_sla._dense.portable.triangular import substitute


def getrf(a: jax.Array) -> list[jax.Array]:
    lu, pivots, _ = jax.lax.linalg.lu(a)
    return [keeping_nan(a, lu), pivots, first_flagged(diagonal(lu) == 0)]


def getrf_by_columns(a: jax.Array) -> list[jax.Array]:
    """`getrf` as a plain loop, which calls no library."""
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in a.shape[-2:])
    steps = rows[: len(columns)]

    def eliminate(k: jax.Array, state: Any) -> Any:
        lu, pivots = state
        sizes = jnp.where(rows >= k, magnitude(lu[..., k]), -1)
        best = sizes.argmax(-1, keepdims=True).astype(jnp.int32)
        lu = take_rows(lu, jnp.where(rows == k, best, jnp.where(rows == best, k, rows)))
        top, pivot = lu[..., k, None, :], lu[..., k, k, None, None]
        multipliers = lu[..., k, None] / jnp.where(pivot == 0, 1, pivot)
        below = jnp.where(columns == k, multipliers, lu - multipliers * top)
        is_changed = (rows > k)[:, None] & (columns >= k)
        return jnp.where(is_changed, below, lu), jnp.where(steps == k, best, pivots)

    lu, pivots = repeat(len(steps), eliminate, (a, jnp.zeros((*a.shape[:-2], len(steps)), "int32")))
    return [keeping_nan(a, lu), pivots, first_flagged(diagonal(lu) == 0)]


def keeping_nan(a: jax.Array, lu: jax.Array) -> jax.Array:
    """cuSOLVER can give a finite factor of a matrix that holds NaN."""
    return nan_unless(~jnp.isnan(a).any((-2, -1)), lu)


def getrs(
    b: jax.Array, lu: jax.Array, pivots: jax.Array, *, transpose: bool, conjugate: bool
) -> list[jax.Array]:
    n = lu.shape[-1]

    def solve(x: jax.Array) -> jax.Array:
        order = jax.lax.linalg.lu_pivots_to_permutation(jnp.clip(pivots, 0, n - 1), n)
        if not transpose:
            x = substitute(lu, take_rows(x, order), lower=True, unit_diagonal=True)
            return substitute(lu, x, lower=False)
        flipped = {"transpose_a": True, "conjugate_a": conjugate}
        x = substitute(lu, x, lower=False, **flipped)
        x = substitute(lu, x, lower=True, unit_diagonal=True, **flipped)
        return take_rows(x, jnp.argsort(order))

    return [nan_unless(~bad_lu_pivots(pivots).any(-1), as_wide_system(solve, b, lu))]


def getri(lu: jax.Array, pivots: jax.Array) -> list[jax.Array]:
    identity = jnp.eye(lu.shape[-1], dtype=lu.dtype)
    (inverse,) = routines.getrs(identity, lu, pivots, transpose=False, conjugate=False)
    singular = first_flagged(diagonal(lu) == 0)
    info = jnp.where(bad_lu_pivots(pivots).any(-1), routines.INVALID_PIVOTS, singular)
    return [nan_unless(info == 0, inverse), info]
