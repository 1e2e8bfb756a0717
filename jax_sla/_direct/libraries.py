"""The GPU vendors' sparse libraries, with our checks around them. Their factors are opaque."""

import dataclasses

import numpy as np

from jax_sla._direct import tuning
from jax_sla._direct.implementation import DirectCall, DirectImplementation
from jax_sla._direct.thread_blocks import ThreadBlocks, gpu_plan
from jax_sla._matrix.thread_blocks import handler_rule
from jax_sla._native import sparse_libraries
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu


class _Library(ThreadBlocks):
    keeps_factor = False
    factor = DirectImplementation.factor

    def obstacle(self, call: DirectCall) -> str | None:
        """Opening a library is slow, so `"auto"` does that only for a call that suits it."""
        reason = super().obstacle(call)
        if reason or (call.wanted == "auto" and self.drawback(call)):
            return reason
        return sparse_libraries.obstacle(call.backend)

    def drawback(self, call: DirectCall) -> str | None:
        least = tuning.LIBRARY_FROM_WORK_IF_STORED if call.is_stored else tuning.LIBRARY_FROM_WORK
        if (
            max(call.task.for_gpu().order.work, tuning.WORK_PER_UNKNOWN * call.task.shape[0])
            < least
        ):
            return f"it pays only from {least:.2g} multiply-adds"
        most = tuning.LIBRARY_TO_MEMBERS[call.backend]
        return f"it pays only for up to {most} members" if call.members > most else None

    def solve(self, call: DirectCall) -> Rule:
        task = call.task.for_gpu()
        if task.shape[0] == 0:  # which no library takes
            return self._rule(call, "direct_solve")
        plan = gpu_plan(task.pattern, task.freedom, task.spare, task.layout, self._tables(call))
        further = {"pattern": plan.fingerprint, "factor_size": np.int64(task.stored_size)}
        unstored = dataclasses.replace(call, operands=call.operands[:2])
        return handler_rule(unstored, "library_solve", plan, call.attributes | further, False)

    def memory(self, call: DirectCall) -> float:
        return call.members * call.task.stored_size * call.dtype.itemsize

    def _tables(self, call: DirectCall) -> cpu.FactorTables:
        return cpu.FactorTables.OWN_ANALYSIS


class Cudss(_Library):
    name, summary, backends = "cudss", "NVIDIA's cuDSS", ("cuda",)


class Rocsolver(_Library):
    name, summary, backends = "rocsolver", "AMD's rocSOLVER, on our analysis", ("rocm",)

    def obstacle(self, call: DirectCall) -> str | None:
        if call.dtype.kind == "c":
            return f"it takes only real numbers, not {call.dtype}"
        return super().obstacle(call)

    def _tables(self, call: DirectCall) -> cpu.FactorTables:
        is_cholesky = call.task.structure == cpu.Structure.POSITIVE_DEFINITE
        return cpu.FactorTables.FILLED_TRIANGLE if is_cholesky else cpu.FactorTables.FILLED_PATTERN
