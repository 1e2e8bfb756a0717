"""Runs a pass in plain XLA: a loop over the tiles that have work, with all heads at once."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Field, Problem, Side, Stored
from jax_sla._attention.tiles import Spans, Tile, tile_table
from jax_sla._attention.workspace import Workspace


def block_sizes(problem: Problem, step: Pass, platform: str | None) -> tuple[int, int]:
    """The rows in a tile and in a block. An accelerator needs more work for each launch."""
    return (64, 64) if platform == "cpu" else (512, 512)


def run(problem: Problem, step: Pass, stored: Stored, spans: Spans, platform: str | None) -> Stored:
    """The arrays that the pass writes. It updates those that are already `stored`."""
    sizes = block_sizes(problem, step, platform)
    table = tile_table(problem, spans, step.side, *sizes)
    tiles = Tile(*table.T)
    is_idle = (tiles.rows == 0) | ((tiles.partners == 0) & (tiles.spoiled == 0))
    table = table[jnp.argsort(is_idle, stable=True)]

    def start(field: Field) -> jax.Array:
        blank = jnp.full((len(spans.q_starts), *field.shape), field.blank, field.dtype)
        return stored.get(field.array, blank)

    def widened(array: jax.Array) -> jax.Array:
        """A CPU has no half precision, and XLA would convert whole buffers at each step."""
        return array.astype(problem.accumulator) if platform == "cpu" else array

    sources = {name: widened(stored[name]) for name in problem.arrays(*step.reads)}
    targets = problem.arrays(*step.writes)

    def work(index: jax.Array, results: Stored) -> Stored:
        space = _AllHeads(problem, step.side, Tile(*table[index]), *sizes, sources)
        for field, result in zip(map(problem.field, step.writes), step.body(space), strict=True):
            updated = space.write(field, results[field.array], space.guarded(field, result))
            results = {**results, field.array: updated}
        return results

    results = {name: widened(start(field)) for name, field in targets.items()}
    results = jax.lax.fori_loop(0, jnp.sum(~is_idle), work, results)
    return {name: results[name].astype(field.dtype) for name, field in targets.items()}


@dataclasses.dataclass(frozen=True)
class _AllHeads(Workspace):
    """Arrays are `[key heads, rows, ...]`, with the queries of a group of heads as extra rows."""

    sources: Stored

    def offsets(self, side: Side) -> jax.Array:
        return jnp.asarray(np.tile(np.arange(self.size(side), dtype=np.int32), self._group(side)))

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> jax.Array:
        array = self.sources[field.array]
        offsets = jnp.arange(self.size(field.side), dtype=np.int32)
        values = array.at[self._index(field, row + offsets)].get(mode="clip")
        if rows is not None:
            values = jnp.where(jnp.expand_dims(offsets < rows, range(1, values.ndim)), values, 0)
        return jnp.swapaxes(values, 0, 1).reshape(self.problem.kv_heads, -1, *values.shape[2:])

    def write(self, field: Field, array: jax.Array, result: jax.Array) -> jax.Array:
        offsets = jnp.arange(self.tile_size, dtype=np.int32)
        beyond = self.problem.rows(self.side) + offsets
        rows = jnp.where(offsets < self.tile.rows, self.tile.row + offsets, beyond)
        values = jnp.swapaxes(result.reshape(-1, self.tile_size, *result.shape[2:]), 0, 1)
        target = array.at[self._index(field, rows)]
        return target.set(values.astype(array.dtype), mode="drop", unique_indices=True)

    def _group(self, side: Side) -> int:
        return self.problem.group if side is Side.QUERIES else 1

    def _index(self, field: Field, rows: jax.Array) -> tuple[Any, ...]:
        """It picks `[rows, heads, ...]` in every layout, as indexed axes come first."""
        buffer = jnp.broadcast_to(self.tile.buffer, rows.shape)
        return field.index(buffer, rows, slice(None), slice(self.problem.head_dim))
