"""Attention and its derivative as two primitives, so that a vmap only adds buffers."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from jax_sla._attention import passes
from jax_sla._attention.implementations import Runner, choose_runner
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Field, Problem
from jax_sla._attention.tiles import Spans
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.batches import align, flatten, unflatten
from jax_sla._native.primitive import BatchedPrimitive


class _Stage:
    """Its flat operands are the spans, and then what its `first` pass reads."""

    def __init__(self, name: str, first: Pass, results: Sequence[str]) -> None:
        self._first, self._results = first, results
        self.primitive = BatchedPrimitive(f"jax_sla_{name}", self._types, tables=0, vectors=None)
        ad.primitive_jvps[self.primitive] = _refuse_higher_order
        for platform in (None, "cpu", "cuda", "rocm"):
            rule = functools.partial(self._lower, platform)
            mlir.register_lowering(self.primitive, rule, platform=platform)

    def _types(self, *_: Any, problem: Problem) -> list[tuple[int, Any]]:
        fields = problem.arrays(*self._results).values()
        return [(math.prod(field.shape), field.dtype) for field in fields]

    def _lower(self, platform: str | None, ctx: Any, *operands: Any, problem: Problem) -> Any:
        runner = choose_runner(problem, platform, len(ctx.module_context.platforms) == 1)
        return per_device_rule(functools.partial(self._run, runner, problem))(ctx, *operands)

    def _run(self, runner: Runner, problem: Problem, *operands: jax.Array) -> list[jax.Array]:
        batch, types = operands[0].shape[:-1], self._types(problem=problem)
        if not (buffers := math.prod(batch)):
            return [jnp.zeros((*batch, length), dtype) for length, dtype in types]
        spans = Spans(*(each.reshape(buffers, each.shape[-1]) for each in operands[:4]))
        given = zip(problem.arrays(*self._first.reads).items(), operands[4:], strict=True)
        stored = {name: _with_a_row(array, buffers, field) for (name, field), array in given}
        for step in [self._first] if self._first is passes.FORWARD else runner.backward:
            if problem.rows(step.side):
                stored |= runner.run(problem, step, stored, spans)
            else:
                for name, field in problem.arrays(*step.writes).items():
                    stored[name] = _with_a_row(jnp.zeros(0), buffers, field)
        return [
            stored[name].reshape(*batch, length) if length else jnp.zeros((*batch, 0), dtype)
            for name, (length, dtype) in zip(problem.arrays(*self._results), types, strict=True)
        ]


def _with_a_row(flat: jax.Array, buffers: int, field: Field) -> jax.Array:
    """Even a loop that never runs cannot index an empty axis."""
    if flat.size:
        return flat.reshape(buffers, *field.shape)
    return jnp.zeros((buffers, *(max(size, 1) for size in field.shape)), field.dtype)


def _refuse_higher_order(*_: Any, **__: Any) -> Any:
    raise TypeError("attention has first derivatives in reverse mode only, as from jax.grad")


_forward = _Stage("attention", passes.FORWARD, passes.FORWARD.writes).primitive
_backward = _Stage("attention_backward", passes.BACKWARD_QUERIES, ["d_q", "d_k", "d_v"]).primitive


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_flat(problem: Problem, spans: Any, inputs: Any) -> tuple[jax.Array, jax.Array]:
    return _attend_and_save(problem, spans, inputs)[0]


def _attend_and_save(problem: Problem, spans: Any, inputs: Any) -> tuple[Any, Any]:
    out, lse, peak, excess = _forward(*spans, *inputs, problem=problem)
    return (out, lse), (*spans, *inputs, out, peak, excess)


def _pull_back(problem: Problem, saved: Any, cotangents: Any) -> tuple[None, Any]:
    return None, _backward(*saved, *cotangents, problem=problem)


_attend_flat.defvjp(_attend_and_save, _pull_back)


@functools.partial(jax.jit, static_argnums=0)
def attend(problem: Problem, spans: Spans, *inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The output and the log-sum-exp. Axes before those of one buffer are batch axes."""
    flat = [flatten(each.astype(problem.dtype), len(problem.layout) - 1) for each in inputs]
    # A `custom_vjp` needs cotangents typed as its inputs are, so they are spread out here.
    operands = align([*spans, *flat], len(spans) + len(flat))
    out, lse = _attend_flat(problem, operands[: len(spans)], operands[len(spans) :])
    return unflatten(out, problem.field("out").shape), unflatten(lse, problem.field("lse").shape)
