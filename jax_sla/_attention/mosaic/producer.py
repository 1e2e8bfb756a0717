"""Hopper's pipeline: one warpgroup starts all loads, and two others consume them.

Each stream has a ring of slots. `full[slot]` opens when its block can be read, and `free[slot]`
when both consumers have finished with it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.mosaic.program import Program
from jax_sla._attention.problem import Field

CONSUMERS = 2
# A copy must land on a multiple of 128 bytes. Neither the compiler nor the interpreter checks that.
_LEAST_NUMBERS = 32


class Stream(NamedTuple):
    slots: gpu.Ref
    full: gpu.Ref
    free: gpu.Ref
    landed: gpu.Ref  # opens when a block has come that must be cleaned before it is full

    def block(self, slot: jax.Array, rows: int) -> gpu.Ref:
        return self.slots.at[slot, pl.ds(0, rows)]


def stream(plan: Plan, field: Field) -> Stream:
    stages, block = plan.config.stages, plan.config.block
    slots = plan.shared(field, stages, block if field.is_vector else max(block, _LEAST_NUMBERS))
    return Stream(slots, gpu.barriers(stages), gpu.barriers(stages, CONSUMERS), gpu.barriers(1))


def produce(program: Program) -> None:
    plan, scratch = program.plan, program.scratch

    def load_residents() -> None:
        for name, resident in scratch.residents.items():
            source = program.stored(name, gpu.aligned(program.tile.row, plan.config.tile))
            gpu.start_load(source, resident, scratch.loaded.at[0])

    def load_nothing() -> None:
        for _ in scratch.residents:
            gpu.arrive(scratch.loaded.at[0])

    jax.lax.cond(program.steps > 0, load_residents, load_nothing)
    pl.loop(0, program.steps)(functools.partial(_load_block, program))

    # The next tile finds every barrier as the first did.
    @pl.loop(0, jnp.minimum(program.steps, plan.config.stages))
    def _(slot: jax.Array) -> None:
        for each in scratch.streams.values():
            gpu.wait(each.free.at[slot])

    gpu.wait(scratch.finished.at[0])


def _load_block(program: Program, count: jax.Array) -> None:
    plan, streams, window = program.plan, program.scratch.streams, program.window(count)
    slot = jax.lax.rem(count, plan.config.stages)

    def start(name: str) -> None:
        _, full, free, landed = streams[name]
        pl.when(count >= plan.config.stages)(lambda: gpu.wait(free.at[slot]))
        source = program.stored(name, window.rows, window.turn)
        load = functools.partial(
            gpu.start_load, source, streams[name].block(slot, plan.config.block)
        )
        if name in plan.cleaned:
            jax.lax.cond(window.has_strays, lambda: load(landed.at[0]), lambda: load(full.at[slot]))
        else:
            load(full.at[slot])

    for name in streams:
        start(name)

    @pl.when(window.has_strays)
    def _() -> None:
        for name in plan.cleaned:
            gpu.wait(streams[name].landed.at[0])
            program.clean(streams[name].block(slot, plan.config.block), window)
            gpu.fence()
            gpu.arrive(streams[name].full.at[slot])
