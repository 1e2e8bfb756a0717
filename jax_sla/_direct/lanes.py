"""The CPU's kernels for batches, in `ffi/cpu/direct/lanes`."""

from jax_sla._direct.cpu_kernels import CpuKernels


class Lanes(CpuKernels):
    name, summary = "sparse", "CPU kernels with one system in each SIMD lane"
