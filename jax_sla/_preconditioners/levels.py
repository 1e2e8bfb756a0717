"""Orders the work of an incomplete factor into steps, whose operations are independent.

An unknown's level is one more than that of any earlier unknown that it is coupled to. Operations
on pivots of one level can run at once. Levels are cut into steps of one width, so that a loop of
static shape runs them; padding has index -1.
"""

import functools
from typing import NamedTuple

import numpy as np

from jax_sla._matrix.entries import MergedPattern
from jax_sla._matrix.pattern import ranks


class Schedule(NamedTuple):
    """Each table of steps is `[steps, operand, width]`."""

    diagonal: np.ndarray  # the entry (k, k) of each k
    updates: np.ndarray  # entries (i, j), (i, k), (k, j) and (k, k), by the level of k
    lower: np.ndarray  # entry (i, k), then i and k, by the level of k
    upper: np.ndarray  # entry (k, j), then j and k, by the level of k


@functools.lru_cache(maxsize=8)
def schedule_for(pattern: MergedPattern) -> Schedule:
    row, col = pattern.row, pattern.col
    early, late = np.minimum(row, col), np.maximum(row, col)
    level = _levels(early, late, pattern.shape[0])
    updates = _updates(pattern)

    def sweep(entries: np.ndarray) -> np.ndarray:
        return _steps(np.stack([entries, late[entries], early[entries]]), level[early[entries]])

    return Schedule(
        pattern.diagonal,
        _steps(updates, level[row[updates[3]]]),
        sweep(np.flatnonzero(row > col)),
        sweep(np.flatnonzero(row < col)),
    )


def _levels(early: np.ndarray, late: np.ndarray, n: int) -> np.ndarray:
    order = np.flatnonzero(early < late)
    order = order[np.argsort(late[order], kind="stable")]
    level = [0] * n
    for k, i in zip(early[order].tolist(), late[order].tolist(), strict=True):
        level[i] = max(level[i], level[k] + 1)
    return np.array(level, np.int64)


def _updates(pattern: MergedPattern) -> np.ndarray:
    """Each `a_ij -= a_ik a_kj / a_kk` whose entries all exist."""
    row, col, n = pattern.row.astype(np.int64), pattern.col, pattern.shape[0]
    keys, end = row * n + col, np.bincount(row, minlength=n).cumsum()
    diagonal = pattern.diagonal
    left = np.flatnonzero(row > col)
    i, k = row[left], col[left]
    # Candidates for j come from the shorter of rows i and k, lest a dense row cost n^2.
    own, above = end[i] - left - 1, end[k] - diagonal[k] - 1
    first, counts = np.where(own < above, left, diagonal[k]) + 1, np.minimum(own, above)
    j = col[np.repeat(first, counts) + ranks(counts)]
    left, i, k = (np.repeat(each, counts).astype(np.int64) for each in (left, i, k))

    wanted = np.stack([i * n + j, k * n + j])
    found = np.searchsorted(keys, wanted)
    exists = (keys[found] == wanted).all(axis=0)
    return np.stack([found[0], left, found[1], diagonal[k]])[:, exists]


def _steps(operations: np.ndarray, level: np.ndarray) -> np.ndarray:
    counts = np.bincount(level)
    width = max(1, len(level) // max(1, int(np.count_nonzero(counts))))
    padded = -(-counts // width) * width
    table = np.full((len(operations), padded.sum()), -1, np.int32)
    positions = np.repeat(padded.cumsum() - padded, counts) + ranks(counts)
    table[:, positions] = operations[:, np.argsort(level, kind="stable")]
    return table.reshape(len(operations), -1, width).swapaxes(0, 1)
