"""Cuts buffers into tiles, on the device.

A *segment* is a span with the gap after it. Tiles cover the segments, and so every row once. Their
number has a static bound, and each sequence is cut from its own first row, so its results do not
depend on where it lies. Only where tiles must be aligned does the first one lose a few rows.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.mask import Cut
from jax_sla._attention.problem import Problem, Side
from jax_sla._attention.spans import Spans, check


class Tile(NamedTuple):
    """All are int32. `Reach` explains the last four."""

    buffer: jax.Array
    row: jax.Array
    rows: jax.Array  # 0 in a spare tile
    live: jax.Array  # the first so many rows belong to a valid sequence
    is_invalid: jax.Array  # 1 if its results are to be NaN
    partner_row: jax.Array
    partners: jax.Array
    diagonal: jax.Array
    inner_first: jax.Array
    inner_blocks: jax.Array


def tile_table(
    problem: Problem, spans: Spans, side: Side, size: int, block: int, alignment: int = 1
) -> jax.Array:
    """A row of `Tile`'s fields for each tile of `size` rows, whose partners come in blocks."""
    cut = functools.partial(_cut_buffer, problem, side, Cut(size, block, alignment))
    tiles = jax.vmap(cut)(jnp.arange(len(spans.q_starts), dtype=np.int32), spans)
    return jnp.stack(tiles, axis=-1, dtype=np.int32).reshape(-1, len(Tile._fields))


def _cut_buffer(problem: Problem, side: Side, cut: Cut, buffer: jax.Array, spans: Spans) -> Tile:
    size, checked = cut.tile, check(problem, spans)
    own, other = checked.of(side), checked.of(side.other)
    end = problem.rows(side)
    by_start = jax.lax.sort(
        (jnp.where(own.lengths > 0, own.starts, end), own.lengths, *other, checked.is_invalid),
        num_keys=1,
    )
    # The first segment is the gap before all spans.
    segments = [jnp.pad(each, (1, 0)) for each in by_start]
    stops = jnp.pad(by_start[0], (0, 1), constant_values=end)
    leads = jnp.where(stops > segments[0], segments[0] % cut.alignment, 0)
    counts = (stops - segments[0] + leads + size - 1) // size
    firsts = jnp.cumsum(counts, dtype=np.int32) - counts

    most = min((end + len(counts) * (size + cut.alignment - 2)) // size, end)
    marks = jnp.zeros(most, np.int32).at[firsts].add(1, mode="drop")
    segment = jnp.cumsum(marks, dtype=np.int32) - 1
    start, length, other_start, other_length, failed = (each[segment] for each in segments)
    index = jnp.minimum(jnp.arange(most, dtype=np.int32) - firsts[segment], counts[segment])
    offset = jnp.maximum(index * size - leads[segment], 0)
    room = (index + 1) * size - leads[segment] - offset
    failed |= checked.fails_all
    live = jnp.where(failed, 0, jnp.clip(length - offset, 0, room))

    position = offset + other_length - length if problem.aligns_ends else offset
    reach = problem.band_of(side).reach(position, live, other_start, other_length, cut)
    if spans.ids is not None:
        # Where ids interleave in one span, each of its blocks needs the mask.
        changes = jnp.cumsum(spans.ids != jnp.roll(spans.ids, 1), dtype=np.int32)
        is_mixed = changes[start] != changes[start + length - 1]
        reach = reach._replace(inner_blocks=jnp.where(is_mixed, 0, reach.inner_blocks))
    rows = jnp.clip(stops[segment] - start - offset, 0, room)
    partner_row = other_start + reach.first
    return Tile(jnp.full(most, buffer), start + offset, rows, live, failed, partner_row, *reach[1:])
