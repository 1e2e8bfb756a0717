"""Chooses the few products from which a matrix on a known pattern can be read.

Columns that share no row can have one colour: the product with their sum holds each of their
entries in a row of its own. A long row would force a colour on each of its columns, so such rows
are left out, coloured among themselves, and read from products with the transpose.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jax_sla._matrix.analysis import once_per_pattern
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._native.extension import cpu

# Not every function has a reverse mode, so rows up to this length never ask for it.
_SHORT_ROW = 32


class Colouring(NamedTuple):
    """The colours of a pattern, counted from 0."""

    of_column: Table
    of_row: Table  # -1, except for the long rows
    repeats: np.ndarray  # whether an earlier entry has the same position


@once_per_pattern
def colouring(pattern: Pattern) -> Colouring:
    """The colours of a pattern that has rows and columns."""
    m, n = pattern.shape
    rows = csr_array((np.ones(pattern.nnz, bool), (pattern.row, pattern.col)), pattern.shape)
    repeats = np.full(pattern.nnz, rows.nnz < pattern.nnz)
    if repeats.any():
        repeats[np.unique(pattern.row.astype(np.int64) * n + pattern.col, True)[1]] = False
    is_long = _long_rows(rows)
    of_row = np.full(m, -1, np.int32)
    of_row[is_long] = _first_fit(rows[is_long])
    return Colouring(_first_fit(rows[~is_long].T.tocsr()), of_row, repeats)


def _long_rows(rows: csr_array) -> np.ndarray:
    """The rows for reverse mode: none, unless that halves a lower bound on the products."""
    lengths = np.diff(rows.indptr)
    longest = int(lengths.max())
    if longest <= _SHORT_ROW:
        return np.zeros(len(lengths), bool)

    def least_products(limit: int) -> int:
        backward = np.bincount(rows[lengths > limit].indices).max()
        return lengths[lengths <= limit].max(initial=1) + backward

    best = min((longest >> k for k in range(1, longest.bit_length() + 1)), key=least_products)
    return lengths > (best if 2 * least_products(best) <= longest else longest)


def _first_fit(sets: csr_array) -> Table:
    start, members = (each.astype(np.int32, copy=False) for each in (sets.indptr, sets.indices))
    return cpu.colour_sets(start, members, sets.shape[1])
