"""Sums the terms of each row by gathers alone. A scatter would need a GPU's atomic additions."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._matrix.analysis import once_per_pattern
from jax_sla._matrix.pattern import Pattern


@dataclasses.dataclass(frozen=True)
class RowSums:
    """Rows whose lengths are within a factor of two form a group, and are padded to its longest."""

    groups: list[np.ndarray]  # [rows, length] entries; padding is one past the last entry
    places: np.ndarray  # of each row, among the rows of all groups

    def __call__(self, add_up: Callable[..., jax.Array], *terms: jax.Array) -> jax.Array:
        """`add_up` gets each of the terms `[..., entries]` as `[..., rows, length]`."""
        # The barrier keeps XLA from constant-folding arithmetic on a large table.
        places, *groups = jax.lax.optimization_barrier([self.places, *self.groups])
        padded = [jnp.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, 1)]) for each in terms]
        sums = [add_up(*(each[..., group] for each in padded)) for group in groups]
        return jnp.concatenate(sums, -1)[..., places]


@once_per_pattern
def row_sums(pattern: Pattern, transpose: bool) -> RowSums:
    row = pattern.col if transpose else pattern.row
    lengths = np.bincount(row, minlength=pattern.shape[transpose])
    entries = np.append(np.argsort(row, kind="stable"), len(row)).astype(np.int32)
    starts, classes = lengths.cumsum() - lengths, np.frexp(lengths - 1)[1] * (lengths > 0)
    groups = []
    for each in np.unique(classes):
        own = classes == each
        steps = np.arange(lengths[own].max(initial=1))
        groups.append(entries[np.where(steps < lengths[own, None], starts[own, None] + steps, -1)])
    return RowSums(groups, np.argsort(np.argsort(classes, kind="stable")).astype(np.int32))
