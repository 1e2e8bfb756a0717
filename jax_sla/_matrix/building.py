"""Builds sparse matrices from diagonals, blocks, Kronecker products and triangles."""

import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_count, as_dtype, as_numbers, inexact_dtype
from jax_sla._arguments.narrowing import made_from
from jax_sla._matrix.algebra import diagonal_pattern, in_one_batch
from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.derived import derived
from jax_sla._matrix.duplicates import merged
from jax_sla._matrix.operators import Shape
from jax_sla._matrix.pattern import MAX_SIZE, Pattern, Table, checked_shape
from jax_sla._matrix.selection import picked, subset
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse, made_of, parts_of
from jax_sla._native.batches import flatten

Corner = tuple[int, int]


def diags(v: Any, offset: int | Sequence[int] = 0, shape: Shape | None = None) -> SparseMatrix:
    """A matrix with the given diagonal, or diagonals.

    Args:
        v: The values `[..., length]`, whose leading axes make a batch. If `offset` is a sequence,
            it is a sequence of these. A scalar fills its whole diagonal.
        offset: How many columns to the right of the main diagonal the values lie.
        shape: By default, the smallest square that holds them.
    """
    offsets, given = (offset, v) if np.ndim(offset) else ([offset], [v])
    offsets = [as_count("offset", each, -MAX_SIZE) for each in offsets]  # type: ignore[union-attr]
    if not hasattr(given, "__len__") or len(given) != len(offsets) or not offsets:
        raise ValueError(f"offset is {offset}, so v must be a list with a diagonal for each")
    arrays = [as_numbers("v", each) for each in given]
    if shape is None:
        orders = [a.shape[-1] + abs(k) for a, k in zip(arrays, offsets, strict=True) if a.ndim]
        if not orders:
            raise ValueError("v holds only scalars, so give the shape")
        shape = orders[0], orders[0]
    m, n = checked_shape(shape)
    bands = []
    for array, k in zip(arrays, offsets, strict=True):
        length = max(min(m + min(k, 0), n - max(k, 0)), 0)
        if array.ndim and array.shape[-1] != length:
            raise ValueError(
                f"v has a diagonal of shape {array.shape}, but at offset {k} a matrix of shape "
                f"{(m, n)} has {length} entries"
            )
        pattern = diagonal_pattern(length)
        values = array if array.ndim else made_from(jnp.broadcast_to(array, length), array)
        bands.append(((max(-k, 0), max(k, 0)), SparseMatrix(pattern, values)))
    return _placed(bands, (m, n))


def eye(n: int, dtype: Any = float) -> SparseMatrix:
    """The identity matrix of order `n`."""
    pattern = diagonal_pattern(as_count("n", n, 0))
    return SparseMatrix(pattern, jnp.ones(n, dtype))


def kron(A: Any, B: Any) -> SparseMatrix:
    """The Kronecker product, in which each entry of `A` multiplies a copy of `B`."""
    A, B = as_sparse(A), as_sparse(B)
    (outer, a), (inner, b) = merged(*parts_of(A)), merged(*parts_of(B))
    pattern, dtype = _kronecker(outer, inner), inexact_dtype(a, b)
    a, b = in_one_batch([as_dtype(a, dtype), as_dtype(b, dtype)])
    return made_of((pattern, flatten(a[..., :, None] * b[..., None, :], 2)), A, B)


@derived
def _kronecker(outer: Pattern, inner: Pattern) -> Pattern:
    shape = checked_shape(tuple(map(operator.mul, outer.shape, inner.shape)))
    require_entries("the Kronecker product", outer.nnz * inner.nnz)
    row = outer.row[:, None] * inner.shape[0] + inner.row
    col = outer.col[:, None] * inner.shape[1] + inner.col
    return Pattern(row.ravel(), col.ravel(), shape)


