"""Evens out the scales of a general pencil, which leaves its eigenvalues as they are.

`D^-1 A D` has the values of `A`, but a search in the plain norm sees only its largest unknowns. So
each row is given the size of its column, as in Osborne's iteration. The sizes include the diagonal,
which stops the scaling where it would gain nothing. With a mass matrix, rows and columns also share
a scale that takes the rows of `M` to one size.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, times_power
from jax_sla._eigen.pencil import Matrices, Pencil, row_sizes
from jax_sla._matrix.entries import constant
from jax_sla._matrix.products import entries_at
from jax_sla._native.loops import any_member, select, while_loop

_MOST_SWEEPS = 256
# All rows move at once, so a full step, which is 1/2 of the imbalance, would overshoot.
_DAMPING = 0.2
_LEAST_STEP = 1 / 16  # in bits


class Scaling(NamedTuple):
    """Exponents of two: for the rows and columns of both matrices, and for each as a whole."""

    rows: jax.Array
    columns: jax.Array
    units: jax.Array

    def load(self, pencil: Pencil, arrays: Sequence[jax.Array], like: jax.Array) -> Matrices:
        """Each entry is scaled at once, so none underflows on the way. This is differentiable."""
        rows, columns = (each.astype(like.real.dtype) for each in (self.rows, self.columns))

        def scaled(pattern: Any, values: Any, unit: jax.Array) -> jax.Array:
            by_row, by_column = on_entries(pattern, rows, columns)
            return times_power(values, (by_row + by_column).astype(np.int32) + unit)

        given = pencil.load(arrays, jnp.ones(2, like.real.dtype), like)
        m = scaled(pencil.m, given.m_values, self.units[1]) if pencil.m else None
        return Matrices(pencil, scaled(pencil.a, given.a_values, self.units[0]), m, like)


def balancing(
    pencil: Pencil, arrays: Sequence[jax.Array], like: jax.Array
) -> tuple[Scaling, jax.Array]:
    """The scaling, and the input's status."""
    units, status = pencil.inspect(arrays, like)
    scaling = Scaling(*_line_exponents(pencil.load(arrays, units, like)), exponents(units))
    even = scaling.load(pencil, arrays, like)
    merged = dataclasses.replace(pencil, given_a=pencil.a, given_m=pencil.m)  # type: ignore[arg-type]
    units = merged.inspect([values for _, values in _parts(even)], like)[0]
    return scaling._replace(units=scaling.units + exponents(units)), status


def _line_exponents(matrices: Matrices) -> tuple[jax.Array, jax.Array]:
    pencil, like, parts = matrices.pencil, matrices.like, _parts(matrices)
    # The shared scale enters each entry twice, so this lets it span the range of the dtype.
    most = np.array([[1], [2]], like.real.dtype) * (np.finfo(like.dtype).maxexp // 4 - 1)

    def sweep(bits: jax.Array, sweeps: jax.Array, is_going: jax.Array) -> Any:
        """The rows of `bits` are the exponents of the similarity, and of the shared scale."""
        rows, columns = jnp.exp2(bits[1] - bits[0]), jnp.exp2(bits[1] + bits[0])
        lines = [_line_bits(each, _scaled(each, abs(own), rows, columns)) for each, own in parts]
        similar = sum(by_rows - by_columns for by_rows, by_columns in lines)
        shared = -(lines[1][0] + lines[1][1]) if pencil.m else jnp.zeros_like(similar)
        new = jnp.clip(bits + _DAMPING * jnp.stack([similar, shared]), -most, most)
        found = new, sweeps + 1, (abs(new - bits).max() > _LEAST_STEP) & (sweeps < _MOST_SWEEPS)
        return select(is_going, found, (bits, sweeps, is_going))

    start = jnp.zeros((2, pencil.n), like.real.dtype), jnp.int32(0), jnp.bool_(True)
    bits = while_loop(lambda *state: any_member(state[2]), sweep, start)[0]
    similar, shared = jnp.round(bits).astype(np.int32)
    return shared - similar, shared + similar


def _parts(matrices: Matrices) -> list[tuple[Any, Any]]:
    pencil = matrices.pencil
    return [(pencil.a, matrices.a_values)] + [(pencil.m, matrices.m_values)] * bool(pencil.m)


def on_entries(pattern: Any, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, jax.Array]:
    row, col = jnp.split(constant(pattern._indices), 2)
    return entries_at(row, rows), entries_at(col, columns)


def _scaled(pattern: Any, values: Any, rows: jax.Array, columns: jax.Array) -> jax.Array:
    scales = on_entries(pattern, rows, columns)
    return values * jnp.maximum(*scales) * jnp.minimum(*scales)  # so none underflows on the way


def _line_bits(pattern: Any, sizes: jax.Array) -> jax.Array:
    """The logarithms of each row's sum and of its column's, or zeros if either is of no use."""
    bits = jnp.log2(jnp.stack([row_sizes(pattern, sizes), row_sizes(pattern._owner.T, sizes)]))
    return jnp.where(jnp.isfinite(bits).all(0), bits, 0)
