"""The order of the programs. A GPU starts them in that order, each when a multiprocessor is idle.

Long tiles go first, so that the last to finish are short. But programs that run together should
also read the same partners, from the L2 cache. So the heads are taken a few at a time, and rows
that outgrow the cache even in one head are cut into sections.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.mosaic import gpu
from jax_sla._attention.mosaic.configs import ALIGNMENT
from jax_sla._attention.mosaic.plan import Plan
from jax_sla._attention.problem import Side
from jax_sla._attention.spans import Spans
from jax_sla._attention.tiles import Tile, tile_table

_CACHE_BYTES = 2**25  # an H100 has 50 MB, and an A100 has 40


def ordered_tiles(plan: Plan, spans: Spans) -> tuple[jax.Array, int]:
    """The table of tiles, which ends in spare ones, and the number of programs for each head."""
    problem, side, config = plan.problem, plan.step.side, plan.config
    table = tile_table(problem, spans, side, config.tile, config.block, ALIGNMENT)
    tiles, rows = Tile(*table.T), max(problem.rows(side.other), 1)
    section = tiles.buffer // max(_cached_rows(plan) // rows, 1)
    # The first partner moves with a window, but only from one section into the next.
    keys = -tiles.partners, tiles.partner_row // _cached_rows(plan), section, tiles.rows == 0
    programs = len(table)
    if problem.has_segment_ids:
        # The table has a tile for each row, and nearly all are spare.
        programs = min(programs, len(spans.q_starts) * -(-2 * problem.q_rows // config.tile))
    if plan.interpret:
        programs = 1  # there a program costs more than a tile, and reusing memory shows more races
    return jnp.pad(table[jnp.lexsort(keys)], ((0, programs), (0, 0))), programs


def heads_together(plan: Plan, buffers: int) -> int:
    """The most heads whose partners fit in the cache, among the divisors of all heads."""
    problem = plan.problem
    fitting = _cached_rows(plan) // max(buffers * problem.rows(plan.step.side.other), 1)
    most = max(fitting, 1) * (problem.group if plan.step.side is Side.QUERIES else 1)
    return max(count for count in range(1, min(most, plan.heads) + 1) if plan.heads % count == 0)


def locate(program: jax.Array, programs: int, together: int) -> tuple[jax.Array, jax.Array]:
    """A program's first tile, and its head."""
    position, within = jax.lax.div(program, together), jax.lax.rem(program, together)
    return jax.lax.rem(position, programs), jax.lax.div(position, programs) * together + within


def each_tile(
    plan: Plan, table: gpu.Ref, first: jax.Array, programs: int, run: Callable[[Tile], None]
) -> None:
    """Runs a program's tiles. It mostly has one, and a loop would cost registers."""

    def has_rows(index: jax.Array) -> jax.Array:
        return table[index, Tile._fields.index("rows")] > 0

    def advance(index: jax.Array) -> jax.Array:
        run(Tile(*(table[index, column] for column in range(len(Tile._fields)))))
        return index + np.int32(programs)

    if plan.problem.has_segment_ids or plan.interpret:
        jax.lax.while_loop(has_rows, advance, first)
    else:
        jax.lax.cond(has_rows(first), advance, lambda index: index, first)


def _cached_rows(plan: Plan) -> int:
    """How many partners fit in the cache, for one head of keys."""
    turns = plan.problem.group if plan.step.side is Side.KEYS else 1
    return max(_CACHE_BYTES // (2 * turns * plan.width * plan.problem.dtype.itemsize), 1)
