"""The call of the CPU's direct handlers, which run the kernels that their plan is for."""

from typing import Any

import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_sla._dense.column_order import in_column_order, takes_columns
from jax_sla._direct import tuning
from jax_sla._direct.implementation import DirectCall, DirectImplementation
from jax_sla._matrix.thread_blocks import dtype_code
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.ffi_lowering import CpuHandler


def _takes_columns(call: DirectCall) -> bool:
    return takes_columns(call, call.params["solver"].by_columns)


class CpuKernels(DirectImplementation, CpuHandler[DirectCall]):
    def attributes(self, call: DirectCall) -> dict[str, Any]:
        if call.task.pattern is not None:
            return call.attributes | ({"by_columns": _takes_columns(call)} if call.is_solve else {})
        # With traced indices the handler analyses, and so it has to choose the layout too.
        return call.attributes | {
            "dense_entries": np.float64(tuning.dense_from_entries(call.task.shape[0])),
            "blas_work": np.float64(tuning.BLAS_FROM_WORK),
            "blas_work_per_entry": np.float64(tuning.BLAS_FROM_WORK_PER_ENTRY),
        }

    def solve(self, call: DirectCall) -> Rule:
        rule, task = CpuHandler.lowering(self, call), call.task
        if task.pattern is None:
            return rule
        # The analysis has checked this only for the narrowest dtype.
        size, limit = task.stored_size * call.dtype.itemsize, cpu.memory_limit() / 2
        if size > limit:
            raise TooLargeError(
                f"one factor of this pattern needs {size:.3g} bytes in {call.dtype}, and the limit "
                f'is {limit:.3g}; use a Krylov method, such as CG with the preconditioner "amg"'
            )
        if call.is_solve and _takes_columns(call):
            rule = in_column_order(rule, tables=1)
        if task.layout == self.layout:
            return rule

        def with_own_plan(ctx: Any, _: Any, *operands: Any, **params: Any) -> Any:
            plan = task.in_layout(self.layout).plan
            ctx = ctx.replace(avals_in=[ShapedArray(plan.shape, plan.dtype), *call.operands])
            return rule(ctx, mlir.ir_constant(plan), *operands, **params)

        return with_own_plan

    factor = determinant = solve

    def memory(self, call: DirectCall) -> float:
        plan = call.task.in_layout(self.layout).plan
        return plan.nbytes + cpu.cpu_workspace(
            plan, dtype_code(call), call.members, call.attributes
        )
