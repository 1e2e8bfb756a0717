"""The table of what may carry out a batch of copies."""

import functools
from collections.abc import Callable, Sequence

import jax

from jax_sla._copy import kernels, portable
from jax_sla._native.auto_split import per_device_rule
from jax_sla._native.backends import GPUS, NATIVE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call, Implementation
from jax_sla._native.jax_lowering import whole_jax_rule


class _Xla(Implementation[Call]):
    name = "xla"

    def lowering(self, call: Call) -> Rule:
        # A device that raised alone would leave the others waiting.
        rule = whole_jax_rule if call.params["plan"].failure.raises else per_device_rule
        run = rule(functools.partial(self.function(call), **call.params))
        return lambda *arguments, plan: run(*arguments)

    def function(self, call: Call) -> Callable[..., list[jax.Array]]:
        return portable.move


class _CpuKernel(_Xla):
    name = "native"
    backends: Sequence[str] = (NATIVE,)

    def obstacle(self, call: Call) -> str | None:
        plan = call.params["plan"]
        if any(jax.dtypes.itemsize_bits(each) % 8 for each in plan.dtypes):
            return "it moves only whole bytes"
        return "it cannot add, as a transpose does" if plan.is_transposed else None

    def function(self, call: Call) -> Callable[..., list[jax.Array]]:
        return kernels.move_on_cpu


class _GpuKernel(_CpuKernel):
    backends = GPUS

    def function(self, call: Call) -> Callable[..., list[jax.Array]]:
        return functools.partial(kernels.move_on_gpu, call.backend)


IMPLEMENTATIONS = [_CpuKernel(), _GpuKernel(), _Xla()]
