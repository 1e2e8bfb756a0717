"""One matrix in plain JAX, as a list of entries."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._sparse.analysis import once_per_pattern
from jax_sla._sparse.linear_map import LinearMap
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
        rank[order] = np.arange(len(row)) - np.repeat(lengths.cumsum() - lengths, lengths)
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
        summed = jax.ops.segment_sum(values, constant(merged.slots), len(merged.row))
        return cls(constant(merged.row), constant(merged.col), summed, merged.shape, merged)

    def with_values(self, values: jax.Array) -> "Entries":
        return dataclasses.replace(self, values=values)

    def transposed(self) -> "Entries":
        return Entries(self.col, self.row, self.values, (self.shape[1], self.shape[0]))

    def linear_map(self) -> LinearMap:
        if self.merged is None or 0 in self.shape:
            return scattering(self.row, self.col, self.values, self.shape)
        plain, transposed = self.merged.padded
        return LinearMap(self._gathering(plain), self.transposed()._gathering(transposed))

    def _gathering(self, rows: PaddedRows) -> Any:
        table = take(jnp.append(self.values, 0), constant(rows.entry))
        column = constant(rows.column)
        # XLA fuses a written-out sum into one loop, but stores the terms of a reduction.
        slots = list(zip(table, column, strict=True)) if 0 < len(table) <= _MOST_TERMS else []
        rest = [take(each, constant(rows.remainder)) for each in (self.row, self.col, self.values)]
        remainder = scattering(rest[0], rest[1], rest[2], self.shape)

        def product(x: jax.Array) -> jax.Array:
            terms = [values * take(x, columns) for values, columns in slots]
            y = sum(terms[1:], terms[0]) if terms else (table * take(x, column)).sum(0)
            return y + remainder(x) if len(rows.remainder) else y

        return product

    def row_peaks(self) -> jax.Array:
        """The largest magnitude in each row, or 0."""
        return jnp.maximum(jax.ops.segment_max(magnitude(self.values), self.row, self.shape[0]), 0)

    def row_sizes(self) -> jax.Array:
        """The largest magnitude in each row, or 1 if the row is empty."""
        peaks = self.row_peaks()
        return jnp.where(peaks == 0, 1, peaks)

    def diagonal(self) -> jax.Array:
        on_diagonal = jnp.where(self.row == self.col, self.values, 0)
        return jax.ops.segment_sum(on_diagonal, self.row, self.shape[0])

    def safe_diagonal(self) -> jax.Array:
        """The diagonal, with the row's size standing in for a zero."""
        diagonal = self.diagonal()
        return jnp.where(diagonal == 0, self.row_sizes(), diagonal)
