"""Cuts buffers into tiles, on the device, and finds the spans that are invalid.

A *segment* is a span with the gap after it. Tiles cover the segments, and so every row once. Their
number has a static bound, and each sequence is cut from its own first row, so its results do not
depend on where it lies.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.problem import Problem, Side
from jax_sla._ragged.overlap import overlapping


class Spans(NamedTuple):
    """Each is `[buffers, sequences]`."""

    q_starts: jax.Array
    q_lengths: jax.Array
    kv_starts: jax.Array
    kv_lengths: jax.Array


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


def tile_table(problem: Problem, spans: Spans, side: Side, size: int, block: int) -> jax.Array:
    """A row of `Tile`'s fields for each tile of `size` rows, whose partners come in blocks."""
    cut = functools.partial(_cut_buffer, problem, side, size, block)
    tiles = jax.vmap(cut)(jnp.arange(len(spans.q_starts), dtype=np.int32), spans)
    return jnp.stack(tiles, axis=-1, dtype=np.int32).reshape(-1, len(Tile._fields))


class _Claims(NamedTuple):
    """The rows of a buffer that spans claim, whether or not they are valid."""

    starts: jax.Array
    lengths: jax.Array
    is_invalid: jax.Array


def _claims(starts: jax.Array, lengths: jax.Array, rows: int, longest: int) -> _Claims:
    first = jnp.clip(starts, 0, rows)
    claimed = jnp.clip(jnp.maximum(lengths, 0) + jnp.minimum(starts, 0), 0, rows - first)
    is_invalid = (first != starts) | (claimed != lengths) | (lengths > longest)
    return _Claims(first, claimed, is_invalid | overlapping(first, first + claimed))


def _cut_buffer(
    problem: Problem, side: Side, size: int, block: int, buffer: jax.Array, spans: Spans
) -> Tile:
    queries = _claims(spans.q_starts, spans.q_lengths, problem.q_rows, problem.max_q_length)
    keys = _claims(spans.kv_starts, spans.kv_lengths, problem.kv_rows, problem.max_kv_length)
    is_invalid = queries.is_invalid | keys.is_invalid
    own, other = (queries, keys) if side is Side.QUERIES else (keys, queries)
    # An invalid sequence with no rows on one side could show no NaN there, so all rows get NaN.
    fails_all = jnp.any(is_invalid & ((own.lengths == 0) | (other.lengths == 0)))

    end = problem.rows(side)
    by_start = jax.lax.sort(
        (jnp.where(own.lengths > 0, own.starts, end), own.lengths, *other[:2], is_invalid),
        num_keys=1,
    )
    # The first segment is the gap before all spans.
    segments = [jnp.pad(each, (1, 0)) for each in by_start]
    stops = jnp.pad(by_start[0], (0, 1), constant_values=end)
    counts = (stops - segments[0] + size - 1) // size
    firsts = jnp.cumsum(counts, dtype=np.int32) - counts

    most = min((end + len(counts) * (size - 1)) // size, end)
    marks = jnp.zeros(most, np.int32).at[firsts].add(1, mode="drop")
    segment = jnp.cumsum(marks, dtype=np.int32) - 1
    start, length, other_start, other_length, failed = (each[segment] for each in segments)
    offset = jnp.minimum(jnp.arange(most, dtype=np.int32) - firsts[segment], counts[segment]) * size
    failed |= fails_all
    live = jnp.where(failed, 0, jnp.clip(length - offset, 0, size))

    position = offset + other_length - length if problem.aligns_ends else offset
    first, *reach = problem.band_of(side).reach(position, live, other_length, block)
    rows = jnp.clip(stops[segment] - start - offset, 0, size)
    return Tile(
        jnp.full(most, buffer), start + offset, rows, live, failed, other_start + first, *reach
    )
