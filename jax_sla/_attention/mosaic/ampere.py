"""A program on Ampere: one warpgroup, which loads the next block while it multiplies by `mma`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import COLUMNS
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.mosaic.program import Vectors
from jax_sla._attention.mosaic.registers import InRegisters
from jax_sla._attention.problem import Field, Stored
from jax_sla._attention.tiles import Tile
from jax_sla._attention.workspace import Block, State

WARPGROUPS = 1


class Scratch(NamedTuple):
    residents: dict[str, gpu.Ref]
    slots: dict[str, gpu.Ref]  # for the streams of vectors; numbers are read where they are
    weights: gpu.Ref
    staging: gpu.Ref  # for the results of a ragged tile
    numbers: gpu.Ref


def scratch(plan: Plan) -> Scratch:
    tile, block, stages = plan.config[:3]
    vectors = {name: field for name, field in plan.streams.items() if field.is_vector}
    return Scratch(
        {name: plan.shared(field, tile) for name, field in plan.residents.items()},
        {name: plan.shared(field, stages, block) for name, field in vectors.items()},
        gpu.shared((tile, block), plan.problem.dtype, plan.columns),
        gpu.shared((tile, plan.width), plan.problem.dtype),
        gpu.shared((len(plan.step.writes), tile), np.dtype(np.float32)),
    )


def run(
    plan: Plan,
    warpgroup: jax.Array,
    each_tile: Callable[[Callable[[Tile], None]], None],
    **context: Any,
) -> None:
    """`context` holds the fields of a `Program` that are the same for all its tiles."""
    rows: dict[str, Any] = {"first_row": 0, "columns": pl.ds(0, plan.width)}
    problem, side, size, block = plan.problem, plan.step.side, plan.config.tile, plan.config.block
    each_tile(
        lambda tile: _Warpgroup(
            problem, side, tile, size, block, True, plan, **context, **rows
        ).run()
    )


@dataclasses.dataclass
class _Cursor:
    count: Any = 0  # the blocks before the one that is being traced


@dataclasses.dataclass(frozen=True)
class _Warpgroup(InRegisters):
    cursor: _Cursor = dataclasses.field(default_factory=_Cursor)

    @property
    def layout(self) -> gpu.Layout:
        return gpu.MMA_LAYOUT

    def run(self) -> None:
        @pl.when(self.steps > 0)
        def _() -> None:
            for name, resident in self.scratch.residents.items():
                self._start_load(self.stored(name, self.own_rows), resident)
            self._load_block(jnp.int32(0))

        self.load_numbers()
        vectors, numbers = self.guarded_results(self.plan.step.body(self))
        self._write_vectors(vectors)
        self.write_numbers(numbers, self.scratch.numbers)

    def sweep(self, step: Callable[[State, Block], State], state: State) -> State:
        def advance(carry: Any, block: Block) -> Any:
            self.cursor.count = count = carry[0]
            if not self.plan.interpret:
                gpu.wait_for_plain_loads()  # and for all threads to finish with the other slot
            pl.when(count + 1 < self.steps)(lambda: self._load_block(count + 1))
            if not block.is_inner:
                window = self.window(count)
                for name in self.plan.cleaned:
                    self.clean(self._slot(name, count), window)
            return count + 1, step(carry[1], block)

        self.cursor.count, state = super().sweep(advance, (jnp.int32(self.cursor.count), state))
        return state

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> Any:
        name = self.plan.stream_of(field)
        if field.is_vector:
            return Vectors(name, self._slot(name, self.cursor.count))
        ref = self.stored(name, gpu.aligned(row, self.block_size), turn)
        return self.without_strays(gpu.load(ref, self.layout.reduce(0), is_global=True), row, rows)

    def pair(self, rows: Any, partners: Any) -> jax.Array:
        """A few columns at a time, as whole operands would not fit in the registers."""

        def add(group: jax.Array, onto: jax.Array) -> jax.Array:
            a, b = (each.ref.at[:, pl.ds(group * COLUMNS, COLUMNS)] for each in (rows, partners))
            return gpu.mma(onto, a, b.transpose((1, 0)), self.plan.interpret)

        zeros = jnp.zeros((self.tile_size, self.block_size), np.float32)
        groups = self.plan.width // COLUMNS
        return jax.lax.fori_loop(0, groups, add, gpu.in_layout(zeros, self.layout))

    def mix(self, weights: jax.Array, partners: Any, onto: Any = None) -> jax.Array:
        # Mosaic cannot make an operand of a result that is in registers.
        self.scratch.weights[...] = weights.astype(self.problem.dtype)
        return gpu.mma(onto, self.scratch.weights, partners.ref, self.plan.interpret)

    def _slot(self, name: str, count: jax.Array) -> gpu.Ref:
        return self.scratch.slots[name].at[jax.lax.rem(count, self.plan.config.stages)]

    def _load_block(self, count: jax.Array) -> None:
        window = self.window(count)
        for name in self.scratch.slots:
            self._start_load(self.stored(name, window.rows, window.turn), self._slot(name, count))

    def _start_load(self, source: gpu.Ref, target: gpu.Ref) -> None:
        if self.plan.interpret:  # it lacks these loads too, but checks the bounds of this one
            target[...] = source[...]
        else:
            gpu.start_plain_load(source, target)

    def _write_vectors(self, vectors: Stored) -> None:
        (first, stop), parked = self.written_rows, self.park(vectors)

        def all_at_once() -> None:
            for name, ref in parked.items():
                self.stored(name, self.own_rows, columns=self.columns)[...] = gpu.load_rows(ref)

        def row_by_row() -> None:
            for name, ref in parked.items():
                self.scratch.staging[...] = gpu.load_rows(ref)

                @pl.loop(first, stop)
                def _(row: jax.Array, name: str = name) -> None:
                    found = gpu.load(self.scratch.staging.at[row], gpu.ROW_LAYOUT)
                    target = self.tile.row - self.own_lead + row
                    self.stored(name, target, columns=self.columns)[...] = found

        jax.lax.cond(stop - first == self.tile_size, all_at_once, row_by_row)
