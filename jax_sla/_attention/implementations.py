"""The table of what may run attention's passes."""

import abc
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._attention import blockwise, devices, kernel_configs, operands, passes
from jax_sla._attention.isolation import run_isolated
from jax_sla._attention.mosaic import configs as mosaic_configs
from jax_sla._attention.native import Native
from jax_sla._attention.passes import Pass
from jax_sla._attention.problem import Problem, Stored
from jax_sla._attention.spans import Spans, shares_keys
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call, Implementation

# With more keys than this for each query, reading them costs more than computing with them.
_DECODING_RATIO = 16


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
    avoids_copies = True  # whether a copy of its arrays is worse than compiling a pass twice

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
        run = functools.partial(self._run_passes, call, spans)
        is_backward = call.params["is_backward"]
        if is_backward and passes.BACKWARD_KEYS in self.backward and problem.may_share_keys:
            # A tile of keys meets one sequence only. Keys that several share need the other way.
            is_shared = jax.vmap(functools.partial(shares_keys, problem))(spans).any()
            found = jax.lax.cond(
                is_shared, functools.partial(_Xla()._run_passes, call, spans), run, stored
            )
        else:
            found = run_isolated(problem, is_backward, run, stored, self.avoids_copies)
        return [
            found[name].reshape(*batch, length) if length else jnp.zeros((*batch, 0), dtype)
            for name, (length, dtype) in zip(operands.results(**call.params), types, strict=True)
        ]

    def _run_passes(self, call: AttentionCall, spans: Spans, stored: Stored) -> Stored:
        problem, stored = call.problem, dict(stored)
        for step in self.backward if call.params["is_backward"] else [passes.FORWARD]:
            step = step.with_options(problem)
            if problem.rows(step.side) or step.adds:
                stored |= self.run(call, step, stored, spans)
            else:
                for name, field in problem.arrays(*step.writes).items():
                    stored[name] = operands.with_a_row(jnp.zeros(0), len(spans.q_starts), field)
        return {name: stored[name] for name in operands.results(**call.params)}


class _Xla(_Passes):
    name, backward = "xla", (passes.BACKWARD_AT_ONCE,)
    shareable = "q", "k", "v", "qkv", "bias", "mask"
    avoids_copies = False

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        return blockwise.run(call.problem, step, stored, spans, platform=call.platform)


class _Kernels(_Passes):
    """Pallas kernels, for a GPU or else for the interpreter."""

    backward = passes.BACKWARD_QUERIES, passes.BACKWARD_KEYS

    def __init__(self, name: str) -> None:
        self.name, self.interprets = name, name != "pallas"

    def obstacle(self, call: AttentionCall) -> str | None:
        if not self.interprets:
            if call.platform not in ("cuda", "rocm"):
                return "the kernels need a GPU, or else 'pallas_interpret'"
            if not call.is_only_platform:
                return "Pallas lowers for one platform at a time"
        for name, option in {"bias": "bias", "mask": "mask", "pages": "block_table"}.items():
            if name in call.problem.extras:
                return f"the kernels take no {option}"
        if call.problem.dtype.itemsize > 4:
            return f"the kernels do not take {call.problem.dtype}"
        if call.problem.head_dim > kernel_configs.MAX_HEAD_DIM:
            return f"the head size is {call.problem.head_dim}, over {kernel_configs.MAX_HEAD_DIM}"
        return None


class _Mosaic(_Kernels):
    def obstacle(self, call: AttentionCall) -> str | None:
        problem = call.problem
        if self.interprets:
            return super().obstacle(call) or devices.mosaic_interpreter_obstacle()
        if problem.dtype.itemsize > 2 or problem.kv_dtype != problem.dtype:
            return "Mosaic GPU takes only one dtype, of half precision"
        if reason := super().obstacle(call) or devices.mosaic_obstacle(call.platform):
            return reason
        if not self._is_hopper() and problem.head_dim > (most := max(mosaic_configs.AMPERE)):
            return f"on this GPU Mosaic takes a head size up to {most}"
        return None

    def drawback(self, call: AttentionCall) -> str | None:
        problem = call.problem
        if not (self._is_hopper() or devices.triton_obstacle(call.platform)):
            return "on this GPU, Triton needs no copy of the arrays"
        is_shared = len({each.shape[:-1] for each in call.operands}) > 1
        is_copied = is_shared or not mosaic_configs.reads_keys_in_place(problem, self._is_hopper())
        if is_copied and problem.kv_rows > _DECODING_RATIO * problem.q_rows:
            return "it would copy many keys for a few queries"
        return None

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        from jax_sla._attention.mosaic import launch, plan

        config = mosaic_configs.choose_config(call.problem, step, self._is_hopper())
        return launch.run(plan.Plan(call.problem, step, config, self.interprets), stored, spans)

    def _is_hopper(self) -> bool:
        return self.interprets or devices.nvidia_generation() == 9


class _Triton(_Kernels):
    def obstacle(self, call: AttentionCall) -> str | None:
        if (reason := super().obstacle(call)) or self.interprets:
            return reason
        if not (reason := devices.triton_obstacle(call.platform)):
            return None
        # Of two implementations with one name, the user is told only the last one's reason.
        return f"{_MOSAIC.obstacle(call) or _MOSAIC.drawback(call)}, and {reason}"

    def run(self, call: AttentionCall, step: Pass, stored: Stored, spans: Spans) -> Stored:
        from jax_sla._attention import kernels

        is_roomy = call.platform == "cuda" and devices.nvidia_generation() in (9, 10)
        config = kernel_configs.choose_config(call.problem, step, is_roomy)
        return kernels.run(call.problem, step, stored, spans, config, self.interprets)


_MOSAIC = _Mosaic("pallas")
IMPLEMENTATIONS: list[Implementation[Any]] = [
    Native(),
    _MOSAIC,
    _Triton("pallas"),
    _Xla(),
    _Triton("pallas_interpret"),
    _Mosaic("mosaic_interpret"),
]
