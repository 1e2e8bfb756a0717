"""Where a sparse matrix has entries."""

import functools
import operator
import threading
import weakref
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from jax_sla._arguments import check_integers, on_host

Table = npt.NDArray[np.int32]

MAX_SIZE = 2**31 - 1
_XLA_ALIGNMENT = 64

_live_patterns: "weakref.WeakValueDictionary[Any, Pattern]" = weakref.WeakValueDictionary()
_live_patterns_lock = threading.Lock()


class _Contents:
    """The key of a pattern. A cheap hash will do, since equal hashes are compared in full."""

    def __init__(self, kind: type, shape: tuple[int, int], indices: Table) -> None:
        sample = indices[:: 1 + len(indices) // 4093].tobytes()
        self._summary = kind, shape, len(indices), hash(sample), int(indices.view(np.uint64).sum())
        self._indices = indices

    def __hash__(self) -> int:
        return hash(self._summary)

    def __eq__(self, other: Any) -> bool:
        return self._summary == other._summary and np.array_equal(self._indices, other._indices)


class Pattern:
    """The positions of a sparse matrix's entries: immutable, hashable and static under jit.

    Equal patterns are one object, so they share one analysis and one compilation.

    Args:
        row: The row of each entry: concrete integers of any dtype, in any order.
        col: The column of each entry. Entries at the same position add up.
        shape: The numbers of rows and columns.
    """

    _indices: Table  # all rows, then all columns
    _shape: tuple[int, int]

    def __new__(cls, row: Any, col: Any, shape: tuple[int, int]) -> "Pattern":
        shape = checked_shape(shape)
        row, col = checked_indices("row", row, shape[0]), checked_indices("col", col, shape[1])
        check_paired(row, col)
        return cls._of_table(as_table(row, col), shape)

    @classmethod
    def _of_table(cls, indices: Table, shape: tuple[int, int]) -> "Pattern":
        """Takes over a table that is known to be in bounds."""
        pattern = object.__new__(cls)
        pattern._shape, pattern._indices = shape, sealed(indices)
        key = _Contents(cls, shape, indices)
        with _live_patterns_lock:
            return _live_patterns.setdefault(key, pattern)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of stored entries, duplicates included."""
        return len(self._indices) // 2

    @property
    def row(self) -> Table:
        """The row of each entry, as a read-only int32 array."""
        return self._indices[: self.nnz]

    @property
    def col(self) -> Table:
        """The column of each entry, as a read-only int32 array."""
        return self._indices[self.nnz :]

    @functools.cached_property
    def T(self) -> "Pattern":
        """The transposed pattern, with its entries in the same order."""
        return Pattern(self.col, self.row, (self.shape[1], self.shape[0]))

    @functools.cached_property
    def _derivations(self) -> set[Any]:
        """What `derived.py` keeps for as long as this pattern lives."""
        return set()

    # JAX's caches keep the parameters of thousands of calls. They are given the stand-ins below, so
    # that a pattern can still be freed, along with its analyses and compiled programs.

    @property
    def _owner(self) -> "Pattern":
        return self

    @functools.cached_property
    def _detached(self) -> "Pattern":
        return DetachedPattern(self)

    @functools.cached_property
    def _borrowed(self) -> "Pattern":
        return BorrowedPattern(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.row, self.col, self.shape)

    def __repr__(self) -> str:
        return f"Pattern(shape={self.shape}, nnz={self.nnz})"


class DetachedPattern(Pattern):
    """Stands for a pattern in a trace. It keeps the indices, so it can rebuild the pattern."""

    _reference: weakref.ref[Pattern]

    def __new__(cls, owner: Pattern) -> "DetachedPattern":
        detached = object.__new__(cls)
        detached._shape, detached._indices = owner.shape, owner._indices
        detached._reference = weakref.ref(owner)
        return detached

    @property
    def _owner(self) -> Pattern:
        owner = self._reference() or Pattern(self.row, self.col, self.shape)
        self._reference = weakref.ref(owner)
        return owner

    @property
    def _detached(self) -> Pattern:  # type: ignore[override]
        return self


class BorrowedPattern(DetachedPattern):
    """Stands for a pattern during one eager call, and keeps nothing alive."""

    def __new__(cls, owner: Pattern) -> "BorrowedPattern":
        borrowed = object.__new__(cls)
        borrowed._shape, borrowed._reference = owner.shape, weakref.ref(owner)
        return borrowed

    @property
    def _owner(self) -> Pattern:
        owner = self._reference()
        assert owner is not None, "a pattern is borrowed only for the length of a call"
        return owner

    @property
    def _indices(self) -> Table:  # type: ignore[override]
        return self._owner._indices

    def __repr__(self) -> str:
        return repr(self._reference())


def empty_table(size: int) -> Table:
    """An int32 array that is aligned so that XLA uses it without a copy."""
    memory = np.empty(size + _XLA_ALIGNMENT // 4, np.int32)
    start = -memory.ctypes.data % _XLA_ALIGNMENT // 4
    return memory[start : start + size]


def sealed(table: Table) -> Table:
    """A table from `empty_table`, made read-only for good."""
    table.flags.writeable = table.base.flags.writeable = False  # type: ignore[union-attr]
    return table


def as_table(*parts: npt.NDArray[Any]) -> Table:
    """The parts, joined in a read-only table."""
    table = empty_table(sum(map(len, parts)))
    return sealed(np.concatenate(parts, out=table, casting="unsafe"))


def ranks(counts: np.ndarray) -> np.ndarray:
    """0 to count - 1, for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def concrete(name: str, indices: Any) -> npt.NDArray[Any]:
    """`indices` on the host, or an error that says how to make them available there."""
    try:
        return on_host(name, indices)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"{name} is traced, but a pattern needs concrete indices. Make the Pattern, or call "
            "as_sparse, outside jit and vmap, and pass only the values or the SparseMatrix in."
        ) from None


def checked_shape(shape: Any) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        raise TypeError(f"shape must be two concrete integers, not {shape!r}") from None
    if not (0 <= rows <= MAX_SIZE and 0 <= columns <= MAX_SIZE):
        raise ValueError(f"shape is {(rows, columns)}; each size must be from 0 to {MAX_SIZE}")
    return rows, columns


def check_count(values: Any, count: int) -> None:
    if (shape := np.shape(values))[-1:] != (count,):
        raise ValueError(
            f"values has shape {shape}, but its last axis must have the pattern's {count} entries"
        )


def check_paired(row: Any, col: Any) -> None:
    if len(row) != len(col):
        raise ValueError(
            f"row has {len(row)} entries and col has {len(col)}; give one of each per value"
        )


def checked_indices(name: str, given: Any, size: int) -> npt.NDArray[Any]:
    indices = concrete(name, given)
    if indices.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {indices.shape}; use ravel()")
    if len(indices) > MAX_SIZE:
        raise ValueError(f"{name} has {len(indices)} entries; the most is {MAX_SIZE}")
    check_integers(name, indices)
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        outside = np.flatnonzero((indices < 0) | (indices >= size))
        raise ValueError(
            f"{name}[{outside[0]}] is {indices[outside[0]]}, outside the {size} "
            f"{'rows' if name == 'row' else 'columns'} of shape; indices run from 0 to {size - 1}"
        )
    return indices
