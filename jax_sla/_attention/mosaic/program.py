"""What all warpgroups of a program share: its plan, its memory and its tile."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import ALIGNMENT
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.problem import Field, Side
from jax_sla._attention.workspace import Workspace


class Window(NamedTuple):
    """Where a block lies. Its rows outside `first:stop` are *strays*, which are not partners."""

    rows: Any  # of the buffer
    turn: jax.Array
    first: jax.Array
    stop: jax.Array

    @property
    def has_strays(self) -> jax.Array:
        return (self.first > 0) | (self.stop < self.rows.size)


class Vectors(NamedTuple):
    """What a pass gets for a tile or block of vectors. Only products read it."""

    name: str
    ref: gpu.Ref

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ref.shape


@dataclasses.dataclass(frozen=True)
class Program(Workspace):
    """A tile and a head. Both tiles and blocks start up to 7 rows early, where a copy can."""

    plan: Plan
    head: jax.Array
    arrays: dict[str, gpu.Ref]  # in global memory, by the names of their fields
    scratch: Any

    def offsets(self, side: Side) -> jax.Array:
        raise NotImplementedError("only a warpgroup that computes holds rows")

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> Any:
        raise NotImplementedError("only a warpgroup that computes holds rows")

    @property
    def turns(self) -> int:
        return self.problem.group if self.side is Side.KEYS else 1

    @property
    def lead(self) -> jax.Array:
        return self.tile.partner_row & (ALIGNMENT - 1)

    @property
    def steps(self) -> jax.Array:
        """The blocks that pass through shared memory, in all sweeps."""
        return self.blocks * (self.turns * self.plan.sweeps)

    def window(self, count: jax.Array) -> Window:
        """That of the block which the sweeps meet after `count` others."""
        tile, position = self.tile, jax.lax.rem(count, self.blocks)
        edge = self.edge_block(position - tile.inner_blocks)
        index = jnp.where(position < tile.inner_blocks, tile.inner_first + position, edge)
        turn = jax.lax.rem(jax.lax.div(count, self.blocks), self.turns)
        offset = index * self.block_size
        rows = gpu.aligned(tile.partner_row + offset, self.block_size)
        return Window(rows, turn, self.lead - offset, self.lead + tile.partners - offset)

    def stored(self, name: str, rows: Any, turn: Any = 0, columns: Any = None) -> gpu.Ref:
        """Some rows of a field in global memory, for the head that this program meets."""
        field, head = self.problem.field(name), self.head
        if field.side is not self.side:
            group = self.problem.group
            head = jax.lax.div(head, group) if field.side is Side.KEYS else head * group + turn
        ref = self.arrays[name]
        if field.is_vector and name in self.plan.reads:
            columns = pl.ds(0, self.plan.width)
        index = self.plan.field(name).index(self.tile.buffer, rows, head, columns)
        return ref.at[index]

    def clean(self, block: gpu.Ref, window: Window) -> None:
        """Zeroes the strays, since weights of 0 would pass on their NaN."""
        first, stop, columns = window.first, window.stop, self.plan.columns
        # Each of the four warps needs a group of shared memory to itself.
        shape = (32, columns) if self.block_size >= 32 else (16, 2 * columns)

        @pl.loop(0, self.block_size // shape[0])
        def _(part: jax.Array) -> None:
            row = part * shape[0]

            @pl.when((row < first) | (row + shape[0] > stop))
            def _() -> None:
                @pl.loop(0, self.plan.width // shape[1])
                def _(group: jax.Array) -> None:
                    layout = gpu.copy_layout(shape, columns)
                    ref = block.at[pl.ds(row, shape[0]), pl.ds(group * shape[1], shape[1])]
                    rows = row + gpu.iota(shape, layout)
                    values = gpu.load(ref, layout)
                    keeps = (rows >= first) & (rows < stop)
                    ref[...] = jax.lax.select(keeps, values, jax.lax.full_like(values, 0))
