"""The table of what may run attention's passes."""

import abc
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._attention import blockwise, kernel_configs, operands, passes, triton
from jax_sla._attention.native import Native
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Problem, Stored
from jax_sla._attention.spans import Spans, shares_keys
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call, Implementation


class AttentionCall(Call):
    """Its flat operands are the spans, and then the arrays of `operands.reads`."""

    advice = "use 'auto' or 'xla'"

    @property
    def problem(self) -> Problem:
        return self.params["problem"]

    @property
    def wanted(self) -> str:
        return self.problem.implementation


class _Passes(Implementation[AttentionCall]):
    backward: tuple[Pass, ...]
    shareable: tuple[str, ...] = ()  # arrays that it can read if all buffers share one

    @abc.abstractmethod
    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        """The arrays that one pass writes."""

    def lowering(self, call: AttentionCall) -> Rule:
        rule = per_device_rule(functools.partial(self._run_all, call))
        return lambda *arguments, **_: rule(*arguments)

    def _run_all(self, call: AttentionCall, *flat: jax.Array) -> list[jax.Array]:
        problem, batch = call.problem, flat[0].shape[:-1]
        types = operands.result_types(**call.params)
        if not math.prod(batch):
            return [jnp.zeros((*batch, length), dtype) for length, dtype in types]
        spans, stored = operands.unpack(**call.params, operands=flat, shareable=self.shareable)
        run = functools.partial(self._run_passes, call, spans, stored)
        has_key_pass = call.params["is_backward"] and passes.BACKWARD_KEYS in self.backward
        if has_key_pass and problem.may_share_keys:
            # A tile of keys meets one sequence only. Keys that several share need the other way.
            is_shared = jax.vmap(functools.partial(shares_keys, problem))(spans).any()
            found = jax.lax.cond(is_shared, lambda: _Xla()._run_passes(call, spans, stored), run)
        else:
            found = run()
        return [
            array.reshape(*batch, length) if length else jnp.zeros((*batch, 0), dtype)
            for array, (length, dtype) in zip(found, types, strict=True)
        ]

    def _run_passes(self, call: AttentionCall, spans: Spans, stored: Stored) -> list[jax.Array]:
        problem, stored = call.problem, dict(stored)
        for step in self.backward if call.params["is_backward"] else [passes.FORWARD]:
            step = step.with_options(problem)
            if problem.rows(step.side) or step.adds:
                stored |= self.run(call, step, stored, spans)
            else:
                for name, field in problem.arrays(*step.writes).items():
                    stored[name] = operands.with_a_row(jnp.zeros(0), len(spans.q_starts), field)
        return [stored[name] for name in operands.results(**call.params)]


class _Xla(_Passes):
    name, backward = "xla", (passes.BACKWARD_AT_ONCE,)
    shareable = "q", "k", "v", "qkv", "bias", "mask"

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        return blockwise.run(call.problem, step, stored, spans, platform=call.platform)


class _Interpreted(_Passes):
    name, backward = "pallas_interpret", (passes.BACKWARD_QUERIES, passes.BACKWARD_KEYS)

    def obstacle(self, call: AttentionCall) -> str | None:
        for name, option in {"bias": "bias", "mask": "mask", "pages": "block_table"}.items():
            if name in call.problem.extras:
                return f"the kernels take no {option}"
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


IMPLEMENTATIONS: list[Implementation[Any]] = [Native(), _Pallas(), _Xla(), _Interpreted()]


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
