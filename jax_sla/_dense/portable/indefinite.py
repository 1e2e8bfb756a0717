"""Bunch and Kaufman's `L D L^H`, whose `D` has blocks of order 1 and 2.

As in LAPACK, an exchange leaves the finished columns of `L` alone. The upper factorisation is the
lower one of the reversed matrix.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax.numpy.linalg import diagonal

from jax_sla._dense.pivots import bad_indefinite_pivots, opens_pair
from jax_sla._dense.portable.members import (
    as_wide_system,
    first_flagged,
    magnitude,
    nan_unless,
    repeat,
    reverse,
    take_rows,
)
from jax_sla._dense.portable.triangular import substitute
from jax_sla._native.batches import for_each

# Gives a block of order 2 the same bound on growth as two of order 1.
_ALPHA = (1 + math.sqrt(17)) / 8

_State = tuple[jax.Array, jax.Array, jax.Array]


def _exchange(indices: jax.Array, one: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.select([indices == one, indices == other], [other, one], indices)


def _reverse_pivots(pivots: jax.Array) -> jax.Array:
    return jnp.flip(jnp.sign(pivots) * (pivots.shape[-1] + 1) - pivots, -1)


def _solve_pair(
    own: jax.Array, other: jax.Array, coupling: jax.Array, b: jax.Array, other_b: jax.Array
) -> jax.Array:
    """`x[0]` of `[[own, coupling], [conj(coupling), other]] x = (b, other_b)`.

    The coupling is the block's largest entry; dividing by it first keeps the determinant in range.
    """
    size = abs(coupling)
    own, other = own.real / size, other.real / size
    return (other * b - coupling / size * other_b) / (own * other - 1) / size


def _choose_pivot(a: jax.Array, k: jax.Array, lower: bool) -> tuple[jax.Array, jax.Array]:
    """The row to bring forward, and whether it forms a block with row `k`."""
    n = len(a)
    index = jnp.arange(n, dtype=jnp.int32)
    sizes = jnp.where(index > k, magnitude(a[:, k]), 0)
    # A tie goes to the first row of the caller's matrix.
    row = jnp.argmax(sizes) if lower else n - 1 - jnp.argmax(sizes[::-1])
    corner, column_peak = abs(a[k, k].real), sizes[row]
    row_peak = jnp.where((index >= k) & (index != row), magnitude(a[row]), 0).max()
    moves = (corner < _ALPHA * column_peak) & (
        corner < _ALPHA * column_peak * (column_peak / row_peak)
    )
    is_pair = moves & (abs(a[row, row].real) < _ALPHA * row_peak)
    return jnp.where(moves, row.astype(jnp.int32), k), is_pair


def _factor_member(a: jax.Array, lower: bool) -> _State:
    """The factor, the pivots, and a flag for each pivot that is zero or NaN."""
    n = len(a)
    index = jnp.arange(n, dtype=jnp.int32)
    rows, columns = index[:, None], index

    def eliminate(k: jax.Array, state: _State) -> _State:
        stored, pivots, failures = state
        a = jnp.where(rows >= columns, stored, stored.T.conj())
        row, is_pair = _choose_pivot(a, k, lower)
        last = k + is_pair
        order = _exchange(index, last, row)
        a = a[order][:, order]

        # Elimination subtracts W D^-1 W^H, where W = [u v] are the block's columns; L = W D^-1.
        u, v = a[:, k], a[:, last]
        corner, far, coupling = u[k].real, v[last].real, u[last]
        has_failed = ~is_pair & ~(abs(corner) > 0)
        single = jnp.where(has_failed, u, u / corner)
        first = jnp.where(is_pair, _solve_pair(corner, far, coupling, u, v), single)
        second = jnp.where(is_pair, _solve_pair(far, corner, coupling.conj(), v, u), 0)
        rest = a - jnp.outer(u, first.conj()) - jnp.outer(jnp.where(is_pair, v, 0), second.conj())
        a = jnp.select(
            [columns < k, rows <= last, columns == k, columns == last, has_failed],
            [stored, a, first[:, None], second[:, None], a],
            rest,
        )

        in_block = (index == k) | (index == last)
        done = (
            a,
            jnp.where(in_block, jnp.where(is_pair, -row - 1, row + 1), pivots),
            jnp.where(in_block, has_failed, failures),
        )
        # The second column of a block was eliminated with the first.
        return jax.tree.map(functools.partial(jnp.where, pivots[k] == 0), done, state)

    a, pivots, failures = repeat(n, eliminate, (a, jnp.zeros_like(index), jnp.zeros(n, bool)))
    return jnp.select([rows > columns, rows == columns], [a, a.real]), pivots, failures


def hetrf(a: jax.Array, *, lower: bool) -> list[jax.Array]:
    factor = for_each(functools.partial(_factor_member, lower=lower), a.ndim - 2)
    ld, pivots, failures = factor(a if lower else reverse(a))
    info = first_flagged(failures)
    if lower:
        return [ld, pivots, info]
    return [reverse(ld), _reverse_pivots(pivots), jnp.where(info > 0, a.shape[-1] + 1 - info, 0)]


def _solve_member(b: jax.Array, ld: jax.Array, pivots: jax.Array) -> jax.Array:
    """Applies the later exchanges to each column of `L`, after which `P A P^T = L D L^H`."""
    index = jnp.arange(len(ld), dtype=jnp.int32)
    opens = opens_pair(pivots)
    closes = (pivots < 0) & ~opens

    def look_back(order: jax.Array, step: _State) -> tuple[jax.Array, jax.Array]:
        k, row, is_skipped = step
        return jnp.where(is_skipped, order, _exchange(order, k, row)), order

    # A block's exchange is made as its first column is reached, on its last row.
    steps = index + opens, abs(pivots) - 1, closes
    order, later = jax.lax.scan(look_back, index + 0 * pivots, steps, reverse=True)
    below_block = index[:, None] > index + opens
    unit = jnp.where(below_block, jnp.take_along_axis(ld, later.T, 0, mode="clip"), 0)

    y = substitute(unit, take_rows(b, order), lower=True, unit_diagonal=True)
    d, partner = diagonal(ld).real[:, None], index + opens - closes
    coupling = jnp.where(opens, ld[partner, index].conj(), ld[index, partner])[:, None]
    y = jnp.where(pivots[:, None] < 0, _solve_pair(d, d[partner], coupling, y, y[partner]), y / d)
    y = substitute(unit, y, lower=True, transpose_a=True, conjugate_a=True, unit_diagonal=True)
    return take_rows(y, jnp.argsort(order))


def hetrs(b: jax.Array, ld: jax.Array, pivots: jax.Array, *, lower: bool) -> list[jax.Array]:
    def solve(wide: jax.Array) -> jax.Array:
        members = for_each(_solve_member, ld.ndim - 2)
        if lower:
            return members(wide, ld, pivots)
        return jnp.flip(members(jnp.flip(wide, -2), reverse(ld), _reverse_pivots(pivots)), -2)

    return [nan_unless(~bad_indefinite_pivots(pivots).any(-1), as_wide_system(solve, b, ld))]
