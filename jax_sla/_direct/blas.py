"""The CPU's kernels for large systems, in `ffi/cpu/direct/blas`."""

from jax_sla._direct import tuning
from jax_sla._direct.cpu_kernels import CpuKernels
from jax_sla._direct.implementation import DirectCall
from jax_sla._native.extension import cpu


class Blas(CpuKernels):
    name, summary = "blocked", "CPU kernels in which all threads share one matrix"
    layout = cpu.FactorLayout.BLOCKED

    def drawback(self, call: DirectCall) -> str | None:
        if call.task.pattern is None:
            return "the indices are traced"
        order = call.task.order
        if order.is_band:
            return "the pattern is a narrow band"
        least = max(tuning.BLAS_FROM_WORK, tuning.BLAS_FROM_WORK_PER_ENTRY * order.entries)
        if order.work < least:
            return f"it pays only from {least:.2g} multiply-adds"
        # A factor that is kept has one layout, whatever batch it is made in or used in.
        if call.is_stored or call.members < tuning.LANES_FROM_MEMBERS:
            return None
        size = call.task.in_layout(self.layout).triangle_size
        is_modest = order.work / tuning.LANES_TO_WORK_PER_ENTRY < size < tuning.LANES_TO_ENTRIES
        return f"{call.members} factors of this size fill the SIMD lanes" if is_modest else None
