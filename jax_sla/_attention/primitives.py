"""Attention and its derivative as a primitive, so that a vmap only adds buffers."""

import functools
from typing import Any

import jax
from jax.interpreters import ad

from jax_sla._attention.implementations import IMPLEMENTATIONS, AttentionCall, result_types
from jax_sla._attention.problem import Problem
from jax_sla._attention.tiles import Spans
from jax_sla._native.batches import align, flatten, unflatten
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.primitive import BatchedPrimitive


def _refuse_higher_order(*_: Any, **__: Any) -> Any:
    raise TypeError("attention has first derivatives in reverse mode only, as from jax.grad")


_attention_p = BatchedPrimitive("jax_sla_attention", result_types, tables=0, vectors=None)
ad.primitive_jvps[_attention_p] = _refuse_higher_order
lower_by_choice(_attention_p, IMPLEMENTATIONS, AttentionCall)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_flat(problem: Problem, spans: Any, inputs: Any) -> tuple[jax.Array, jax.Array]:
    return _attend_and_save(problem, spans, inputs)[0]


def _attend_and_save(problem: Problem, spans: Any, inputs: Any) -> tuple[Any, Any]:
    out, lse, peak, excess = _attention_p(*spans, *inputs, problem=problem, is_backward=False)
    return (out, lse), (*spans, *inputs, out, peak, excess)


def _pull_back(problem: Problem, saved: Any, cotangents: Any) -> tuple[None, Any]:
    return None, _attention_p(*saved, *cotangents, problem=problem, is_backward=True)


_attend_flat.defvjp(_attend_and_save, _pull_back)


@functools.partial(jax.jit, static_argnums=0)
def attend(problem: Problem, spans: Spans, *inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The output and the log-sum-exp. Axes before those of one buffer are batch axes."""
    flat = [flatten(each.astype(problem.dtype), len(problem.layout) - 1) for each in inputs]
    # A `custom_vjp` needs cotangents typed as its inputs are, so they are spread out here.
    operands = align([*spans, *flat], len(spans) + len(flat))
    out, lse = _attend_flat(problem, operands[: len(spans)], operands[len(spans) :])
    return unflatten(out, problem.field("out").shape), unflatten(lse, problem.field("lse").shape)
