"""The flat operands and results of the primitive, as spans and named arrays."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention import passes
from jax_sla._attention.problem import Field, Problem, Stored
from jax_sla._attention.spans import Spans, check, without_invalid
from jax_sla._ragged.segments import closed_lengths, last_rows

SPAN_OPERANDS = 4


def reads(problem: Problem, is_backward: bool) -> dict[str, Field]:
    """The operands after the spans."""
    names = (*passes.INPUTS, *problem.extras)
    return problem.arrays(*names, *((*passes.RESIDUALS, "d_out", "d_lse") if is_backward else ()))


def results(problem: Problem, is_backward: bool) -> dict[str, Field]:
    if not is_backward:
        return problem.arrays(*passes.FORWARD.writes)
    return problem.arrays(*(f"d_{name}" for name in (*passes.INPUTS, *problem.differentiates)))


def result_types(*_: Any, **params: Any) -> list[tuple[int, Any]]:
    return [(math.prod(field.shape), field.dtype) for field in results(**params).values()]


def unpack(
    problem: Problem, is_backward: bool, operands: Sequence[jax.Array], shareable: Collection[str]
) -> tuple[Spans, Stored]:
    """Gives each one axis of buffers. A `shareable` array that all buffers share is not copied."""
    batch = operands[0].shape[:-1]
    buffers, stored = math.prod(batch), {}
    given = zip(reads(problem, is_backward).items(), operands[SPAN_OPERANDS:], strict=True)
    for (name, field), flat in given:
        if name not in shareable or math.prod(flat.shape[:-1]) > 1:
            flat = jnp.broadcast_to(flat, (*batch, flat.shape[-1]))
        stored[name] = with_a_row(flat, math.prod(flat.shape[:-1]), field)
    spans = Spans(*(each.reshape(buffers, each.shape[-1]) for each in operands[:SPAN_OPERANDS]))
    if problem.has_segment_ids:
        stored["ids"] = ids = jax.vmap(last_rows)(stored["ids"])
        lengths = jax.vmap(closed_lengths)(ids)
        starts = jnp.broadcast_to(jnp.arange(ids.shape[1], dtype=np.int32), ids.shape)
        return Spans(starts, lengths, starts, lengths, ids), stored
    if is_backward and problem.q_rows:
        has_invalid = jax.vmap(functools.partial(check, problem))(spans).is_invalid.any()
        drop = functools.partial(_without_unused, problem, stored)
        spans = jax.lax.cond(has_invalid, drop, lambda spans: spans, spans)
    return spans, stored


def with_a_row(flat: jax.Array, buffers: int, field: Field) -> jax.Array:
    """Even a loop that never runs cannot index an empty axis."""
    if flat.size:
        return flat.reshape(buffers, *field.shape)
    return jnp.zeros((buffers, *(max(size, 1) for size in field.shape)), field.dtype)


def _without_unused(problem: Problem, stored: Stored, spans: Spans) -> Spans:
    is_used = jnp.zeros((len(spans.q_starts), problem.q_rows), bool)
    for name, field in problem.arrays("d_out", "d_lse").items():
        is_used |= (stored[name] != 0).any(field.axes_within_row)
    return jax.vmap(functools.partial(without_invalid, problem))(spans, is_used)
