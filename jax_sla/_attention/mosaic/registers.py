"""A warpgroup that runs a pass on some rows of a tile, with its scores and sums in registers."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import ALIGNMENT
from jax_sla._attention.mosaic.program import Program, Vectors
from jax_sla._attention.problem import Side, Stored
from jax_sla._attention.workspace import Block, State


@dataclasses.dataclass(frozen=True)
class InRegisters(Program):
    """`tile_size` counts this warpgroup's rows, which start at `first_row` of the aligned tile."""

    first_row: jax.Array | int
    columns: Any  # the slice of each vector that it sums
    numbers: dict[str, jax.Array] = dataclasses.field(default_factory=dict, kw_only=True)

    @property
    @abc.abstractmethod
    def layout(self) -> gpu.Layout:
        """That of scores and sums."""

    @property
    def has_precise_output(self) -> bool:
        return False

    @property
    def has_zeroed_hidden_rows(self) -> bool:
        return True  # before the launch

    @property
    def own_lead(self) -> jax.Array:
        """How far the tile's first row lies beyond this warpgroup's. It may be negative."""
        return (self.tile.row & (ALIGNMENT - 1)) - self.first_row

    @property
    def own_rows(self) -> Any:
        """This warpgroup's rows of the buffer."""
        return gpu.aligned(self.tile.row + self.first_row, self.tile_size)

    def load_numbers(self) -> None:
        for name, field in self.plan.reads.items():
            if field.side is self.side and not field.is_vector:
                ref = self.stored(name, self.own_rows)
                self.numbers[name] = gpu.load(ref, self.layout.reduce(1), is_global=True)

    def guarded_results(self, results: Any) -> tuple[Stored, Stored]:
        """The vectors and the numbers that the pass writes, as they are stored."""
        vectors: Stored = {}
        numbers: Stored = {}
        for name, result in zip(self.plan.step.writes, results, strict=True):
            field = self.plan.field(name)
            guarded = self.guarded(field, result).astype(field.dtype)
            (vectors if field.is_vector else numbers)[name] = guarded
        return vectors, numbers

    @property
    def written_rows(self) -> tuple[jax.Array, jax.Array]:
        """The first of this warpgroup's rows that belongs to the tile, and one past the last."""
        stop = self.own_lead + self.tile.rows
        return jnp.maximum(self.own_lead, 0), jnp.minimum(stop, self.tile_size)

    def park(self, vectors: Stored) -> dict[str, gpu.Ref]:
        """Puts results in the residents' memory, whose layout suits that of the registers."""
        parked = {}
        for (name, values), resident in zip(vectors.items(), self.plan.residents, strict=False):
            parked[name] = self.summed_columns(self.load(resident))
            parked[name][...] = values
        return parked

    def summed_columns(self, vectors: Vectors) -> gpu.Ref:
        return vectors.ref.at[:, self.columns] if self.plan.config.splits_columns else vectors.ref

    def write_numbers(self, numbers: Stored, staging: gpu.Ref) -> None:
        """Those of a ragged tile go one by one, through shared memory."""
        first, stop = self.written_rows

        def all_at_once() -> None:
            for name, values in numbers.items():
                self.stored(name, self.own_rows)[...] = values

        def one_by_one() -> None:
            for index, values in enumerate(numbers.values()):
                staging[index] = values

            @pl.loop(first, stop)
            def _(row: jax.Array) -> None:
                found = [staging[index, row] for index in range(len(numbers))]
                for name, number in zip(numbers, found, strict=True):
                    self.stored(name, self.tile.row - self.own_lead + row)[...] = number

        if numbers:
            jax.lax.cond(stop - first == self.tile_size, all_at_once, one_by_one)

    def load(self, name: str) -> Any:
        if name in self.numbers:
            return self.numbers[name]
        return Vectors(name, self.scratch.residents[name].at[pl.ds(self.first_row, self.tile_size)])

    def offsets(self, side: Side) -> jax.Array:
        if side is self.side:
            return gpu.iota((self.tile_size,), self.layout.reduce(1)) - self.own_lead
        return gpu.iota((self.block_size,), self.layout.reduce(0)) - self.lead

    def by_row(self, numbers: jax.Array) -> jax.Array:
        return self._spread(numbers, axis=0)

    def by_partner(self, numbers: jax.Array) -> jax.Array:
        return self._spread(numbers, axis=1)

    def _spread(self, numbers: jax.Array, axis: int) -> jax.Array:
        """Mosaic has no layout for a single row or column. Broadcasting takes no registers."""
        shape = self.tile_size, self.block_size
        return gpu.in_layout(jax.lax.broadcast_in_dim(numbers, shape, [axis]), self.layout)

    def zeros_like(self, vectors: Any) -> jax.Array:
        return jnp.zeros((self.tile_size, self.columns.size), np.float32)

    def sweep(self, step: Callable[[State, Block], State], state: State) -> State:
        def placed(value: jax.Array) -> jax.Array:
            layouts = {1: self.layout.reduce(1), 2: self.layout}
            return gpu.in_layout(value, layouts[value.ndim]) if value.ndim else value

        return super().sweep(step, jax.tree.map(placed, state))

    def without_strays(self, numbers: jax.Array, row: jax.Array, rows: Any) -> jax.Array:
        """The numbers of a block from `row` on, with 0 for those that are not partners."""
        if rows is None:
            return numbers
        offsets = self.offsets(self.side.other)
        keeps = (offsets >= self.tile.partner_row - row) & (offsets < rows)
        return jax.lax.select(keeps, numbers, jnp.zeros_like(numbers))
