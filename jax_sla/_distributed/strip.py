"""The rows of a pattern that one process holds, and the few operations that need its peers."""

import dataclasses
import functools

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jax_sla._distributed.partition import Numbering, Partition
from jax_sla._matrix.compressed_rows import (
    numbered_transpose,
    ones,
    rows_of,
    sorted_rows,
    with_values,
)
from jax_sla._matrix.pattern import ranks


@dataclasses.dataclass(frozen=True, eq=False)
class Sources:
    """Where the entries of a new pattern come from, among those of an old one."""

    entries: Numbering
    numbers: np.ndarray

    def of(self, values: np.ndarray) -> np.ndarray:
        """The new pattern's values, from those of the old one."""
        return self.entries.extended(values)[self.numbers]


@dataclasses.dataclass(frozen=True, eq=False)
class Strip:
    """`pattern` has this process's rows. Its values have no meaning."""

    pattern: csr_array
    rows: Partition
    columns: Numbering

    @functools.cached_property
    def entries(self) -> Partition:
        return Partition.of_cuts(self.rows.comm, self.pattern.indptr[self.rows.cuts])

    @property
    def starts(self) -> list[np.ndarray]:
        """For each own block, where its rows start among its entries. Padded rows are empty."""
        bounds = [self.pattern.indptr[k.start : k.stop + 1] for k in self.rows.slices]
        return [np.pad(x - x[0], (0, self.rows.block + 1 - len(x)), "edge") for x in bounds]

    def with_values(self, values: np.ndarray) -> csr_array:
        return with_values(self.pattern, values)

    def transposed(self) -> tuple["Strip", Sources]:
        own, ghosts = len(self.columns.items.own), self.columns.ghosts
        local = numbered_transpose(self.pattern)
        theirs = local[own:]
        row = ghosts[rows_of(theirs)]
        first = np.array([0, self.rows.own.start, self.entries.own.start - 1])
        records = np.stack([row, theirs.indices, theirs.data], 1) + first
        row, col, entry = self.columns.items.deliver(row, records).T
        (columns, col), (entries, entry) = self.rows.numbered(col), self.entries.numbered(entry)
        positions = (row - self.columns.items.own.start).astype(np.int32), col
        arrived = csr_array((entry + 1, positions), (own, len(columns)))
        local.resize(arrived.shape)
        whole = sorted_rows(local + arrived) if arrived.nnz else local
        return Strip(whole, self.columns.items, columns), Sources(entries, whole.data - 1)

    def with_ghost_rows(self, rows: Numbering) -> tuple[csr_array, Numbering, Numbering]:
        """The pattern with a row for each of these numbers, and its columns and its entries."""
        start, own, asked = self.pattern.indptr, len(self.columns.items.own), rows.requests()
        lengths, comm = np.diff(start), self.rows.comm

        def reply(wanted: np.ndarray) -> np.ndarray:
            entry = entries_of(start, wanted)
            col = self.columns.ids(self.pattern.indices[entry])
            return np.stack([col, entry + self.entries.own.start], 1)

        ends = np.concatenate(comm.all_to_all([lengths[k] for k in asked])).cumsum()
        col, entry = np.concatenate(comm.all_to_all(list(map(reply, asked)))).T
        columns, numbers = self.columns.items.numbered(np.r_[self.columns.ghosts, col])
        renumbered, col = np.split(numbers, [len(self.columns.ghosts)])
        indices = np.concatenate([self.pattern.indices, col])
        outside = np.flatnonzero(self.pattern.indices >= own)
        indices[outside] = renumbered[indices[outside] - own]
        start = np.r_[start, start[-1] + ends].astype(start.dtype)
        pattern = csr_array(
            (np.ones(len(indices), bool), indices, start), (len(rows), len(columns))
        )
        return pattern, columns, Numbering(self.entries, entry)

    def moved(self, rows: Partition) -> tuple["Strip", Sources]:
        """A square pattern, with other owners for its rows and its columns."""
        held, wanted = self.rows.numbered(np.arange(rows.own.start, rows.own.stop))
        pattern, columns, entries = self.with_ghost_rows(held)
        picked = with_values(pattern, np.arange(pattern.nnz, dtype=np.int32))[wanted]
        columns, col = rows.numbered(columns.ids(picked.indices))
        shape = len(wanted), len(columns)
        whole = sorted_rows(csr_array((picked.data, col, picked.indptr), shape))
        return Strip(whole, rows, columns), Sources(entries, whole.data)

    def count_parts(self) -> int:
        """The connected parts of a square pattern's graph, apart from single nodes. At least 1."""
        comm, own, size = self.rows.comm, len(self.rows.own), len(self.columns)
        graph = ones(self.pattern)
        graph.resize((size, size))
        labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        is_inside = np.bincount(labels, minlength=1) > 1
        is_inside[labels[own:]] = False
        # A part that has ghosts is joined to the parts that they lie in for their owners.
        names = labels.astype(np.int64) * comm.size + comm.rank
        links = np.stack([names[own:], self.columns.extended(names[:own])[own:]], 1)
        nodes, links = np.unique(comm.all_gather(np.unique(links, axis=0)), return_inverse=True)
        joined = csr_array((np.ones(len(links), bool), links.T), (len(nodes), len(nodes)))
        shared = scipy.sparse.csgraph.connected_components(joined, directed=False)[0]
        return max(int(shared + comm.all_gather([is_inside.sum()]).sum()), 1)


def entries_of(start: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The entries of these rows, in turn."""
    lengths = start[rows + 1] - start[rows]
    return np.repeat(start[rows], lengths) + ranks(lengths)
