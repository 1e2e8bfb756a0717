"""The table of what may run attention's passes."""

import abc
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._attention import blockwise, kernel_configs, passes, triton
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Field, Problem, Stored
from jax_sla._attention.tiles import Spans
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call, Implementation


class AttentionCall(Call):
    """Its flat operands are the spans, and then the arrays that its first pass reads."""

    advice = "use 'auto' or 'xla'"

    @property
    def problem(self) -> Problem:
        return self.params["problem"]

    @property
    def wanted(self) -> str:
        return self.problem.implementation


class _Passes(Implementation[AttentionCall]):
    backward: tuple[Pass, ...]

    @abc.abstractmethod
    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        """The arrays that one pass writes."""

    def lowering(self, call: AttentionCall) -> Rule:
        rule = per_device_rule(functools.partial(self._run_all, call))
        return lambda *arguments, **_: rule(*arguments)

    def _run_all(self, call: AttentionCall, *operands: jax.Array) -> list[jax.Array]:
        problem, batch = call.problem, operands[0].shape[:-1]
        steps = self.backward if call.params["is_backward"] else [passes.FORWARD]
        types = result_types(**call.params)
        if not (buffers := math.prod(batch)):
            return [jnp.zeros((*batch, length), dtype) for length, dtype in types]
        spans = Spans(*(each.reshape(buffers, each.shape[-1]) for each in operands[:4]))
        reads, results = _arrays(**call.params)
        given = zip(reads.items(), operands[4:], strict=True)
        stored = {name: _with_a_row(array, buffers, field) for (name, field), array in given}
        for step in steps:
            if problem.rows(step.side):
                stored |= self.run(call, step, stored, spans)
            else:
                for name, field in problem.arrays(*step.writes).items():
                    stored[name] = _with_a_row(jnp.zeros(0), buffers, field)
        return [
            stored[name].reshape(*batch, length) if length else jnp.zeros((*batch, 0), dtype)
            for name, (length, dtype) in zip(results, types, strict=True)
        ]


class _Xla(_Passes):
    name, backward = "xla", (passes.BACKWARD_AT_ONCE, passes.NAN_FOR_INVALID_KEYS)

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        return blockwise.run(call.problem, step, stored, spans, platform=call.platform)


class _Interpreted(_Passes):
    name, backward = "pallas_interpret", (passes.BACKWARD_QUERIES, passes.BACKWARD_KEYS)

    def obstacle(self, call: AttentionCall) -> str | None:
        if call.problem.dtype.itemsize > 4:
            return f"the kernels do not take {call.problem.dtype}"
        if call.problem.head_dim > kernel_configs.MAX_HEAD_DIM:
            return f"the head size is {call.problem.head_dim}, over {kernel_configs.MAX_HEAD_DIM}"
        return None

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        from jax_sla._attention import kernels

        is_roomy = call.platform == "cuda" and nvidia_generation() in (9, 10)
        config = kernel_configs.choose_config(call.problem, step, is_roomy)
        return kernels.run(call.problem, step, stored, spans, config, self.name != "pallas")


class _Pallas(_Interpreted):
    name = "pallas"

    def obstacle(self, call: AttentionCall) -> str | None:
        return device_obstacle(call.platform, call.is_only_platform) or super().obstacle(call)


IMPLEMENTATIONS = [_Pallas(), _Xla(), _Interpreted()]


def _arrays(problem: Problem, is_backward: bool) -> tuple[dict[str, Field], dict[str, Field]]:
    """Those that the primitive reads, and those that it returns."""
    first = passes.BACKWARD_QUERIES if is_backward else passes.FORWARD
    results = ("d_q", "d_k", "d_v") if is_backward else first.writes
    return problem.arrays(*first.reads), problem.arrays(*results)


def result_types(*_: Any, **params: Any) -> list[tuple[int, Any]]:
    return [(math.prod(field.shape), field.dtype) for field in _arrays(**params)[1].values()]


def _with_a_row(flat: jax.Array, buffers: int, field: Field) -> jax.Array:
    """Even a loop that never runs cannot index an empty axis."""
    if flat.size:
        return flat.reshape(buffers, *field.shape)
    return jnp.zeros((buffers, *(max(size, 1) for size in field.shape)), field.dtype)


def nvidia_generation() -> int | None:
    """The major compute capability of this process's GPU, if it has one."""
    try:
        device = jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None
    return int(device.compute_capability.partition(".")[0])


def device_obstacle(platform: str | None, is_only_platform: bool = True) -> str | None:
    if platform not in ("cuda", "rocm"):
        return "the kernels need a GPU, or else 'pallas_interpret'"
    if not is_only_platform:
        return "Pallas lowers for one platform at a time"
    if platform == "cuda" and (nvidia_generation() or 8) < 8:
        return "Triton needs compute capability 8.0"
    return triton.obstacle()
