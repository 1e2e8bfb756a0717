"""What a distributed preconditioner with a set-up supplies, and the simplest one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jax_sla._distributed.row_blocks import SquareBlocks
from jax_sla._distributed.split_entries import SplitEntries
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._preconditioners import block_jacobi


class Inverse(Protocol):
    """An approximate inverse, as a pytree of its index tables."""

    def set_up(self, matrix: SplitEntries) -> Sequence[jax.Array]:
        """Its state, in arrays that hold each device's part in turn."""

    def linear_map(self, matrix: SplitEntries, *state: jax.Array) -> LinearMap: ...


def on_each_device(matrix: SplitEntries, solve: Any, *operands: Any) -> LinearMap:
    """The map that runs `solve(*operands, r, transpose)` on each device's part of `r`."""

    def apply(r: jax.Array, transpose: bool) -> jax.Array:
        return matrix.devices.each(lambda *own: solve(*own, transpose), *operands, r)

    return LinearMap(lambda r: apply(r, False), lambda r: apply(r, True))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class DiagonalBlocks:
    """Block Jacobi. A block that lies on two devices is cut in two."""

    size: int

    def set_up(self, matrix: SplitEntries) -> list[jax.Array]:
        def local(blocks: SquareBlocks, values: jax.Array) -> jax.Array:
            rows = blocks.rows.sizes.rows
            shift, length = self._frame(matrix, rows)
            is_inside = blocks.is_entry & (blocks.rows.col < rows)
            row, col = (jnp.where(is_inside, x + shift, 0) for x in (blocks.row, blocks.rows.col))
            inner = Entries(row, col, jnp.where(is_inside, values, 0), (length, length))
            # Without these ones, a block with an empty row would count as singular.
            each, ones = jnp.arange(length, dtype=row.dtype), inner.row_peaks() == 0
            row, col = jnp.append(row, each), jnp.append(col, each)
            filled = jnp.append(inner.values, ones.astype(values.dtype))
            return block_jacobi.set_up(Entries(row, col, filled, inner.shape), self.size)

        return [matrix.devices.each(local, matrix.blocks, matrix.values)]

    def linear_map(self, matrix: SplitEntries, *state: jax.Array) -> LinearMap:
        def solve(inverses: jax.Array, r: jax.Array, transpose: bool) -> jax.Array:
            shift, length = self._frame(matrix, len(r))
            framed = jax.lax.dynamic_update_slice(jnp.zeros(length, r.dtype), r, [shift])
            x = block_jacobi.linear_map(inverses, self.size).transposed(transpose)(framed)
            return jax.lax.dynamic_slice(x, [shift], [len(r)])

        return on_each_device(matrix, solve, *state)

    def _frame(self, matrix: SplitEntries, rows: int) -> tuple[Any, int]:
        """How far into a block this device's first row lies, and a length with room for that."""
        if rows % self.size == 0:
            return 0, rows
        shift = jax.lax.axis_index(matrix.devices.axis) * (rows % self.size) % self.size
        return shift, rows + self.size - 1
