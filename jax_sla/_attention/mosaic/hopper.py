"""A program on Hopper: its shared memory, and the roles of its three warpgroups."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import pallas as pl

from jax_sla._attention.mosaic import gpu, stores
from jax_sla._attention.mosaic.configs import COLUMNS
from jax_sla._attention.mosaic.consumer import Consumer
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.mosaic.producer import CONSUMERS, Stream, produce, stream
from jax_sla._attention.mosaic.program import Program
from jax_sla._attention.tiles import Tile

WARPGROUPS = CONSUMERS + 1
# Each thread starts with 168 registers, and these add up to three times that.
_CONSUMER_REGISTERS, _PRODUCER_REGISTERS = 232, 40


class Scratch(NamedTuple):
    residents: dict[str, gpu.Ref]
    streams: dict[str, Stream]
    staging: gpu.Ref  # for each consumer's results in a ragged tile
    numbers: gpu.Ref
    loaded: gpu.Ref  # opens when the residents have come
    finished: gpu.Ref  # opens when they may be replaced
    turns: gpu.Ref


def scratch(plan: Plan) -> Scratch:
    rows = _rows(plan)
    return Scratch(
        {name: plan.shared(field, plan.config.tile) for name, field in plan.residents.items()},
        {name: stream(plan, field) for name, field in plan.streams.items()},
        gpu.plain((CONSUMERS, rows, COLUMNS), plan.problem.dtype),
        gpu.shared((CONSUMERS, len(plan.step.writes), rows), np.dtype(np.float32)),
        gpu.barriers(1, len(plan.residents)),
        gpu.barriers(1, CONSUMERS),
        gpu.barriers(CONSUMERS),
    )


def run(
    plan: Plan,
    warpgroup: jax.Array,
    each_tile: Callable[[Callable[[Tile], None]], None],
    **context: Any,
) -> None:
    """`context` holds the fields of a `Program` that are the same for all its tiles."""
    problem, side, config = plan.problem, plan.step.side, plan.config

    def load(tile: Tile) -> None:
        produce(Program(problem, side, tile, config.tile, config.block, True, plan, **context))

    def consume(tile: Tile) -> None:
        rows, share = _rows(plan), plan.width // CONSUMERS
        part: dict[str, Any] = {"first_row": warpgroup * rows, "columns": pl.ds(0, plan.width)}
        if config.splits_columns:
            part = {"first_row": 0, "columns": pl.ds(warpgroup * share, share)}
        part["index"] = warpgroup
        space = Consumer(problem, side, tile, rows, config.block, True, plan, **context, **part)
        stores.write(space, space.results())
        gpu.arrive(space.scratch.finished.at[0])

    @pl.when(warpgroup == CONSUMERS)
    def _() -> None:
        gpu.set_registers(_PRODUCER_REGISTERS, gives_up=True)
        each_tile(load)

    @pl.when(warpgroup < CONSUMERS)
    def _() -> None:
        gpu.set_registers(_CONSUMER_REGISTERS, gives_up=False)
        each_tile(consume)


def _rows(plan: Plan) -> int:
    """Those of one consumer."""
    return plan.config.tile // (1 if plan.config.splits_columns else CONSUMERS)
