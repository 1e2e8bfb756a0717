"""Attention and its derivative as a primitive, so that a vmap only adds buffers."""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.interpreters import ad

from jax_sla._attention import operands
from jax_sla._attention.implementations import IMPLEMENTATIONS, AttentionCall
from jax_sla._attention.problem import PAIRS, Problem, Stored
from jax_sla._attention.spans import Spans
from jax_sla._native.batches import align, flatten, sum_shared_axes, unflatten, vary_like
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.primitive import BatchedPrimitive

_OPTIONAL = "slopes", "bias"  # their gradients cost extra


def _refuse_higher_order(*_: Any, **__: Any) -> Any:
    raise TypeError("attention has first derivatives in reverse mode only, as from jax.grad")


_attention_p = BatchedPrimitive(
    "jax_sla_attention",
    operands.result_types,
    tables=0,
    vectors=operands.SPAN_OPERANDS,
    native=False,
)
ad.primitive_jvps[_attention_p] = _refuse_higher_order
lower_by_choice(_attention_p, IMPLEMENTATIONS, AttentionCall)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_flat(problem: Problem, spans: Any, inputs: Stored) -> tuple[jax.Array, jax.Array]:
    out, lse, *_ = _forward(problem, spans, inputs)
    return out, lse


def _forward(problem: Problem, spans: Any, inputs: Stored) -> list[jax.Array]:
    return _attention_p(*spans, *_in_order(problem, inputs), problem=problem, is_backward=False)


def _in_order(problem: Problem, inputs: Stored) -> list[jax.Array]:
    return [inputs[name] for name in operands.reads(problem, is_backward=False)]


def _attend_and_save(problem: Problem, spans: Any, inputs: Any) -> tuple[Any, Any]:
    # A shape says which gradients are wanted. A static value would change the tree of residuals,
    # and JAX before 0.12.2 remembers only the last such tree for each function.
    wanted = jnp.zeros((0, *(int(name in inputs and inputs[name].perturbed) for name in _OPTIONAL)))
    spans, inputs = custom_vjp_primal_tree_values((spans, inputs))
    out, lse, peak, excess = _forward(_differentiating(problem, wanted), spans, inputs)
    return (out, lse), (wanted, spans, inputs, (out, peak, excess))


def _differentiating(problem: Problem, wanted: jax.Array) -> Problem:
    names = tuple(itertools.compress(_OPTIONAL, wanted.shape[1:]))
    return dataclasses.replace(problem, differentiates=names)


def _pull_back(problem: Problem, saved: Any, cotangents: Any) -> tuple[None, Any]:
    wanted, spans, inputs, residuals = saved
    problem = _differentiating(problem, wanted)
    cotangents = [
        jnp.zeros_like(model) if isinstance(each, SymbolicZero) else each
        for each, model in zip(cotangents, residuals[:2], strict=True)
    ]
    given = *spans, *_in_order(problem, inputs), *residuals, *cotangents
    found = _attention_p(*given, problem=problem, is_backward=True)
    gradients: dict[str, Any] = dict.fromkeys(inputs)
    for name, gradient in zip(operands.results(problem, is_backward=True), found, strict=True):
        primal = name.removeprefix("d_")
        gradients[primal] = sum_shared_axes(gradient, jax.typeof(inputs[primal]))
    return None, gradients


_attend_flat.defvjp(_attend_and_save, _pull_back, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=0)
def attend(problem: Problem, spans: Spans, inputs: Stored) -> tuple[jax.Array, jax.Array]:
    """The output and the log-sum-exp. Axes before those of one buffer are batch axes."""
    fields = operands.reads(problem, is_backward=False)
    # A bias or a mask that all members share is not copied for each.
    names = sorted(fields, key=lambda name: fields[name].axes == PAIRS)
    spread = operands.SPAN_OPERANDS + sum(field.axes != PAIRS for field in fields.values())
    flat = [*spans[: operands.SPAN_OPERANDS]]
    for name in names:
        array = inputs[name] if name == "ids" else inputs[name].astype(fields[name].dtype)
        flat.append(flatten(array, len(fields[name].shape)))
    # A `custom_vjp` needs cotangents typed as its inputs are, so they are spread out here.
    flat = [vary_like(each, *flat) for each in align(flat, spread, joint_matrices=False)]
    named = dict(zip(names, flat[operands.SPAN_OPERANDS :], strict=True))
    out, lse = _attend_flat(problem, flat[: operands.SPAN_OPERANDS], named)
    return unflatten(out, problem.field("out").shape), unflatten(lse, problem.field("lse").shape)
