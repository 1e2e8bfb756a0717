"""The two warpgroups that run a pass on Hopper, by `wgmma` on the producer's blocks.

In the forward pass they take turns on the tensor cores. A turn holds one block's product with the
values and the next block's with the keys, so one warpgroup's softmax overlaps the other's turn.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.program import Vectors
from jax_sla._attention.mosaic.registers import InRegisters
from jax_sla._attention.passes import FORWARD
from jax_sla._attention.problem import Field
from jax_sla._attention.workspace import Block, State


@dataclasses.dataclass
class _Cursor:
    """Where the trace is in the streams."""

    count: Any = 0
    awaited: set[str] = dataclasses.field(default_factory=set)
    products: Any = None  # in the forward pass, those of the queries with this block's keys


@dataclasses.dataclass(frozen=True)
class Consumer(InRegisters):
    index: jax.Array  # 0 or 1
    cursor: _Cursor = dataclasses.field(default_factory=_Cursor)

    @property
    def layout(self) -> gpu.Layout:
        return gpu.WGMMA_LAYOUT

    def results(self) -> tuple[jax.Array, ...]:
        self.load_numbers()
        gpu.wait(self.scratch.loaded.at[0])
        if self.plan.step != FORWARD:
            return self.plan.step.body(self)
        pl.when(self.index == 1)(self._end_turn)
        self.cursor.products = self._turn(self._opaque_zero)[0]
        results = self.plan.step.body(self)
        pl.when(self.index == 0)(self._await_turn)
        return results

    def sweep(self, step: Callable[[State, Block], State], state: State) -> State:
        cursor = self.cursor

        def advance(carry: Any, block: Block) -> Any:
            cursor.count, cursor.products, state = carry
            cursor.awaited = set()
            state = step(state, block)
            self._end_block()
            return cursor.count + 1, cursor.products, state

        start = jnp.int32(cursor.count), cursor.products, state
        cursor.count, cursor.products, state = super().sweep(advance, start)
        return state

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> Any:
        name = self.plan.stream_of(field)
        ref = self._slot(name, self.cursor.count)
        if field.is_vector:
            return Vectors(name, ref)
        self._await_once(name)
        return self.without_strays(gpu.load(ref, self.layout.reduce(0)), row, rows)

    def pair(self, rows: Any, partners: Any) -> jax.Array:
        if self.plan.step == FORWARD:
            return self.cursor.products
        self._await_once(partners.name)
        term = None, self._resident(rows.name), partners.ref.transpose((1, 0))
        return self._products([term])[0]

    def mix(self, weights: jax.Array, partners: Any, onto: Any = None) -> jax.Array:
        term = onto, weights.astype(self.problem.dtype), self.summed_columns(partners)
        self._await_once(partners.name)
        if self.plan.step != FORWARD:
            return self._products([term])[0]
        self.cursor.products, total = self._turn(self.cursor.count + 1, term)
        return total

    def _turn(self, count: jax.Array, *terms: Any) -> list[jax.Array]:
        """The products with the keys of block `count`, if there is one, and then the terms."""

        def in_turn(*terms: Any) -> Any:
            self._await_turn()
            return self._products(terms, self._end_turn)

        def with_keys() -> list[jax.Array]:
            self._await("k", count)
            first = None, self._resident("q"), self._slot("k", count).transpose((1, 0))
            found = in_turn(first, *terms)
            self._release("k", count)
            return list(found)

        def without() -> list[jax.Array]:
            found = in_turn(*terms) if terms else []
            unused = jnp.zeros((self.tile_size, self.block_size), self.problem.accumulator)
            return [gpu.in_layout(unused, self.layout), *found]

        return jax.lax.cond(count < self.steps, with_keys, without)

    def _products(self, terms: Any, *meanwhile: Callable[[], None]) -> Any:
        found = gpu.products(terms, *meanwhile)
        if self.plan.interpret:
            gpu.observe(*(operand for _, *operands in terms for operand in operands))
        return found

    def _await_turn(self) -> None:
        gpu.wait(self.scratch.turns.at[self.index])

    def _end_turn(self) -> None:
        gpu.arrive(self.scratch.turns.at[1 - self.index])

    def _end_block(self) -> None:
        names = [name for name in self.plan.streams if self.plan.step != FORWARD or name != "k"]
        if any(not self.plan.streams[name].is_vector for name in self.cursor.awaited):
            gpu.fence()
        for name in names:
            self._await_once(name)  # even if unread, since a barrier's phases are counted
            self._release(name, self.cursor.count)

    @property
    def _opaque_zero(self) -> jax.Array:
        """A 0 that, for all the compiler can prove, changes with each block and each tile.

        An address that includes it is computed where it is used. Otherwise those of every product
        would be computed before the loops, and would take dozens of registers throughout.
        """
        return jax.lax.shift_right_logical(self.cursor.count + self.tile.buffer, 31)

    def _resident(self, name: str) -> gpu.Ref:
        rows = gpu.aligned(self.first_row + self._opaque_zero * self.tile_size, self.tile_size)
        return self.scratch.residents[name].at[rows]

    def _slot(self, name: str, count: jax.Array) -> gpu.Ref:
        slot = jax.lax.rem(count, self.plan.config.stages)
        return self.scratch.streams[name].block(slot, self.block_size)

    def _await_once(self, name: str) -> None:
        if name not in self.cursor.awaited:
            self.cursor.awaited.add(name)
            self._await(name, self.cursor.count)

    def _await(self, name: str, count: jax.Array) -> None:
        gpu.wait(self.scratch.streams[name].full.at[jax.lax.rem(count, self.plan.config.stages)])

    def _release(self, name: str, count: jax.Array) -> None:
        gpu.arrive(self.scratch.streams[name].free.at[jax.lax.rem(count, self.plan.config.stages)])
