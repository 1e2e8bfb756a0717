"""Takes some of a matrix's entries: rows, columns, or the entries at given positions."""

from typing import Any

import jax
import numpy as np

from jax_sla._arguments import check_integers, is_traced, on_host
from jax_sla._arguments.narrowing import made_from
from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.derived import derived
from jax_sla._matrix.entries import constant, take
from jax_sla._matrix.pattern import Pattern, Table, as_table, ranks
from jax_sla._native.batches import for_each, gathered


def picked(values: jax.Array, source: Table) -> jax.Array:
    """`values[..., source]`, for a table that is known to be in bounds."""
    return made_from(_picked(values, source) if len(source) else values[..., :0], values)


@jax.jit
def _picked(values: jax.Array, source: Any) -> jax.Array:
    table = constant(source)
    # A vmap, unlike a batched gather, knows how its result is sharded.
    return for_each(lambda one: take(one, table), values.ndim - 1)(gathered(values, 1))


def selector(name: str, index: Any, size: int) -> Pattern:
    """The pattern that has an entry `(k, index[k])`. Equal indices give the same object.

    `index` is a slice, a mask, or integers, of which negative ones count from the end.
    """
    if is_traced([index.start, index.stop, index.step] if isinstance(index, slice) else index):
        raise TypeError(
            f"{name} is traced, but it decides the pattern and so must be concrete. Compute it by "
            "NumPy, and close over it rather than pass it to a jitted function."
        )
    if isinstance(index, slice):
        require_entries(name, len(range(size)[index]))
        lines = np.arange(*index.indices(size))
    elif (lines := on_host(name, index)).ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {lines.shape}; use np.ravel")
    elif lines.dtype == bool:
        if len(lines) != size:
            raise ValueError(f"{name} is a mask of length {len(lines)}, but must have {size}")
        lines = np.flatnonzero(lines)
    check_integers(name, lines)
    if len(outside := lines[(lines < -size) | (lines >= size)]):
        raise ValueError(f"{name} holds {outside[0]}, but must lie from {-size} to {size - 1}")
    return Pattern(np.arange(len(lines)), lines.astype(np.int64) % max(size, 1), (len(lines), size))


def selectors_of(key: Any, shape: tuple[int, int]) -> list[Pattern | None]:
    """What `A[key]` takes of the rows and of the columns. None stands for all."""
    pair = key if isinstance(key, tuple) else (key,)
    if len(pair) > 2 or any(each is None or each is ... for each in pair):
        raise ValueError(
            f"the index is {key!r}, but a SparseMatrix takes rows, or rows and columns; its batch "
            "axes are those of A.values"
        )
    rows: Any
    columns: Any
    rows, columns = (*pair, slice(None), slice(None))[:2]
    shapes = [None if isinstance(each, slice) else np.shape(each) for each in (rows, columns)]
    if () in shapes and shapes != [(), ()]:
        raise TypeError(
            "a SparseMatrix has two axes, so one row is A[[i]] and one column A[:, [j]]. One "
            "member of a batch is SparseMatrix(A.pattern, A.values[i])."
        )
    if None not in shapes:
        of_rows, of_columns = shapes
        if of_rows and not (of_rows[1:] == (1,) and of_columns[:-1] in ((), (1,))):  # type: ignore[index]
            raise ValueError(
                "A[rows, cols] would pair the indices, as NumPy does; for a submatrix use "
                "A[rows][:, cols]"
            )
        rows, columns = (each if is_traced(each) else np.ravel(each) for each in (rows, columns))
    parts = zip(("the index of rows", "the index of columns"), (rows, columns), shape, strict=True)
    return [None if _is_all(index) else selector(name, index, size) for name, index, size in parts]


def _is_all(index: Any) -> bool:
    return isinstance(index, slice) and index.start is index.stop is index.step is None


@derived
def selection(pattern: Pattern, lines: Pattern, axis: int) -> tuple[Pattern, Table]:
    """The rows or columns that a `selector` names, and the source of each entry."""
    order, indices = np.argsort(lines.col, kind="stable"), [pattern.row, pattern.col]
    first, end = (np.searchsorted(lines.col[order], indices[axis], s) for s in ("left", "right"))
    copies = end - first
    require_entries("the submatrix", int(copies.sum()))
    source = np.repeat(np.arange(pattern.nnz), copies)
    indices[axis], indices[1 - axis] = (
        order[first[source] + ranks(copies)],
        indices[1 - axis][source],
    )
    shape = (pattern.shape[0], lines.nnz) if axis else (lines.nnz, pattern.shape[1])
    return Pattern(indices[0], indices[1], shape), as_table(source)


def subset(pattern: Pattern, is_kept: np.ndarray) -> tuple[Pattern, Table]:
    """Some of the entries, in a matrix of the same shape, and the source of each."""
    source = np.flatnonzero(is_kept)
    return Pattern(pattern.row[source], pattern.col[source], pattern.shape), as_table(source)
