"""One distributed matrix, with the operations that the Krylov methods ask of `Entries`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import Pair
from jax_sla._checks.powers import magnitude
from jax_sla._distributed.devices import Devices
from jax_sla._distributed.row_blocks import RowBlocks, SquareBlocks
from jax_sla._matrix.entries import Entries, take
from jax_sla._matrix.linear_map import LinearMap


def product(devices: Devices, rows: RowBlocks, values: jax.Array) -> Callable[..., jax.Array]:
    """The function `x -> A x`. Each call exchanges the halo of `x`."""

    def local(rows: RowBlocks, values: jax.Array, x: jax.Array) -> jax.Array:
        return rows.times(values, rows.halo.extended(x, devices.axis))

    return lambda x: devices.each(local, rows, values, x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitEntries(Entries):
    """Its arrays, and the vectors that it acts on, hold each device's padded part in turn.

    `row` and `col` count within a device. Padded rows are empty, and padded values are zero.
    """

    devices: Devices
    blocks: SquareBlocks

    @classmethod
    def of(cls, devices: Devices, blocks: SquareBlocks, values: jax.Array) -> "SplitEntries":
        col, order = devices.each(lambda rows: rows.col, blocks.rows), blocks.rows.sizes.rows
        values, shape = jnp.where(blocks.is_entry, values, 0), (devices.count * order,) * 2
        return cls(blocks.row, col, values, shape, devices=devices, blocks=blocks)

    @property
    def device_count(self) -> int:
        return self.devices.count

    def at_rows(self, vector: jax.Array) -> jax.Array:
        return self._at(vector, columns=self.is_transposed)

    def at_columns(self, vector: jax.Array) -> jax.Array:
        return self._at(vector, columns=not self.is_transposed)

    def row_sums(self, terms: jax.Array) -> jax.Array:
        def local(rows: RowBlocks, terms: jax.Array) -> jax.Array:
            return rows.times(terms, jnp.ones(rows.halo.length, terms.dtype))

        return self.devices.each(local, self.blocks.rows, self._by_rows(terms))

    def row_peaks(self) -> jax.Array:
        return self.devices.each(SquareBlocks.row_peaks, self.blocks, self._by_rows(self.values))

    def diagonal(self) -> jax.Array:
        return super(SplitEntries, self.transposed() if self.is_transposed else self).diagonal()

    def product(self, transpose: bool) -> Callable[..., jax.Array]:
        values = (self.transposed() if transpose else self)._by_rows(self.values)
        return product(self.devices, self.blocks.rows, values)

    def linear_maps(self, unroll: bool = True) -> tuple[LinearMap, LinearMap]:
        # The values are mirrored here, outside any loop. XLA drops what is not used.
        sizes = self.with_values(magnitude(self.values))
        plain, bound = (LinearMap(x.product(False), x.product(True)) for x in (self, sizes))
        return plain, bound

    def precise_product(self, x: jax.Array) -> Pair:
        def local(blocks: SquareBlocks, values: jax.Array, x: jax.Array) -> Pair:
            return blocks.times_precisely(values, blocks.rows.halo.extended(x, self.devices.axis))

        return self.devices.each(local, self.blocks, self._by_rows(self.values), x)

    def transposed(self) -> "SplitEntries":
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def _by_rows(self, terms: jax.Array) -> jax.Array:
        """An array with an item for each entry, in the order of the rows."""
        if not self.is_transposed:
            return terms

        def local(blocks: SquareBlocks, terms: jax.Array) -> jax.Array:
            return jnp.where(blocks.is_entry, blocks.mirror(terms, self.devices.axis), 0)

        return self.devices.each(local, self.blocks, terms)

    def _at(self, vector: jax.Array, columns: bool) -> jax.Array:
        def local(blocks: SquareBlocks, own: Any) -> jax.Array:
            if columns:
                picked = take(blocks.rows.halo.extended(own, self.devices.axis), blocks.rows.col)
            else:
                picked = own.at[blocks.row].get(mode="clip", wrap_negative_indices=False)
            return jnp.where(blocks.is_entry, picked, jnp.zeros((), own.dtype))

        return self.devices.each(local, self.blocks, vector)
