"""Where the entries of a distributed matrix are: the static side of a `DistributedMatrix`."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jax_sla._distributed.communicator import Communicator, digest
from jax_sla._distributed.devices import Devices
from jax_sla._distributed.partition import Partition, padded
from jax_sla._distributed.row_blocks import RowBlocks, SquareBlocks
from jax_sla._distributed.strip import Strip
from jax_sla._distributed.tables import Tables
from jax_sla._matrix.analysis import kept_with_pattern, require_memory
from jax_sla._matrix.compressed_rows import rows_of, sorted_rows, values_at, with_values
from jax_sla._matrix.duplicates import coalescing, has_duplicates
from jax_sla._matrix.pattern import Pattern

_MOST_KEPT = 4  # analyses for preconditioners
_live_layouts: "weakref.WeakValueDictionary[Any, Layout]" = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The given pattern, merged with its transpose and the diagonal."""

    strip: Strip
    blocks: Tables  # its `SquareBlocks`
    rows: RowBlocks  # a part of those, on the host
    parts: int  # as `Strip.count_parts` gives them
    given_count: int
    outgoing: list[np.ndarray] | None  # the given entries for each rank, if they are sent
    taken: Any  # which of those that arrive lie in the own rows
    slots: np.ndarray  # the entry that each of those adds to
    _kept: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def comm(self) -> Communicator:
        return self.strip.rows.comm

    @functools.cached_property
    def devices(self) -> Devices:
        return Devices(self.comm.mesh.abstract_mesh, self.comm.axis)

    @property
    def order(self) -> int:
        return self.strip.rows.count

    @functools.cached_property
    def positions(self) -> Tables:
        """The row and the column of each entry, in the caller's numbering."""
        pattern, entries = self.strip.pattern, self.strip.entries
        both = rows_of(pattern) + self.strip.rows.own.start, self.strip.columns.ids(pattern.indices)
        return Tables(
            self.comm, [padded([x[k] for k in entries.slices], entries.block) for x in both]
        )

    def assembled(self, values: np.ndarray) -> np.ndarray:
        """The values `[..., entries]` of this process's rows, from those of the given entries."""
        values = np.moveaxis(values, -1, 0)
        if self.outgoing is not None:
            values = np.concatenate(self.comm.all_to_all([values[k] for k in self.outgoing]))
        values, count = values[self.taken], self.strip.pattern.nnz
        if np.bincount(self.slots).max(initial=0) <= 1:
            sums = np.zeros((count, *values.shape[1:]), values.dtype)
            sums[self.slots] = values
        else:  # in a wider type, so that many duplicates lose no more than one does
            sums = np.zeros((count, *values.shape[1:]), np.result_type(values, np.longdouble))
            np.add.at(sums, self.slots, values.astype(sums.dtype))
        return np.moveaxis(sums.astype(values.dtype, copy=False), 0, -1)

    def sources(self, pattern: Pattern) -> Tables:
        """For a whole pattern: each entry's place among its merged values, or one past the last."""

        def make() -> Tables:
            merged_count, place = pattern.nnz, np.arange(pattern.nnz, dtype=np.int32)
            if has_duplicates(pattern):
                result, summation = coalescing(pattern)
                merged_count, place = result.nnz, summation.indices[: pattern.nnz]
            entries, source = self.strip.entries, np.full(self.strip.pattern.nnz, merged_count)
            source[self.slots] = place[self.taken]
            return Tables(
                self.comm, padded([source[k] for k in entries.slices], entries.block, merged_count)
            )

        return self.kept("sources", make)

    def kept(self, key: Any, make: Callable[[], Tables]) -> Tables:
        """A further analysis. Only the newest stay, since a caller may renew an option's values."""
        found = self.comm.kept(self._kept, key, make)
        for oldest in list(self._kept)[:-_MOST_KEPT]:
            del self._kept[oldest]
        return found


def layout_of(comm: Communicator, pattern: Pattern, is_whole: bool) -> Layout:
    """Unless the pattern is whole, it is this process's share of the entries."""
    is_whole |= comm.is_alone
    if is_whole:
        comm.require_equal(**{"a pattern with the hash": _digest(pattern)})
    key = comm.mesh, comm.axis, is_whole, pattern.shape, *comm.texts(_digest(pattern))
    layout = comm.kept(_live_layouts, key, lambda: _analyse(comm, pattern, is_whole))
    _kept_alive(pattern)[comm.mesh, comm.axis] = layout
    return layout


@kept_with_pattern
def _kept_alive(pattern: Pattern) -> dict[Any, Layout]:
    return {}


@kept_with_pattern
def _digest(pattern: Pattern) -> str:
    return digest(pattern._indices)


def _analyse(comm: Communicator, pattern: Pattern, is_whole: bool) -> Layout:
    rows = Partition.like_jax(comm, pattern.shape[0])
    row, col, outgoing, own = pattern.row, pattern.col, None, rows.own
    size = 64 * len(own) + 48 * pattern.nnz / (comm.size if is_whole else 1)
    comm.together(lambda: require_memory(f"the analysis of {len(own)} rows", size))
    if not is_whole:
        outgoing = rows.by_rank(row)
        row, col = (np.concatenate(comm.all_to_all([x[k] for k in outgoing])) for x in (row, col))
    is_own = (row >= own.start) & (row < own.stop)
    taken = slice(None) if is_own.all() else np.flatnonzero(is_own)
    row, col = row[taken], col[taken]

    outside = (col < own.start) | (col >= own.stop)
    mirrored = rows.deliver(col[outside], np.stack([col[outside], row[outside]], 1))
    columns, col = rows.numbered(np.r_[col, mirrored[:, 1]])
    row = np.r_[row, mirrored[:, 0]] - np.int32(own.start)
    shape, count = (len(own), len(columns)), len(row) - len(mirrored)
    given = csr_array((np.ones(len(row), bool), (row, col)), shape)
    flipped = given.T.tocsr()
    flipped.resize(shape)
    whole = sorted_rows(given + flipped + scipy.sparse.eye_array(*shape, dtype=bool, format="csr"))
    comm.require_equal_copies("the entries", whole.indptr, whole.indices, columns.ghosts)

    numbered = with_values(whole, np.arange(whole.nnz, dtype=np.int32))
    strip, slots = Strip(whole, rows, columns), values_at(numbered, row[:count], col[:count])
    blocks = SquareBlocks.plan(strip)
    return Layout(
        strip,
        Tables(comm, blocks),
        blocks.rows,
        strip.count_parts(),
        pattern.nnz,
        outgoing,
        taken,
        slots,
    )
