"""Sums of entries at the same position, which neither wrap nor pile up rounding errors."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, inexact_dtype
from jax_sla._matrix.analysis import kept_with_pattern, require_memory
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.products import matvec

# A product sums up to this many duplicates in working precision, like the other terms of a row.
# Finite-element assembly gives fewer: one for each element around a node.
_FEW = 64


def has_duplicates(pattern: Pattern) -> bool:
    return _most_copies(pattern) > 1


@kept_with_pattern
def needs_precise_products(pattern: Pattern) -> bool:
    # Counting the entries of each row is much quicker than sorting them, and nearly always enough.
    is_countable = pattern.shape[0] <= pattern.nnz
    if is_countable and np.bincount(pattern.row).max(initial=0) <= _FEW:
        return False
    return _most_copies(pattern) > _FEW


def merged(pattern: Pattern, values: jax.Array) -> tuple[Table, Table, jax.Array]:
    """Rows, columns and values without duplicates. Integers that are added become floats."""
    if not has_duplicates(pattern):
        return pattern.row, pattern.col, values
    row, col, slots = _distinct(pattern)
    return row, col, sum_into(slots, values, len(row))


def sum_into(slots: np.ndarray, values: jax.Array, length: int) -> jax.Array:
    """For each slot below `length`, the sum of the values `[..., len(slots)]` that go there."""
    dtype = inexact_dtype(values)
    require_memory(f"an array of {length} sums", length * dtype.itemsize)
    wide = as_dtype(values, dtype if dtype.itemsize >= 4 else np.dtype(np.float32))
    one_column = as_table(slots, np.zeros_like(slots))
    sums = matvec(one_column, jnp.ones(1, wide.dtype), wide, length=length, precise=True)
    return as_dtype(sums, dtype)


def _positions(pattern: Pattern) -> np.ndarray:
    return pattern.row.astype(np.int64) * pattern.shape[1] + pattern.col


@kept_with_pattern
def _most_copies(pattern: Pattern) -> int:
    positions = _positions(pattern)
    if (positions[1:] > positions[:-1]).all():
        return 1
    positions.sort()
    ends = np.flatnonzero(positions[1:] != positions[:-1])
    return int(np.diff(ends, prepend=-1, append=len(positions) - 1).max())


@kept_with_pattern
def _distinct(pattern: Pattern) -> tuple[Table, Table, Table]:
    """The distinct positions, and which of them each entry has."""
    _, first, slots = np.unique(_positions(pattern), return_index=True, return_inverse=True)
    return pattern.row[first], pattern.col[first], slots.astype(np.int32)
