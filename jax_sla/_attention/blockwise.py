"""Runs a pass in plain XLA: loops over the tiles that have work, with all heads at once.

Large tiles make fast products, but a short sequence would leave most of one empty. So tiles with
few live rows have a loop of their own, which takes many of them at a time.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import PAIRS, Field, Problem, Side, Stored
from jax_sla._attention.spans import Spans, check, spoiled_rows
from jax_sla._attention.tiles import Tile, tile_table
from jax_sla._attention.workspace import Workspace


class Loop(NamedTuple):
    size: int  # of a tile, and of a block
    together: int  # tiles in one step
    skips_masks: bool  # only for one tile at a time, of the size that the table was made for
    widens: bool = True  # whether to widen half precision, in which a CPU cannot compute


def choose_loops(problem: Problem, platform: str | None) -> tuple[Loop, Loop]:
    """The loops for full and for short tiles. A step fills a CPU's cache, or keeps a GPU busy."""
    full, short, scores = (128, 32, 2**17) if platform == "cpu" else (512, 64, 2**25)

    def loop(size: int) -> Loop:
        together = max(scores // (problem.heads * size * size), 1)
        return Loop(size, together, size == full and together == 1, widens=platform == "cpu")

    return loop(full), loop(short)


def run(problem: Problem, step: Pass, stored: Stored, spans: Spans, platform: str | None) -> Stored:
    """The arrays that a pass over queries writes or adds to."""
    buffers = len(spans.q_starts)

    def start(field: Field) -> jax.Array:
        shape = buffers, *(max(size, 1) for size in field.shape)
        blank = jnp.full(shape, field.blank, problem.accumulator)
        # An invalid sequence adds nothing to the sums, so its part of them starts as NaN.
        if field.axes == PAIRS:
            is_invalid = jax.vmap(functools.partial(check, problem))(spans).is_invalid
            return jnp.where(is_invalid.any(1)[:, None, None, None], jnp.nan, blank)
        if field.side is Side.KEYS and problem.kv_rows:
            spoiled = jax.vmap(functools.partial(spoiled_rows, problem, Side.KEYS))
            is_nan = jnp.expand_dims(spoiled(spans, stored.get("pages")), field.axes_within_row)
            return jnp.where(is_nan, jnp.nan, blank)
        return blank

    targets = problem.arrays(*step.writes, *step.adds)
    sources = {name: stored[name] for name in problem.arrays(*step.reads)}
    results = {name: start(field) for name, field in targets.items()}
    if not problem.q_rows:
        return {name: results[name].astype(field.dtype) for name, field in targets.items()}
    full, short = choose_loops(problem, platform)
    table = tile_table(problem, spans, step.side, full.size, full.size)
    tiles = Tile(*table.T)
    rows = jnp.where(tiles.is_invalid > 0, tiles.rows, jnp.where(tiles.partners > 0, tiles.live, 0))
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

    def advance(index: jax.Array, results: Stored) -> Stored:
        tile = Tile(*table[index].T[..., None, None])
        space = _AllHeads(
            problem, step.side, tile, loop.size, loop.size, loop.skips_masks, sources, loop.widens
        )
        if step.adds:
            *found, results = step.body(space, results)
        else:
            found = step.body(space)
        for field, result in zip(map(problem.field, step.writes), found, strict=True):
            guarded = space.guarded(field, result)
            target, values = space.place(results, field, tile.row, tile.rows, guarded)
            results = {**results, field.array: target.set(values, mode="drop")}
        return results

    return jax.lax.fori_loop(0, -(-is_chosen.sum() // together), advance, results)


@dataclasses.dataclass(frozen=True)
class _AllHeads(Workspace):
    """Arrays are `[tiles, key heads, rows, ...]`; a group's query heads are further rows."""

    sources: Stored
    widens: bool

    def offsets(self, side: Side) -> jax.Array:
        group = self.problem.group if side is Side.QUERIES else 1
        return jnp.asarray(np.tile(np.arange(self.size(side), dtype=np.int32), group))

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> jax.Array:
        offsets = jnp.arange(self.size(field.side), dtype=np.int32)
        source = self.sources[field.array]
        if self.widens and source.dtype.itemsize == 2:
            # XLA would widen the whole buffer to gather from it. The barrier keeps this cast in
            # the loop, where it fuses with the gather.
            source, row = jax.lax.optimization_barrier((source, row))
            source = jax.lax.bitcast_convert_type(source, np.uint16)
        index = self._index(source, field, self._stored_rows(field, row[:, 0] + offsets))
        values = source.at[index].get(mode="clip", wrap_negative_indices=False)
        if "H" not in field.axes:
            heads = self.problem.heads if field.side is Side.QUERIES else self.problem.kv_heads
            values = jnp.repeat(values[..., None], heads, -1)
        if rows is not None:
            is_live = jnp.expand_dims(offsets < rows[:, 0], range(2, values.ndim))
            values = jnp.where(is_live, values, 0)
        if values.dtype == np.uint16:
            values = jax.lax.bitcast_convert_type(values, field.dtype).astype(np.float32)
        if field.is_vector and field.dtype != self.problem.dtype:
            values = values.astype(self.problem.dtype)
        by_heads = len(values), self.problem.kv_heads, -1, *values.shape[3:]
        return jnp.swapaxes(values, 1, 2).reshape(by_heads)

    def read_pairs(self, field: Field, partner_row: jax.Array) -> jax.Array:
        source = self.sources[field.array]
        return source.at[self._pair_index(source, partner_row)].get(mode="clip")

    def add(
        self, sums: Stored, field: Field, row: jax.Array, rows: jax.Array, terms: jax.Array
    ) -> Stored:
        if field.axes == PAIRS:
            exists = (self.offsets(Side.KEYS) < rows)[..., None, :] & self.has_partner()[..., None]
            index = self._pair_index(sums[field.array], row)
            target, values = sums[field.array].at[index], jnp.where(exists, terms, 0)
        else:
            target, values = self.place(sums, field, row, rows, terms)
        return {**sums, field.array: target.add(values, mode="drop")}

    def place(
        self, arrays: Stored, field: Field, row: jax.Array, rows: jax.Array, values: jax.Array
    ) -> tuple[Any, jax.Array]:
        """An `.at` for the first `rows` rows, and values for it. Later rows go out of bounds."""
        offsets = jnp.arange(size := self.size(field.side), dtype=np.int32)
        beyond = max(self.problem.rows(field.side), 1)
        stored = self._stored_rows(field, row[:, 0] + offsets)
        index = self._index(
            arrays[field.array], field, jnp.where(offsets < rows[:, 0], stored, beyond)
        )
        values = values.reshape(len(values), -1, size, *values.shape[3:])
        return arrays[field.array].at[index], jnp.swapaxes(values, 1, 2)

    def _buffers(self, array: jax.Array) -> jax.Array:
        """The buffer of each tile, or 0 in an array that all of them share."""
        return self.tile.buffer[:, 0] * (len(array) > 1)

    def _stored_rows(self, field: Field, rows: jax.Array) -> jax.Array:
        if field.side is Side.QUERIES or not self.problem.pages:
            return rows
        table, size = self.sources["pages"], self.problem.pages.size
        return table.at[self._buffers(table), rows // size].get(mode="clip") * size + rows % size

    def _index(self, array: jax.Array, field: Field, rows: jax.Array) -> tuple[Any, ...]:
        """An index that gives `[tiles, rows, heads, ...]` in any layout: indexed axes go first."""
        buffers = jnp.broadcast_to(self._buffers(array), rows.shape)
        return field.index(buffers, rows, slice(None), slice(self.problem.head_dim))

    def _pair_index(self, array: jax.Array, partner_row: jax.Array) -> tuple[jax.Array, ...]:
        """An index into a bias or a mask, shaped as the scores. Axes of size 1 get 0."""
        heads = np.repeat(np.arange(self.problem.heads, dtype=np.int32), self.tile_size)
        index = jnp.broadcast_arrays(
            self.tile.buffer[..., None],
            heads.reshape(self.problem.kv_heads, -1, 1),
            (self.tile.row + self.offsets(Side.QUERIES))[..., None],
            (partner_row + self.offsets(Side.KEYS))[..., None, :],
        )
        return tuple(each * (size > 1) for each, size in zip(index, array.shape, strict=True))
