"""Sums of entries at the same position, which neither wrap nor pile up rounding errors."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, inexact_dtype
from jax_sla._matrix.analysis import kept_with_pattern, require_memory
from jax_sla._matrix.derived import derived
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.products import matvec

# A product sums up to this many duplicates in working precision, like the other terms of a row.
# Finite-element assembly gives fewer: one for each element around a node.
_FEW = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Summation:
    """Adds values `[..., count]` into `length` slots. Integers become floats."""

    indices: Table  # of a matrix with one column, whose row sums these are
    length: int
    precise: bool

    @classmethod
    def into(cls, slots: np.ndarray, length: int, precise: bool = True) -> "Summation":
        return cls(as_table(slots, np.zeros_like(slots)), length, precise)

    def __call__(self, values: jax.Array) -> jax.Array:
        dtype = inexact_dtype(values)
        require_memory(f"an array of {self.length} sums", self.length * dtype.itemsize)
        wide = as_dtype(values, jnp.promote_types(dtype, np.float32))
        one = jnp.ones(1, wide.dtype)
        sums = matvec(self.indices, one, wide, length=self.length, precise=self.precise)
        return as_dtype(sums, dtype)


def has_duplicates(pattern: Pattern) -> bool:
    return _most_copies(pattern) > 1


@kept_with_pattern
def needs_precise_products(pattern: Pattern) -> bool:
    # Counting the entries of each row is much quicker than sorting them, and nearly always enough.
    is_countable = pattern.shape[0] <= pattern.nnz
    if is_countable and np.bincount(pattern.row).max(initial=0) <= _FEW:
        return False
    return _most_copies(pattern) > _FEW


@kept_with_pattern
def is_coalesced(pattern: Pattern) -> bool:
    """Whether the entries are sorted by row and then by column, and have no duplicates."""
    row, col = pattern.row, pattern.col
    return bool(((row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & (col[1:] > col[:-1]))).all())


@derived
def coalescing(pattern: Pattern) -> tuple[Pattern, Summation]:
    """The coalesced pattern, and the way to its values."""
    _, first, slots = np.unique(_keys(pattern), return_index=True, return_inverse=True)
    result = Pattern(pattern.row[first], pattern.col[first], pattern.shape)
    return result, Summation.into(slots, len(first), precise=len(first) < pattern.nnz)


def coalesced(pattern: Pattern, values: jax.Array) -> tuple[Pattern, jax.Array]:
    if is_coalesced(pattern):
        return pattern, values
    result, summation = coalescing(pattern)
    return result, summation(values)


def merged(pattern: Pattern, values: jax.Array) -> tuple[Pattern, jax.Array]:
    """The matrix without duplicates, in any order. Only integers that are added become floats."""
    return coalesced(pattern, values) if has_duplicates(pattern) else (pattern, values)


def locate(wanted: Pattern, within: Pattern) -> np.ndarray:
    """For each entry of `wanted`, the first entry of `within` at that position, or -1."""
    if within.nnz == 0:
        return np.full(wanted.nnz, -1)
    (known, first), keys = np.unique(_keys(within), return_index=True), _keys(wanted)
    found = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[found] == keys, first[found], -1)


def _keys(pattern: Pattern) -> np.ndarray:
    return pattern.row.astype(np.int64) * pattern.shape[1] + pattern.col


@kept_with_pattern
def _most_copies(pattern: Pattern) -> int:
    if is_coalesced(pattern):
        return 1
    keys = np.sort(_keys(pattern))
    ends = np.flatnonzero(keys[1:] != keys[:-1])
    return int(np.diff(ends, prepend=-1, append=len(keys) - 1).max())
