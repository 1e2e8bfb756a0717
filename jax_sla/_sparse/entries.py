"""One matrix in plain JAX, as a list of entries."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._sparse.analysis import once_per_pattern
from jax_sla._sparse.linear_map import LinearMap
from jax_sla._sparse.loops import any_member
from jax_sla._sparse.operators import Shape, scattering
from jax_sla._sparse.pattern import Pattern

_MOST_TERMS = 16


def constant(table: np.ndarray) -> jax.Array:
    """An index table, behind a barrier that keeps XLA from constant-folding work on it."""
    return jax.lax.optimization_barrier(jnp.asarray(table, np.int32))


def take(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[indices]`, for indices that are known to be in bounds."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def magnitude(values: jax.Array) -> jax.Array:
    """The larger part: within sqrt(2) of the modulus, and safe from overflow."""
    return (
        jnp.maximum(abs(values.real), abs(values.imag)) if values.dtype.kind == "c" else abs(values)
    )


def ranks(counts: np.ndarray) -> np.ndarray:
    """0 to count - 1, for each count in turn."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


@dataclasses.dataclass(frozen=True)
class PaddedRows:
    """Rows padded to one length, so that a product is a gather. Long rows leave a remainder."""

    entry: np.ndarray  # [width, rows]; padding is one past the last entry
    column: np.ndarray
    remainder: np.ndarray  # entries

    @classmethod
    def of(cls, row: np.ndarray, col: np.ndarray, rows: int) -> "PaddedRows":
        order, lengths = np.argsort(row, kind="stable"), np.bincount(row, minlength=rows)
        rank = np.empty_like(order)
        rank[order] = ranks(lengths)
        # Each further slot is worth its padding if an eighth of the rows fill it.
        width = int(np.sum(8 * np.bincount(rank) >= rows))
        fits = rank < width
        entry, column = np.full((width, rows), len(row)), np.zeros((width, rows), np.int32)
        entry[rank[fits], row[fits]] = np.flatnonzero(fits)
        column[rank[fits], row[fits]] = col[fits]
        return cls(entry.astype(np.int32), column, np.flatnonzero(~fits))


@dataclasses.dataclass(frozen=True, eq=False)
class MergedPattern:
    """The entries of the kernels' `RowPlan`: by rows, without duplicates, with the diagonal."""

    row: np.ndarray
    col: np.ndarray
    slots: np.ndarray  # the entry for each input value
    shape: Shape

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        return np.flatnonzero(self.row == self.col)

    @functools.cached_property
    def sources(self) -> PaddedRows:
        """The input values of each entry."""
        return PaddedRows.of(self.slots, self.slots, len(self.row))

    @functools.cached_property
    def padded(self) -> tuple[PaddedRows, PaddedRows]:
        """For the matrix and for its transpose."""
        return (
            PaddedRows.of(self.row, self.col, self.shape[0]),
            PaddedRows.of(self.col, self.row, self.shape[1]),
        )


@once_per_pattern
def merged_pattern(pattern: Pattern, symmetric: bool) -> MergedPattern:
    m, n = pattern.shape
    row, col = pattern.row.astype(np.int64), pattern.col.astype(np.int64)
    keys = [row * n + col]
    if m == n:
        keys += [np.arange(n) * (n + 1), *([col * n + row] if symmetric else [])]
    positions, entry = np.unique(np.concatenate(keys), return_inverse=True)
    tables = *np.divmod(positions, max(n, 1)), entry[: pattern.nnz]
    row, col, slots = (table.astype(np.int32) for table in tables)
    return MergedPattern(row, col, slots, pattern.shape)


@dataclasses.dataclass(frozen=True)
class Entries:
    """With a concrete pattern the entries are merged; with traced indices duplicates remain."""

    row: jax.Array
    col: jax.Array
    values: jax.Array
    shape: Shape
    merged: MergedPattern | None = None

    @classmethod
    def on(cls, merged: MergedPattern, values: jax.Array) -> "Entries":
        summed = values
        if not np.array_equal(merged.slots, np.arange(len(merged.row))):
            summed = take(jnp.append(values, 0), constant(merged.sources.entry)).sum(0)
            if len(rest := merged.sources.remainder):
                summed = summed.at[constant(merged.slots[rest])].add(take(values, constant(rest)))
        return cls(constant(merged.row), constant(merged.col), summed, merged.shape, merged)

    def with_values(self, values: jax.Array) -> "Entries":
        return dataclasses.replace(self, values=values)

    def transposed(self) -> "Entries":
        return Entries(self.col, self.row, self.values, (self.shape[1], self.shape[0]))

    def linear_maps(self) -> tuple[LinearMap, LinearMap]:
        """The matrix, and its magnitudes."""
        if self.merged is None or 0 in self.shape:
            plain, bound = (
                scattering(self.row, self.col, values, self.shape)
                for values in (self.values, magnitude(self.values))
            )
            return plain, bound
        rows, columns = self.merged.padded
        both = self._gathering(rows), self.transposed()._gathering(columns)
        return LinearMap(*both), LinearMap(*(functools.partial(f, of=magnitude) for f in both))

    def _gathering(self, rows: PaddedRows) -> Any:
        # XLA fuses a written-out sum into one loop, but stores the terms of a reduction.
        is_short = 0 < len(rows.entry) <= _MOST_TERMS
        groups = (
            zip(rows.entry, rows.column, strict=True) if is_short else [(rows.entry, rows.column)]
        )
        padded = jnp.append(self.values, 0)
        slots = [(take(padded, constant(entry)), constant(column)) for entry, column in groups]
        row, col, rest = (
            take(a, constant(rows.remainder)) for a in (self.row, self.col, self.values)
        )

        def product(x: jax.Array, of: Any = lambda values: values) -> jax.Array:
            terms = [of(values) * take(x, columns) for values, columns in slots]
            y = sum(terms[1:], terms[0]) if is_short else terms[0].sum(0)
            return y + scattering(row, col, of(rest), self.shape)(x) if len(rest) else y

        return product

    def row_peaks(self) -> jax.Array:
        """The largest magnitude in each row, or 0."""
        return jnp.maximum(jax.ops.segment_max(magnitude(self.values), self.row, self.shape[0]), 0)

    def row_sizes(self) -> jax.Array:
        """The largest magnitude in each row, or 1 if the row is empty."""
        peaks = self.row_peaks()
        return jnp.where(peaks == 0, 1, peaks)

    def diagonal(self) -> jax.Array:
        if self.merged is not None:
            return take(self.values, constant(self.merged.diagonal))
        on_diagonal = jnp.where(self.row == self.col, self.values, 0)
        return jax.ops.segment_sum(on_diagonal, self.row, self.shape[0])

    def safe_diagonal(self) -> jax.Array:
        """The diagonal, with the row's size standing in for a zero."""
        diagonal = self.diagonal()
        return jax.lax.cond(
            any_member((diagonal == 0).any()),
            lambda: jnp.where(diagonal == 0, self.row_sizes(), diagonal),
            lambda: diagonal,
        )
