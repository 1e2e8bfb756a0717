"""The implementations that treat a sparse matrix as a dense one."""

from typing import Any

import jax

from jax_sla._direct import dense_copy, tuning
from jax_sla._direct.cpu_kernels import CpuKernels
from jax_sla._direct.implementation import DirectCall, DirectImplementation, empty_factor
from jax_sla._native.backends import GPUS, NATIVE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.jax_lowering import jax_rule, local_jax_rule

_TOO_SPARSE = "it pays only from order {}, on a factor that is {:.0%} full"


class DenseKernels(CpuKernels):
    name, summary = "dense", "the CPU's dense kernels"
    layout = cpu.FactorLayout.DENSE

    def drawback(self, call: DirectCall) -> str | None:
        if call.task.pattern is None:
            return "the indices are traced"
        if call.task.order.entries < tuning.dense_from_entries(call.task.shape[0]):
            return _TOO_SPARSE.format(tuning.DENSE_FROM_ORDER, tuning.DENSE_FROM_FILL)
        return None

    def determinant(self, call: DirectCall) -> Rule:
        """The dense kernels have no determinant, so the blocked ones factor the matrix for it."""

        def in_blocks(_: Any, values: jax.Array, *__: Any, solver: Any, **options: Any) -> Any:
            blocked = solver.asking_for("blocked")
            return blocked.determinant(values, *empty_factor(blocked.task, values), **options)

        return jax_rule(in_blocks)


class DenseCopy(DirectImplementation):
    name, summary = "dense", "the dense routines, on a dense copy"
    layout = cpu.FactorLayout.DENSE

    def drawback(self, call: DirectCall) -> str | None:
        task = call.task
        if call.backend not in (NATIVE, *GPUS) or task.pattern is None or task.is_dense:
            return None
        fill = tuning.GPU_DENSE_FROM_FILL
        if task.triangle_size < tuning.dense_from_entries(task.shape[0], fill):
            return _TOO_SPARSE.format(tuning.DENSE_FROM_ORDER, fill)
        if call.is_stored:
            return "the factor's array has room only for a sparse one"
        return None if dense_copy.fits(task, call.members, call.dtype) else "the copy is too large"

    def lowering(self, call: DirectCall) -> Rule:
        if isinstance(call.operands[call.is_solve].size, int):
            call.require_room_for_dense_copy()
        return super().lowering(call)

    def solve(self, call: DirectCall) -> Rule:
        def solve(*arrays: Any, solver: Any, **options: Any) -> list[jax.Array]:
            return dense_copy.solve(call.task, *arrays[call.primitive.tables :], **options)

        return local_jax_rule(solve)

    def factor(self, call: DirectCall) -> Rule:
        if not call.task.is_dense:
            return super().factor(call)
        return local_jax_rule(lambda _, values, **__: dense_copy.factor(call.task, values))
