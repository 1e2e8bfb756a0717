"""Sums and products of sparse matrices, each given as a pattern and its values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, floating_dtype, inexact_dtype
from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.derived import derived
from jax_sla._matrix.duplicates import Summation, coalesced, has_duplicates, locate
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_product import multiplied
from jax_sla._native.batches import align, gathered

Matrix = tuple[Pattern, jax.Array]


def in_one_batch(values: Sequence[jax.Array]) -> list[jax.Array]:
    """The values of several matrices, broadcast to one batch shape."""
    shapes = [each.shape[:-1] for each in values]
    try:
        jnp.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"batch shapes {listed} do not broadcast") from None
    return align(values, vectors=len(values))


def added(first: Matrix, second: Matrix) -> Matrix:
    (ours, a), (theirs, b) = first, second
    if ours.shape != theirs.shape:
        raise ValueError(f"cannot add matrices of shapes {ours.shape} and {theirs.shape}")
    dtype = inexact_dtype(a, b)
    a, b = in_one_batch([as_dtype(a, dtype), as_dtype(b, dtype)])
    if ours == theirs:
        return ours, a + b
    pattern, summation = _union(ours, theirs)
    return pattern, padded(a, pattern.nnz) + summation(b)


def with_diagonal(pattern: Pattern) -> Pattern:
    """The pattern of `A + I`."""
    return _union(pattern, diagonal_pattern(pattern.shape[0]))[0]


def diagonal_pattern(n: int) -> Pattern:
    require_entries("a diagonal", n)
    index = np.arange(n, dtype=np.int32)
    return Pattern(index, index, (n, n))


def restricted(matrix: Matrix, pattern: Pattern) -> jax.Array:
    """The matrix's values at the entries of a pattern that has no duplicates."""
    return _restriction(matrix[0], pattern)(matrix[1])[..., :-1]


@derived
def _restriction(given: Pattern, wanted: Pattern) -> Summation:
    """One more slot takes the entries that are not wanted."""
    slots = locate(given, wanted) % (wanted.nnz + 1)
    return Summation.into(slots, wanted.nnz + 1, has_duplicates(given))


def padded(values: jax.Array, length: int, value: float = 0) -> jax.Array:
    """The values with more after them, up to this length."""
    widths = [(0, 0)] * (values.ndim - 1) + [(0, length - values.shape[-1])]
    return jnp.pad(gathered(values, 1), widths, constant_values=value)


@derived
def _union(first: Pattern, second: Pattern) -> tuple[Pattern, Summation]:
    """The entries of `first`, and then those of `second` that lie elsewhere."""
    slots = locate(second, first)
    is_new = slots < 0
    row, col = np.r_[first.row, second.row[is_new]], np.r_[first.col, second.col[is_new]]
    slots[is_new] = np.arange(first.nnz, len(row))
    precise = np.bincount(slots).max(initial=0) > 1
    return Pattern(row, col, first.shape), Summation.into(slots, len(row), bool(precise))


def product(left: Matrix, right: Matrix) -> Matrix:
    if left[0].shape[1] != right[0].shape[0]:
        raise ValueError(
            f"cannot multiply matrices of shapes {left[0].shape} and {right[0].shape}; the columns "
            "of the first must match the rows of the second"
        )
    dtype = floating_dtype(A=left[1], B=right[1])
    (a, first), (b, second) = (coalesced(p, as_dtype(v, dtype)) for p, v in (left, right))
    return multiplied(a, b, *in_one_batch([first, second]))
