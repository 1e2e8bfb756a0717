"""Our own GPU kernel, in `ffi/core/thread_block`."""

import dataclasses
from typing import Any

import jax

from jax_sla._direct.analysis import direct_plan
from jax_sla._direct.implementation import DirectCall, DirectImplementation
from jax_sla._matrix.analysis import once_per_pattern
from jax_sla._matrix.thread_blocks import ThreadBlockPlan, handler_rule
from jax_sla._native.backends import GPUS
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.jax_lowering import jax_rule


class ThreadBlocks(DirectImplementation):
    name, summary = "sparse", "our GPU kernel, with a thread block for each group of systems"
    backends = GPUS

    def obstacle(self, call: DirectCall) -> str | None:
        return None if call.task.pattern else "it needs concrete indices, and these are traced"

    def factor(self, call: DirectCall) -> Rule:
        if call.task.order.has_stages:
            return DirectImplementation.factor(self, call)
        return self._rule(call, "direct_factor")

    def solve(self, call: DirectCall) -> Rule:
        b, values, *_ = call.operands
        if call.task.order.has_stages:  # it was traced for a CPU, whose factor takes less room

            def afresh(_: Any, *arrays: jax.Array, solver: Any, **options: Any) -> Any:
                solver = dataclasses.replace(solver, task=call.task.for_gpu())
                return solver.apply(solver.task.plan, arrays[0], None, arrays[1], **options)

            return jax_rule(afresh)
        if call.is_stored or b.shape[:-1] == values.shape[:-1]:
            return self._rule(call, "direct_solve")

        # The kernel would factor a shared matrix once for each right-hand side.
        def factor_once(
            plan: Any, b: jax.Array, values: jax.Array, solver: Any, **options: Any
        ) -> Any:
            return solver.apply(plan, b, None, values, *solver.prepare(plan, values), **options)

        return jax_rule(factor_once)

    def memory(self, call: DirectCall) -> float:
        return self._plan(call).words.nbytes

    def _rule(self, call: DirectCall, handler: str) -> Rule:
        return handler_rule(call, handler, self._plan(call), call.attributes)

    def _plan(self, call: DirectCall) -> ThreadBlockPlan:
        task = call.task.for_gpu()
        tables = cpu.FactorTables.LEVELS
        return gpu_plan(task.pattern, task.freedom, task.spare, self.layout, tables)


@once_per_pattern
def gpu_plan(
    pattern: Any,
    freedom: cpu.Freedom,
    spare: int,
    layout: cpu.FactorLayout,
    tables: cpu.FactorTables,
) -> ThreadBlockPlan:
    plan = direct_plan(pattern, freedom, spare, layout)
    return ThreadBlockPlan(*cpu.direct_thread_block_plan(plan, pattern.row, pattern.col, tables))
