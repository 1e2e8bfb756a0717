"""Runs a pass in plain XLA: loops over the tiles that have work, with all heads at once.

Large tiles make fast products, but a short sequence would leave most of one empty. So tiles with
few live rows have a loop of their own, which takes many of them at a time.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Field, Problem, Side, Stored
from jax_sla._attention.tiles import Spans, Tile, tile_table
from jax_sla._attention.workspace import Workspace


class Loop(NamedTuple):
    size: int  # of a tile, and of a block
    together: int  # tiles in one step
    skips_masks: bool  # in inner blocks, which doubles the code to compile


def choose_loops(problem: Problem, platform: str | None) -> tuple[Loop, Loop]:
    """For full tiles and for short ones. A step fills a CPU's cache, or keeps a GPU busy."""
    full, short, scores = (128, 32, 2**17) if platform == "cpu" else (512, 64, 2**25)

    def loop(size: int) -> Loop:
        return Loop(size, max(scores // (problem.heads * size * size), 1), size == full)

    return loop(full), loop(short)


def run(problem: Problem, step: Pass, stored: Stored, spans: Spans, platform: str | None) -> Stored:
    """The arrays that the pass writes. It updates those that are already `stored`."""

    def start(field: Field) -> jax.Array:
        blank = jnp.full((len(spans.q_starts), *field.shape), field.blank, field.dtype)
        return stored.get(field.array, blank)

    def widened(array: jax.Array) -> jax.Array:
        """A CPU has no half precision, and XLA would convert whole buffers at each step."""
        return array.astype(problem.accumulator) if platform == "cpu" else array

    targets = problem.arrays(*step.writes)
    sources = {name: widened(stored[name]) for name in problem.arrays(*step.reads)}
    results = {name: widened(start(field)) for name, field in targets.items()}
    full, short = choose_loops(problem, platform)
    table = tile_table(problem, spans, step.side, full.size, full.size)
    tiles = Tile(*table.T)
    rows = jnp.where(tiles.spoiled > 0, tiles.rows, jnp.where(tiles.partners > 0, tiles.live, 0))
    if problem.rows(step.side) > short.size:
        results = _run_loop(problem, step, full, table, rows > short.size, sources, results)
    is_short = (rows > 0) & (rows <= short.size)
    results = _run_loop(problem, step, short, table, is_short, sources, results)
    return {name: results[name].astype(field.dtype) for name, field in targets.items()}


def _run_loop(
    problem: Problem,
    step: Pass,
    loop: Loop,
    table: jax.Array,
    is_chosen: jax.Array,
    sources: Stored,
    results: Stored,
) -> Stored:
    # Tiles in one step wait for each other, so they should have about as many partners.
    order = jnp.argsort(jnp.where(is_chosen, -Tile(*table.T).partners, 1))
    table = jnp.where(is_chosen[:, None], table, 0)[order]
    together = min(loop.together, len(table))
    table = jnp.pad(table, ((0, -len(table) % together), (0, 0)))
    table = table.reshape(-1, together, table.shape[1])
    fields = list(map(problem.field, step.writes))

    def compute(entry: jax.Array) -> list[tuple[jax.Array, ...]]:
        sizes = loop.size, loop.size
        space = _AllHeads(problem, step.side, Tile(*entry), *sizes, loop.skips_masks, sources)
        return list(map(space.placed, fields, step.body(space)))

    def advance(index: jax.Array, results: Stored) -> Stored:
        entries, results = table[index], dict(results)
        found = jax.vmap(compute)(entries) if together > 1 else compute(entries[0])
        for field, (buffers, rows, values) in zip(fields, found, strict=True):
            target = results[field.array].at[_index(problem, field, buffers, rows)]
            results[field.array] = target.set(
                values.astype(results[field.array].dtype), mode="drop"
            )
        return results

    return jax.lax.fori_loop(0, -(-is_chosen.sum() // together), advance, results)


def _index(problem: Problem, field: Field, buffers: jax.Array, rows: jax.Array) -> tuple[Any, ...]:
    """It picks `[rows, heads, ...]` in every layout, since indexed axes come first."""
    return field.index(buffers, rows, slice(None), slice(problem.head_dim))


@dataclasses.dataclass(frozen=True)
class _AllHeads(Workspace):
    """Arrays are `[key heads, rows, ...]`, with the queries of a group of heads as extra rows."""

    sources: Stored

    def offsets(self, side: Side) -> jax.Array:
        group = self.problem.group if side is Side.QUERIES else 1
        return jnp.asarray(np.tile(np.arange(self.size(side), dtype=np.int32), group))

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> jax.Array:
        offsets = jnp.arange(self.size(field.side), dtype=np.int32)
        index = _index(self.problem, field, jnp.full_like(offsets, self.tile.buffer), row + offsets)
        values = self.sources[field.array].at[index].get(mode="clip", wrap_negative_indices=False)
        if rows is not None:
            values = jnp.where(jnp.expand_dims(offsets < rows, range(1, values.ndim)), values, 0)
        return jnp.swapaxes(values, 0, 1).reshape(self.problem.kv_heads, -1, *values.shape[2:])

    def placed(self, field: Field, result: jax.Array) -> tuple[jax.Array, ...]:
        """Buffers, rows and their values. Rows that are not the tile's lie beyond the buffer."""
        offsets = jnp.arange(self.tile_size, dtype=np.int32)
        beyond = self.problem.rows(self.side)
        rows = jnp.where(offsets < self.tile.rows, self.tile.row + offsets, beyond)
        values = self.guarded(field, result).reshape(-1, self.tile_size, *result.shape[2:])
        return jnp.full_like(rows, self.tile.buffer), rows, jnp.swapaxes(values, 0, 1)
