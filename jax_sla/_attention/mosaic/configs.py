"""Tile sizes for the Mosaic kernels. They are the largest that compile without spills."""

import math
from typing import NamedTuple

from jax_sla._attention.passes import BACKWARD_KEYS, BACKWARD_QUERIES, FORWARD, Pass
from jax_sla._attention.problem import Problem

# Shared memory is laid out in groups of this many rows, and a copy must start at one of them.
ALIGNMENT = 8
# The widest row of such a group, in half precision. Heads are padded to a multiple of it.
COLUMNS = 64
# The inner size of one instruction of the tensor cores.
LEAST_BLOCK = 16


class Config(NamedTuple):
    tile: int
    block: int
    stages: int  # blocks in shared memory at once
    # Whether each of the two warpgroups sums half of the columns, instead of half of the rows.
    splits_columns: bool = False
    is_hopper: bool = True


_PASSES = FORWARD, BACKWARD_QUERIES, BACKWARD_KEYS
# For each padded head size, a configuration for each pass.
HOPPER = {
    64: (Config(128, 128, 4), Config(128, 128, 4), Config(128, 64, 4)),
    128: (Config(128, 128, 2), Config(128, 64, 4), Config(128, 64, 3)),
    256: (Config(128, 64, 2), Config(128, 32, 2), Config(64, 32, 2, splits_columns=True)),
}
# With at least so many options, these passes have registers only for the least block.
_CROWDED = {(128, BACKWARD_KEYS): 2, (256, BACKWARD_QUERIES): 3, (256, BACKWARD_KEYS): 2}

# Other GPUs have one warpgroup to a program, and at least 99 KB of shared memory.
AMPERE = {
    size: tuple(Config(*each)._replace(is_hopper=False) for each in configs)
    for size, configs in {
        64: ((64, 64, 2), (64, 32, 2), (64, 32, 2)),
        128: ((64, 32, 2), (64, 32, 2), (64, 16, 2)),
    }.items()
}


def padded_head_dim(problem: Problem) -> int:
    return min(size for size in HOPPER if size >= problem.head_dim)


def reads_heads_in_place(problem: Problem) -> bool:
    return problem.head_dim == padded_head_dim(problem) and problem.stored_dim % COLUMNS == 0


def reads_keys_in_place(problem: Problem, is_hopper: bool) -> bool:
    return is_hopper and reads_heads_in_place(problem) and problem.kv_rows % ALIGNMENT == 0


def choose_config(problem: Problem, step: Pass, is_hopper: bool) -> Config:
    size = padded_head_dim(problem)
    config = (HOPPER if is_hopper else AMPERE)[size][_PASSES.index(step)]
    # Options keep more values for each score, and the backward passes have few registers to spare.
    options = len(problem.extras) + bool(problem.logits.softcap)
    if options >= _CROWDED.get((size, step), math.inf):
        return config._replace(block=LEAST_BLOCK)
    is_heavy = bool(problem.dropout_rate) or len(problem.extras) > 1
    if (is_heavy or (options and step != FORWARD)) and config.block > 2 * LEAST_BLOCK:
        return config._replace(block=config.block // 2)
    return config
