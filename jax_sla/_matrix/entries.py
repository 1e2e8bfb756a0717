"""One matrix as a list of entries, which is what the algorithms in plain JAX work on."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import (
    Pair,
    add,
    precise_segment_sums,
    precise_sum,
    two_product,
    two_sum,
)
from jax_sla._checks.powers import magnitude, times_power
from jax_sla._matrix.analysis import once_per_pattern
from jax_sla._matrix.linear_map import LinearMap, scattering
from jax_sla._matrix.operators import Shape
from jax_sla._matrix.pattern import Pattern, ranks
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import any_member

_MOST_TERMS = 16


def constant(table: np.ndarray) -> jax.Array:
    """An index table, behind a barrier that keeps XLA from constant-folding work on it."""
    return jax.lax.optimization_barrier(jnp.asarray(table, np.int32))


def take(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[indices]`, for indices that are known to be in bounds."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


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

    def slots_of(self, array: jax.Array) -> jax.Array:
        """Lays out an array with an item for each entry as `[width, rows]`, padded with zeros."""
        return take(jnp.append(array, jnp.zeros(1, array.dtype)), constant(self.entry))

    def rest_of(self, array: jax.Array) -> jax.Array:
        return take(array, constant(self.remainder))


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
    def source(self) -> np.ndarray | None:
        """The input value of each entry, or one past the last. None if there are duplicates."""
        source = np.full(len(self.row), len(self.slots), np.int32)
        source[self.slots] = np.arange(len(self.slots))
        return source if (source < len(self.slots)).sum() == len(self.slots) else None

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
    merged_row, merged_col, slots = (table.astype(np.int32) for table in tables)
    return MergedPattern(merged_row, merged_col, slots, pattern.shape)


@dataclasses.dataclass(frozen=True)
class Entries:
    """A matrix with its duplicates summed. With traced indices, spare entries are 0 at (0, 0)."""

    row: jax.Array
    col: jax.Array
    values: jax.Array
    shape: Shape
    merged: MergedPattern | None = None
    lost: jax.Array | None = None  # what rounding lost from the sums of duplicates
    is_transposed: bool = False  # relative to `merged`

    @classmethod
    def on(cls, merged: MergedPattern, values: jax.Array) -> "Entries":
        lost = None
        if merged.source is None:
            terms = values, jnp.zeros_like(values)
            values, lost = precise_segment_sums(terms, constant(merged.slots), len(merged.row))
        elif not np.array_equal(merged.slots, np.arange(len(merged.row))):
            values = take(jnp.append(values, 0), constant(merged.source))
        return cls(constant(merged.row), constant(merged.col), values, merged.shape, merged, lost)

    @classmethod
    def traced(cls, row: jax.Array, col: jax.Array, values: jax.Array, shape: Shape) -> "Entries":
        """For traced indices, which are sorted to find duplicates. A negative one is ignored."""
        values = jnp.where((row < 0) | (col < 0), 0, values)
        row, col = (vary_like(jnp.maximum(each, 0), values) for each in (row, col))
        order = jnp.arange(len(row), dtype=row.dtype)
        row, col, order = jax.lax.sort((row, col, order), num_keys=2)
        is_first = (jnp.diff(row, prepend=-1) != 0) | (jnp.diff(col, prepend=-1) != 0)
        slots = jnp.cumsum(is_first, dtype=row.dtype) - 1
        row, col = (jnp.zeros_like(each).at[slots].max(each) for each in (row, col))
        terms = take(values, order), jnp.zeros_like(values)
        values, lost = precise_segment_sums(terms, slots, len(slots))
        return cls(row, col, values, shape, None, lost)

    def with_values(self, values: jax.Array) -> Self:
        return dataclasses.replace(self, values=values, lost=None)

    def times_powers(self, exponents: jax.Array) -> "Entries":
        lost = None if self.lost is None else times_power(self.lost, exponents)
        return dataclasses.replace(self, values=times_power(self.values, exponents), lost=lost)

    def transposed(self) -> "Entries":
        swapped: dict[str, Any] = {"row": self.col, "col": self.row, "shape": self.shape[::-1]}
        return dataclasses.replace(self, **swapped, is_transposed=not self.is_transposed)

    @property
    def device_count(self) -> int:
        """Over which its vectors are spread."""
        return 1

    @property
    def is_on_diagonal(self) -> jax.Array:
        return self.row == self.col

    def at_rows(self, vector: jax.Array) -> jax.Array:
        """`vector[row]`"""
        return take(vector, self.row)

    def at_columns(self, vector: jax.Array) -> jax.Array:
        """`vector[col]`"""
        return take(vector, self.col)

    @property
    def _padded(self) -> PaddedRows | None:
        """The padded rows, if the pattern is known. XLA gathers far faster than it scatters."""
        if self.merged is None or 0 in self.shape:
            return None
        return self.merged.padded[self.is_transposed]

    def precise_product(self, x: jax.Array) -> Pair:
        """`A x` in twice the working precision."""

        def terms(of_entries: Callable[[jax.Array], jax.Array]) -> Pair:
            picked = take(x, of_entries(self.col))
            high, low = two_product(of_entries(self.values), picked)
            return high, low if self.lost is None else low + of_entries(self.lost) * picked

        if (rows := self._padded) is None:
            return precise_segment_sums(terms(lambda each: each), self.row, self.shape[0])
        total = precise_sum(terms(lambda each: rows.slots_of(each).T))
        if len(rows.remainder) == 0:
            return total
        rest = precise_segment_sums(terms(rows.rest_of), rows.rest_of(self.row), self.shape[0])
        return two_sum(*add(total, rest))

    def linear_maps(self, unroll: bool = True) -> tuple[LinearMap, LinearMap]:
        """Products with `A` and with `|A|`. Unrolled ones run faster, but compile more slowly."""
        if self._padded is None:
            with_values = functools.partial(scattering, self.row, self.col, shape=self.shape)
            return with_values(self.values), with_values(magnitude(self.values))
        both = self._gathering(unroll), self.transposed()._gathering(unroll)
        return LinearMap(*both), LinearMap(*(functools.partial(f, of=magnitude) for f in both))

    def _gathering(self, unroll: bool) -> Any:
        rows = self._padded
        assert rows is not None
        # XLA fuses a written-out sum into one loop, but stores the terms of a reduction.
        is_short = unroll and 0 < len(rows.entry) <= _MOST_TERMS
        whole = [(rows.entry, rows.column)]
        groups = zip(rows.entry, rows.column, strict=True) if is_short else whole
        padded = jnp.append(self.values, 0)
        slots = [(take(padded, constant(entry)), constant(column)) for entry, column in groups]
        row, col, rest = map(rows.rest_of, (self.row, self.col, self.values))

        def product(x: jax.Array, of: Any = lambda values: values) -> jax.Array:
            terms = [of(values) * take(x, columns) for values, columns in slots]
            y = sum(terms[1:], terms[0]) if is_short else terms[0].sum(0)
            return y + scattering(row, col, of(rest), self.shape)(x) if len(rest) else y

        return product

    def row_sums(self, terms: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(terms, self.row, self.shape[0])

    def row_peaks(self) -> jax.Array:
        """The largest magnitude in each row, or 0."""
        if (rows := self._padded) is None:
            peaks = jax.ops.segment_max(magnitude(self.values), self.row, self.shape[0])
            return jnp.maximum(peaks, 0)
        peaks = magnitude(rows.slots_of(self.values)).max(0, initial=0)
        return peaks.at[rows.rest_of(self.row)].max(magnitude(rows.rest_of(self.values)))

    def row_sizes(self) -> jax.Array:
        """The largest magnitude in each row, or 1 if the row is empty."""
        peaks = self.row_peaks()
        return jnp.where(peaks == 0, 1, peaks)

    def row_norms(self) -> jax.Array:
        """The 2-norm of each row, or 1 if the row is empty."""
        sizes = self.row_sizes()
        squares = self.row_sums(abs(self.values / self.at_rows(sizes)) ** 2)
        return sizes * jnp.sqrt(jnp.where(squares == 0, 1, squares))

    def diagonal(self) -> jax.Array:
        if self.merged is not None:
            return take(self.values, constant(self.merged.diagonal))
        return self.row_sums(jnp.where(self.is_on_diagonal, self.values, 0))

    def safe_diagonal(self) -> jax.Array:
        """The diagonal, with the row's size standing in for a zero."""
        diagonal = self.diagonal()
        return jax.lax.cond(
            any_member((diagonal == 0).any()),
            lambda: jnp.where(diagonal == 0, self.row_sizes(), diagonal),
            lambda: diagonal,
        )
