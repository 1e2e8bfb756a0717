"""Block sizes for the Triton kernels.

They depend on the GPU, the dtype and the head size, and never on lengths or layout: that is what
makes all placements of one problem give the same bits.
"""

from typing import NamedTuple

from jax_sla._attention.passes import BACKWARD_KEYS, BACKWARD_QUERIES, FORWARD, Pass
from jax_sla._attention.problem import Problem

MAX_HEAD_DIM = 256


class Config(NamedTuple):
    tile: int
    block: int
    warps: int
    stages: int


_PASSES = FORWARD, BACKWARD_QUERIES, BACKWARD_KEYS
# For heads up to each size, a configuration for each pass.
_Table = dict[int, tuple[tuple[int, int, int, int], ...]]

# Half precision, with the 227 KB of shared memory of compute capability 9 and 10.
ROOMY: _Table = {
    64: ((128, 64, 4, 3), (64, 64, 4, 3), (64, 64, 4, 3)),
    128: ((128, 64, 8, 3), (128, 64, 8, 3), (128, 32, 8, 3)),
    256: ((128, 32, 8, 3), (128, 32, 8, 2), (64, 32, 8, 2)),
}
# Half precision, for other GPUs: NVIDIA's have at least 99 KB, and AMD's 64 KB.
COMPACT: _Table = {
    64: ((128, 64, 4, 2), (64, 64, 4, 2), (64, 32, 4, 2)),
    128: ((64, 32, 4, 2), (64, 32, 4, 2), (64, 16, 4, 2)),
    256: ((32, 32, 4, 1), (32, 16, 4, 1), (32, 16, 8, 1)),
}
# Full float32 products do not use the matrix units, and need far more registers.
SINGLE: _Table = {
    64: ((64, 32, 8, 1), (32, 32, 8, 1), (32, 32, 8, 1)),
    128: ((32, 32, 8, 1), (32, 16, 8, 1), (32, 16, 8, 1)),
    256: ((16, 16, 8, 1), (16, 16, 8, 1), (16, 16, 8, 1)),
}


def padded_head_dim(problem: Problem) -> int:
    """Triton's arrays have powers of two as sizes, and its products need at least 16."""
    return max(16, 1 << (problem.head_dim - 1).bit_length())


def choose_config(problem: Problem, step: Pass, is_roomy: bool) -> Config:
    table = SINGLE if problem.dtype.itemsize > 2 else ROOMY if is_roomy else COMPACT
    size = min(size for size in table if size >= problem.head_dim)
    return Config(*table[size][_PASSES.index(step)])
