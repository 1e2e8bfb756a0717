"""Attention on a CPU, by the fused kernels of `ffi/cpu/attention`. Each pass is one native call."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention import operands, passes
from jax_sla._attention.isolation import run_isolated
from jax_sla._attention.modifiers import threshold
from jax_sla._attention.problem import Field, Problem, Side, Stored
from jax_sla._attention.spans import Spans, spoiled_rows
from jax_sla._attention.tiles import tile_table
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.backends import NATIVE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call, Implementation

_OPEN_END = 2**30  # beyond any distance between two rows
_SHAREABLE = "q", "k", "v", "qkv", "bias", "mask"


class Sizes(NamedTuple):
    tile: int  # rows of queries
    block: int  # keys


def choose_sizes(problem: Problem) -> Sizes:
    """Large tiles read keys less often, but with few heads they would leave too few tasks."""
    queries, block = (384, 128) if problem.heads >= 8 else (192, 64)
    return Sizes(max(queries // problem.group, 1), block)


class Native(Implementation[Call]):
    name, backends = "native", (NATIVE,)

    def drawback(self, call: Call) -> str | None:
        if call.is_exported or not call.is_only_platform:
            return "a program with a native call runs only where jax_sla is installed"
        return None

    def lowering(self, call: Call) -> Rule:
        rule = per_device_rule(functools.partial(_attend, **call.params))
        return lambda *arguments, **_: rule(*arguments)


def _attend(*flat: jax.Array, problem: Problem, is_backward: bool) -> list[jax.Array]:
    batch, results = flat[0].shape[:-1], operands.results(problem, is_backward)
    found = {}
    if math.prod(batch):
        spans, stored = operands.unpack(problem, is_backward, flat, _SHAREABLE)
        sizes = choose_sizes(problem)
        table = tile_table(problem, spans, Side.QUERIES, *sizes)
        run_pass = functools.partial(_run, problem, sizes, math.prod(batch), table)
        if is_backward:
            stored["spoiled_keys"] = _spoiled_keys(problem, spans, stored)

        def run(stored: Stored) -> Stored:
            if is_backward and problem.dtype != problem.accumulator:
                # The saved output is too coarse for the row sums, as `passes.py` explains.
                stored = stored | {"out": run_pass(stored, is_backward=False)["out"]}
            return run_pass(stored, is_backward=is_backward)

        found = run_isolated(problem, is_backward, run, stored)

    def flattened(name: str, field: Field) -> jax.Array:
        shape = *batch, math.prod(field.shape)
        array = found[name].reshape(shape) if math.prod(shape) else jnp.zeros(shape)
        return array.astype(field.dtype)

    return [flattened(name, field) for name, field in results.items()]


def _spoiled_keys(problem: Problem, spans: Spans, stored: Stored) -> jax.Array:
    if not problem.kv_rows:
        return jnp.zeros((len(spans.q_starts), 1), bool)
    return jax.vmap(functools.partial(spoiled_rows, problem, Side.KEYS))(spans, stored.get("pages"))


def _run(
    problem: Problem,
    sizes: Sizes,
    buffers: int,
    table: jax.Array,
    stored: Stored,
    is_backward: bool,
) -> Stored:
    """The results of one pass, in the accumulator's dtype."""
    reads = {name: problem.field(name) for name in (*passes.INPUTS, *problem.extras)}
    written = passes.FORWARD.writes
    if is_backward:
        reads |= {name: problem.field(name) for name in (*passes.RESIDUALS, "d_out", "d_lse")}
        reads["spoiled_keys"] = Field("spoiled_keys", Side.KEYS, "BS", (), np.dtype(bool))
        written = tuple(f"d_{name}" for name in (*passes.INPUTS, *problem.differentiates))
    writes = {name: problem.field(name) for name in written}
    given = {"tiles": table.ravel()} | {
        field.array: stored[field.array] for field in reads.values()
    }
    types = {
        field.array: jax.ShapeDtypeStruct(
            (buffers, *(max(size, 1) for size in field.shape)), problem.accumulator
        )
        for field in writes.values()
    }
    places = {name: _place(field, given) for name, field in reads.items()}
    places |= {name: _place(field, types) for name, field in writes.items()}
    settings = _settings(problem, sizes) | {"buffers": buffers, "is_backward": is_backward}
    call = jax.ffi.ffi_call("jax_sla_attention", list(types.values()))
    return dict(zip(types, call(*given.values(), **places, **settings), strict=True))


def _place(field: Field, arrays: dict[str, Any]) -> np.ndarray:
    """Which array holds a field, where it starts, and the strides of buffers, heads, rows, keys."""
    shape = arrays[field.array].shape
    strides = {
        axis: math.prod(shape[position + 1 :]) * (shape[position] > 1)
        for position, axis in enumerate(field.axes.replace("N", "S"))
    }
    start = field.part * strides.get("P", 0)
    index = list(arrays).index(field.array)
    return np.array([index, start, *(strides.get(axis, 0) for axis in "BHSK")], np.int64)


def _settings(problem: Problem, sizes: Sizes) -> dict[str, Any]:
    """`ffi/cpu/attention/job.h` explains them."""
    logits, band = problem.logits, problem.band
    first_unit = dataclasses.replace(logits, has_offsets=False).unit
    shape = "q_rows", "kv_rows", "heads", "kv_heads", "head_dim", "stored_dim"
    page_size, page_entries = problem.pages or (1, 0)
    return {name: getattr(problem, name) for name in shape} | {
        "is_double": bool(problem.accumulator == np.float64),
        "tile_size": sizes.tile,
        "block_size": sizes.block,
        "left": _OPEN_END if band.left is None else min(band.left, _OPEN_END),
        "right": _OPEN_END if band.right is None else min(band.right, _OPEN_END),
        "may_hide_rows": problem.may_hide_rows,
        "is_capped": bool(logits.softcap),
        "product_factor": logits.scale / first_unit,
        "score_factor": first_unit / logits.unit,
        "unit": float(logits.unit),
        "scale": float(logits.scale),
        "drop_below": int(threshold(problem.dropout_rate)),
        "kept_factor": 1 / (1 - problem.dropout_rate),
        "page_size": page_size,
        "page_entries": page_entries,
    }
