"""Runs a pass as a Pallas kernel in Triton's style: a program for each tile and head.

Pallas is slow to import, so this module is imported only when a kernel is lowered.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.sharding import ManualAxisType

from jax_sla._attention import triton
from jax_sla._attention.kernel_configs import Config, padded_head_dim
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Field, Problem, Side, Stored
from jax_sla._attention.spans import Spans
from jax_sla._attention.tiles import Tile, tile_table
from jax_sla._attention.workspace import Workspace


def run(
    problem: Problem, step: Pass, stored: Stored, spans: Spans, config: Config, interpret: bool
) -> Stored:
    """The arrays that the pass writes. It updates those that are already `stored`."""
    sizes = config.tile, config.block
    table = tile_table(problem, spans, step.side, *sizes)
    if problem.band_of(step.side).left is None:
        table = table[::-1]  # later tiles see more, and the longest programs should start first
    programs = len(table)
    if problem.has_segment_ids:
        # There is a tile for each row, and nearly all are spare. So those go last, and each program
        # of a smaller grid takes tiles until it meets one.
        programs = len(spans.q_starts) * -(-2 * problem.q_rows // config.tile)
        table = table[jnp.argsort(Tile(*table.T).rows == 0)]
        table = jnp.pad(table, ((0, programs), (0, 0)))

    sources, targets = list(problem.arrays(*step.reads)), problem.arrays(*step.writes)
    types = {
        name: jax.ShapeDtypeStruct(
            (len(spans.q_starts), *field.shape), field.dtype, manual_axis_type=ManualAxisType()
        )
        for name, field in targets.items()
    }
    updated = {name: stored[name] for name in targets if name in stored}
    for name, field in targets.items():
        if field.is_vector and field.shape[-1] > problem.head_dim and name not in updated:
            updated[name] = jnp.zeros_like(types[name])  # no program writes a head's padding

    def kernel(table: Any, *refs: Any) -> None:
        first, head = pl.program_id(0), pl.program_id(1)
        named = dict(zip([*sources, *updated, *targets], refs, strict=True))

        def has_rows(index: jax.Array) -> jax.Array:
            return table[index, Tile._fields.index("rows")] > 0

        def run_tile(index: jax.Array) -> jax.Array:
            tile = Tile(*(table[index, column] for column in range(len(Tile._fields))))
            space = _OneHead(
                problem, step.side, tile, *sizes, skips_masks=True, refs=named, head=head
            )
            for name, result in zip(step.writes, step.body(space), strict=True):
                space.write(problem.field(name), result)
            return index + programs

        if problem.has_segment_ids:
            jax.lax.while_loop(has_rows, run_tile, first)
        else:
            jax.lax.cond(has_rows(first), run_tile, lambda index: index, first)

    results = pl.pallas_call(
        kernel,
        out_shape=list(types.values()),
        grid=(programs, problem.heads if step.side is Side.QUERIES else problem.kv_heads),
        input_output_aliases={
            position: list(targets).index(name)
            for position, name in enumerate(updated, 1 + len(sources))
        },
        compiler_params=triton.compiler_params(config.warps, config.stages),
        interpret=interpret,
        name=f"jax_sla_attention_{step.name}",
    )(table, *(stored[name] for name in sources), *updated.values())
    return dict(zip(targets, results, strict=True))


@dataclasses.dataclass(frozen=True)
class _OneHead(Workspace):
    """Reads and writes the caller's arrays in place. Heads are padded to a power of two."""

    refs: dict[str, Any]
    head: jax.Array

    @property
    def turns(self) -> int:
        return self.problem.group if self.side is Side.KEYS else 1

    def offsets(self, side: Side) -> jax.Array:
        return jnp.arange(self.size(side), dtype=np.int32)

    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> jax.Array:
        if field.side is self.side:
            head = self.head
        elif field.side is Side.KEYS:
            head = jax.lax.div(self.head, jnp.int32(self.problem.group))
        else:
            head = self.head * self.problem.group + turn
        index = self._index(field, row, head)
        values = triton.load(self.refs[field.array], index, self._mask(field, rows))
        return values.astype(self.problem.dtype) if field.is_vector else values

    def write(self, field: Field, result: jax.Array) -> None:
        index = self._index(field, self.tile.row, self.head)
        values = self.guarded(field, result).astype(field.dtype)
        triton.store(self.refs[field.array], index, values, self._mask(field, self.tile.rows))

    def _index(self, field: Field, row: jax.Array, head: jax.Array) -> triton.Index:
        # Pallas refuses a slice with a constant start that overhangs, even under a mask.
        columns = pl.ds(0 * head, padded_head_dim(self.problem))
        index = field.index(self.tile.buffer, pl.ds(row, self.size(field.side)), head, columns)
        # The interpreter of JAX 0.10 fails on a Python integer here, as the part of a `qkv` is.
        return tuple(0 * head + each if isinstance(each, int) else each for each in index)

    def _mask(self, field: Field, rows: jax.Array | None) -> jax.Array | None:
        mask = None if rows is None else self.offsets(field.side) < rows
        if not field.is_vector:
            return mask
        mask = None if mask is None else mask[:, None]
        if (width := padded_head_dim(self.problem)) > self.problem.head_dim:
            columns = jnp.arange(width, dtype=np.int32)[None, :] < self.problem.head_dim
            mask = columns if mask is None else mask & columns
        return None if mask is None else jnp.broadcast_to(mask, (self.size(field.side), width))
