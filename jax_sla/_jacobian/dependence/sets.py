"""For each element of an array, the set of the inputs that it can depend on."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from jax_sla._matrix.analysis import require_entries
from jax_sla._matrix.compressed_rows import rows_of
from jax_sla._matrix.pattern import ranks
from jax_sla._matrix.sparse_product import product_pattern

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Sets:
    """Each element names a row of a table, so that moving or repeating elements copies no set."""

    table: csr_array  # boolean, with a column for each input; row 0 is empty
    index: np.ndarray

    @classmethod
    def of_rows(cls, rows: csr_array, shape: Shape) -> "Sets":
        """With one row for each element, in C order."""
        count, width = rows.shape
        table = csr_array((rows.data, rows.indices, np.r_[0, rows.indptr]), (count + 1, width))
        return cls(table, np.arange(1, count + 1, dtype=np.int32).reshape(shape))

    @classmethod
    def of_inputs(cls, shape: Shape, first: int, width: int) -> "Sets":
        """An array whose elements are the inputs from `first` on."""
        count = np.arange(math.prod(shape) + 1, dtype=np.int32)
        return cls.of_rows(boolean_rows(count[:-1] + first, count, width), shape)

    @property
    def shape(self) -> Shape:
        return self.index.shape

    def count(self) -> int:
        """The sum of the sizes of all elements' sets."""
        index = _without_repeats(self.index)
        repeats = self.index.size // max(index.size, 1)
        return repeats * int(np.diff(self.table.indptr)[index].sum(dtype=np.int64))

    def rows(self) -> csr_array:
        """A row for each element, in C order."""
        require_entries("the pattern", max(self.count(), self.index.size))
        return self.table[self.index.ravel()]

    def moved(self, move: Callable[[np.ndarray], Any]) -> "Sets":
        return Sets(self.table, np.asarray(move(self.index)))

    def broadcast(self, shape: Shape) -> "Sets":
        return Sets(self.table, np.broadcast_to(self.index, shape))


def boolean_rows(columns: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    return csr_array((np.ones(len(columns), bool), columns, starts), (len(starts) - 1, width))


def boolean_matrix(row: np.ndarray, col: np.ndarray, shape: Shape) -> csr_array:
    return csr_array((np.ones(len(row), bool), (row, col)), shape)


def union(parts: Iterable[Sets | None], shape: Shape) -> Sets | None:
    """The union, element by element. None stands for empty sets."""
    total = None
    for part in filter(None, parts):
        total = part if total is None else _union_of_two(total, part)
    return total and total.broadcast(shape)


def _union_of_two(a: Sets, b: Sets) -> Sets:
    first, second = _without_repeats(a.index), _without_repeats(b.index)
    shape = np.broadcast_shapes(first.shape, second.shape)
    require_entries("the pattern", math.prod(shape))
    a, b = Sets(a.table, first).broadcast(shape), Sets(b.table, second).broadcast(shape)
    if a.table is b.table and ((first == second) | (first == 0) | (second == 0)).all():
        return Sets(a.table, np.asarray(np.maximum(first, second)))
    rows = a.rows(), b.rows()
    both = rows[0] + rows[1]
    # An operand that holds the other is kept, so that later unions can tell that nothing is new.
    for operand, own in zip((a, b), rows, strict=True):
        if own.nnz == both.nnz:
            return operand
    return Sets.of_rows(both, shape)


def combined(sets: Sets, sources: csr_array, shape: Shape) -> Sets:
    """For each row of `sources`, the union of the elements that it lists."""
    rows = boolean_rows(sets.index.ravel()[sources.indices], sources.indptr, sets.table.shape[0])
    return Sets.of_rows(product_pattern(rows, sets.table), shape)


def merged(sets: Sets, axes: Iterable[int]) -> Sets:
    """The unions along these axes, which then have size 1."""
    axes = [axis % len(sets.shape) for axis in axes]
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(sets.shape))
    index = _without_repeats(sets.index)
    own = tuple(1 if axis in axes else size for axis, size in enumerate(index.shape))
    if own == index.shape:
        return Sets(sets.table, index).broadcast(shape)
    lines = np.moveaxis(index, axes, range(-len(axes), 0)).ravel()
    starts = np.arange(math.prod(own) + 1) * math.prod(index.shape[axis] for axis in axes)
    rows = boolean_rows(lines, starts, sets.table.shape[0])
    return Sets.of_rows(product_pattern(rows, sets.table), own).broadcast(shape)


def merged_except(sets: Sets, leading: int, shape: Shape) -> Sets:
    """An array of this shape, which depends on all that shares its place on the leading axes."""
    whole = merged(sets, range(leading, len(sets.shape)))
    padding = (1,) * (len(shape) - leading)
    return whole.moved(lambda index: index.reshape(index.shape[:leading] + padding)).broadcast(
        shape
    )


def accumulated(sets: Sets) -> Sets:
    """The running unions along the last axis."""
    rows, length = sets.rows(), sets.shape[-1]
    element = rows_of(rows)
    # An input stays in the sets from its first appearance in a line to the end of that line.
    keys = (element // length).astype(np.int64) * rows.shape[1] + rows.indices
    first = np.unique(keys, return_index=True)[1]
    counts = (length - element[first] % length).astype(np.int64)
    require_entries("the pattern", int(counts.sum()))
    row, col = np.repeat(element[first], counts), np.repeat(rows.indices[first], counts)
    return Sets.of_rows(boolean_matrix(row + ranks(counts), col, rows.shape), sets.shape)


def rearranged(
    move: Callable[..., Sequence[Any]], parts: Sequence[Sets | None], shapes: Sequence[Shape]
) -> list[Sets]:
    """Applies a function that only copies elements, from arrays of these shapes."""
    tables = {id(part.table): part.table for part in parts if part}
    sizes = [table.shape[0] for table in tables.values()]
    offsets = dict(zip(tables, np.cumsum([0, *sizes]).tolist(), strict=False))
    table, *others = tables.values()
    if others:
        table = vstack([table, *others], format="csr")

    def numbered(part: Sets | None, shape: Shape) -> np.ndarray:
        if part is None:
            return np.broadcast_to(np.int32(0), shape)
        offset = offsets[id(part.table)]
        return np.where(part.index, part.index + offset, np.int32(0)) if offset else part.index

    results = [Sets(table, np.asarray(each)) for each in move(*map(numbered, parts, shapes))]
    # Without this, a loop that writes into an array would pile up the rows that it has replaced.
    return [_pruned(each) if others else each for each in results]


def _pruned(sets: Sets) -> Sets:
    is_used = np.zeros(sets.table.shape[0], bool)
    is_used[0] = is_used[sets.index] = True
    if 2 * np.count_nonzero(is_used) > len(is_used):
        return sets
    number = is_used.cumsum(dtype=np.int32) - 1
    return Sets(sets.table[is_used], np.asarray(number[sets.index]))


def _without_repeats(index: np.ndarray) -> np.ndarray:
    """With size 1 on each axis along which nothing changes."""
    if not index.size:
        return index
    for axis in np.argsort(np.abs(index.strides)):
        first = index[(slice(None),) * axis + (slice(1),)]
        last = index[(slice(None),) * axis + (slice(-1, None),)]
        if not index.strides[axis] or (first.flat[-1] == last.flat[-1] and (index == first).all()):
            index = first
    return index