def block_diag(blocks: Sequence[Any]) -> SparseMatrix:
    """The matrix with these blocks along its diagonal. They may be of any shape."""
    if not isinstance(blocks, list | tuple):
        raise TypeError(f"blocks must be a list of matrices, not {type(blocks).__name__}")
    matrices = list(map(as_sparse, blocks))
    *corners, shape = map(tuple, np.cumsum([(0, 0), *(m.shape for m in matrices)], 0).tolist())
    return _placed(list(zip(corners, matrices, strict=True)), shape)


def bmat(blocks: Sequence[Sequence[Any]]) -> SparseMatrix:
    """The matrix of these blocks, given as a list of rows. `None` stands for a block of zeros."""
    if not isinstance(blocks, list | tuple) or not all(isinstance(r, list | tuple) for r in blocks):
        raise TypeError("blocks must be a list of lists of matrices, such as [[A, B.T], [B, None]]")
    if len(counts := {len(row) for row in blocks}) > 1:
        raise ValueError(f"the rows of blocks have {sorted(counts)} items; fill them with None")
    matrices = {
        (i, j): as_sparse(block)
        for i, row in enumerate(blocks)
        for j, block in enumerate(row)
        if block is not None
    }
    rows, columns = _starts(matrices, 0, len(blocks)), _starts(matrices, 1, max(counts, default=0))
    parts = [((rows[i], columns[j]), matrix) for (i, j), matrix in matrices.items()]
    return _placed(parts, (rows[-1], columns[-1]))


def _starts(matrices: dict[Corner, SparseMatrix], axis: int, count: int) -> list[int]:
    """Where each row or column of blocks starts, and where the last ends."""
    noun, first = ("row", "column")[axis], {}  # type: ignore[var-annotated]
    for at, matrix in matrices.items():
        other = first.setdefault(at[axis], at)
        if matrix.shape[axis] != matrices[other].shape[axis]:
            raise ValueError(
                f"block {at} has shape {matrix.shape} and block {other} has shape "
                f"{matrices[other].shape}, but they must have equally many {noun}s"
            )
    if empty := [k for k in range(count) if k not in first]:
        raise ValueError(f"{noun} {empty[0]} of blocks is all None, so its size is not known")
    return np.cumsum([0, *(matrices[first[k]].shape[axis] for k in range(count))]).tolist()


def _placed(parts: Sequence[tuple[Any, SparseMatrix]], shape: Any) -> SparseMatrix:
    """The entries of each matrix in turn, moved to its corner."""
    if not parts:
        return SparseMatrix(Pattern([], [], shape), jnp.zeros(0))
    corners, matrices = zip(*parts, strict=True)
    pattern = _joined(checked_shape(shape), corners, *(each.pattern for each in matrices))
    values = jnp.concatenate(in_one_batch([each.values for each in matrices]), axis=-1)
    return made_of((pattern, values), *matrices)


@derived
def _joined(shape: Shape, corners: tuple[Corner, ...], *patterns: Pattern) -> Pattern:
    require_entries("the matrix of blocks", sum(each.nnz for each in patterns))
    moved = [(p.row + i, p.col + j) for (i, j), p in zip(corners, patterns, strict=True)]
    row, col = map(np.concatenate, zip(*moved, strict=True))
    return Pattern(row, col, shape)


def tril(A: Any, k: int = 0) -> SparseMatrix:
    """The entries on and below the diagonal that lies `k` columns to the right of the main one."""
    return _triangle(as_sparse(A), k, is_lower=True)


def triu(A: Any, k: int = 0) -> SparseMatrix:
    """The entries on and above the diagonal that lies `k` columns to the right of the main one."""
    return _triangle(as_sparse(A), k, is_lower=False)


def _triangle(A: SparseMatrix, k: int, is_lower: bool) -> SparseMatrix:
    pattern, source = _triangle_of(A.pattern, as_count("k", k, -MAX_SIZE), is_lower)
    return SparseMatrix(pattern, picked(A.values, source))


@derived
def _triangle_of(pattern: Pattern, k: int, is_lower: bool) -> tuple[Pattern, Table]:
    offsets = pattern.col - pattern.row
    return subset(pattern, offsets <= k if is_lower else offsets >= k)
