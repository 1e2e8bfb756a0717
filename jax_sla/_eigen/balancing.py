"""Evens out the scales of a general pencil, which leaves its eigenvalues as they are.

`D^-1 A D` has the values of `A`, but a search in the plain norm sees only its largest unknowns. So
each row is given the size of its column, as in Osborne's iteration. The sizes include the diagonal,
which stops the scaling where it would gain nothing. With a mass matrix, rows and columns also share
a scale that takes the rows of `M` to one size.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import power_of_two
from jax_sla._eigen.pencil import Matrices, row_sizes
from jax_sla._matrix.entries import constant
from jax_sla._matrix.products import entries_at
from jax_sla._native.loops import any_member, select, while_loop

_MOST_SWEEPS = 256
# All rows move at once, so a full step, which is 1/2 of the imbalance, would overshoot.
_DAMPING = 0.2
_LEAST_STEP = 1 / 16  # in bits


class Balanced(NamedTuple):
    """`diag(rows) A diag(columns)`, and the same for `M`, in new `units`."""

    matrices: Matrices
    units: jax.Array
    rows: jax.Array
    columns: jax.Array

    @property
    def is_mild(self) -> jax.Array:
        """Whether an entry that underflowed before balancing would be negligible after it."""
        scales = jnp.stack([self.rows, self.columns])
        return abs(jnp.log2(scales)).max() <= np.finfo(scales.dtype).maxexp // 8


def balanced(matrices: Matrices) -> Balanced:
    given, like = matrices.pencil, matrices.like
    pencil = dataclasses.replace(given, given_a=given.a, given_m=given.m)  # type: ignore[arg-type]
    parts = [(pencil.a, matrices.a_values)] + [(pencil.m, matrices.m_values)] * bool(pencil.m)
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
    rows, columns = (power_of_two(shared + side * similar, like.dtype) for side in (-1, 1))
    arrays = [_scaled(*each, rows, columns) for each in parts]
    units = pencil.inspect(arrays, like)[0]
    return Balanced(pencil.load(arrays, units, like), units, rows, columns)


def _scaled(pattern: Any, values: Any, rows: jax.Array, columns: jax.Array) -> jax.Array:
    row, col = jnp.split(constant(pattern._indices), 2)
    scales = entries_at(row, rows), entries_at(col, columns)
    return values * jnp.maximum(*scales) * jnp.minimum(*scales)  # so none underflows on the way


def _line_bits(pattern: Any, sizes: jax.Array) -> jax.Array:
    """The logarithms of each row's sum and of its column's, or zeros if either is of no use."""
    bits = jnp.log2(jnp.stack([row_sizes(pattern, sizes), row_sizes(pattern._owner.T, sizes)]))
    return jnp.where(jnp.isfinite(bits).all(0), bits, 0)
