"""Which device owns which items, such as rows or entries, and how a process names the others'."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_sla._distributed.communicator import Communicator
from jax_sla._matrix.pattern import empty_table


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """Device `d` owns the items from `offsets[d]` up to `offsets[d + 1]`."""

    comm: Communicator
    offsets: np.ndarray

    @classmethod
    def like_jax(cls, comm: Communicator, count: int) -> "Partition":
        """As JAX shards an axis: equal blocks, of which the last ones may be short or empty."""
        block = -(-count // comm.devices)
        return cls(comm, np.minimum(np.arange(comm.devices + 1, dtype=np.int64) * block, count))

    @classmethod
    def of_cuts(cls, comm: Communicator, cuts: np.ndarray) -> "Partition":
        """From the bounds of each process's own blocks, as `cuts` gives them."""
        return cls(comm, np.r_[0, comm.all_gather(np.diff(cuts).astype(np.int64)).cumsum()])

    @property
    def count(self) -> int:
        return int(self.offsets[-1])

    @property
    def block(self) -> int:
        """The length to which each device's items are padded."""
        return max(int(np.diff(self.offsets).max()), 1)

    @property
    def own(self) -> range:
        """This process's items."""
        return range(self.offsets[self.comm.blocks.start], self.offsets[self.comm.blocks.stop])

    @property
    def cuts(self) -> np.ndarray:
        """The bounds of this process's blocks, counted from its first item."""
        return self.offsets[self.comm.blocks.start : self.comm.blocks.stop + 1] - self.own.start

    @property
    def slices(self) -> list[slice]:
        return list(itertools.starmap(slice, itertools.pairwise(self.cuts.tolist())))

    def owners(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, ids, side="right") - 1

    def by_rank(self, ids: np.ndarray) -> list[np.ndarray]:
        """For each rank, where in `ids` its items stand."""
        holders = np.searchsorted(self.offsets[self.comm.first_blocks[1:-1]], ids, side="right")
        ends = np.bincount(holders, minlength=self.comm.size).cumsum()
        return np.split(np.argsort(holders, kind="stable"), ends[:-1])

    def deliver(self, ids: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Sends each record to the process of its item, and returns all that arrive."""
        return np.concatenate(self.comm.all_to_all([records[k] for k in self.by_rank(ids)]))

    def numbered(self, ids: np.ndarray) -> tuple["Numbering", np.ndarray]:
        """The numbering that has just these items as its ghosts, and their numbers in it."""
        numbers = ids - self.own.start
        outside = np.flatnonzero((numbers < 0) | (numbers >= len(self.own)))
        ghosts, places = np.unique(ids[outside], return_inverse=True)
        numbers[outside] = len(self.own) + places
        return Numbering(self, ghosts.astype(np.int64)), numbers.astype(np.int32, copy=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Numbering:
    """A process counts its own items first, and then its *ghosts*: those of others that it uses."""

    items: Partition
    ghosts: np.ndarray  # ascending

    def __len__(self) -> int:
        return len(self.items.own) + len(self.ghosts)

    def ids(self, numbers: np.ndarray) -> np.ndarray:
        own = self.items.own
        ids, outside = numbers.astype(np.int64) + own.start, np.flatnonzero(numbers >= len(own))
        ids[outside] = self.ghosts[numbers[outside] - len(own)]
        return ids

    def requests(self) -> list[np.ndarray]:
        """For each rank, the own items that are its ghosts."""
        wanted = [self.ghosts[k] for k in self.items.by_rank(self.ghosts)]
        return [ids - self.items.own.start for ids in self.items.comm.all_to_all(wanted)]

    def extended(self, array: np.ndarray) -> np.ndarray:
        """An array with a row for each own item, followed by those of the ghosts."""
        replies = self.items.comm.all_to_all([array[k] for k in self.requests()])
        return np.concatenate([array, *replies])


def padded(parts: Sequence[Any], length: int, fill: Any = 0) -> np.ndarray:
    """A table `[blocks, length]`, from an array, or a list of them, for each own block."""
    table = empty_table(len(parts) * length).reshape(len(parts), length)
    for row, part in zip(table, parts, strict=True):
        pieces = part if isinstance(part, list) else [part]
        count = sum(map(len, pieces))
        np.concatenate(pieces, out=row[:count], casting="unsafe")
        row[count:] = fill
    return table


def largest(comm: Communicator, *sizes: Sequence[Any]) -> list[int]:
    """For each list with a size for each block of this process, the largest of all devices."""
    return comm.all_gather(np.array(sizes, np.int64).T).max(0).tolist()
