"""The suites, and each of their workloads in the one form that is timed."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from benchmarks.attention_contenders import attention_contenders
from benchmarks.attention_workloads import ATTENTION, AttentionWorkload
from benchmarks.contender import Group, Race
from benchmarks.copy_contenders import copy_contenders
from benchmarks.copy_workloads import COPY, CopyWorkload
from benchmarks.dense_contenders import dense_contenders
from benchmarks.dense_workloads import DENSE, DenseWorkload
from benchmarks.determinant_contenders import determinant_contenders
from benchmarks.distributed import DISTRIBUTED
from benchmarks.eigen import EIGEN
from benchmarks.factor_knowledge import FACTOR
from benchmarks.gpu_contenders import gpu_contenders
from benchmarks.gpu_workloads import GPU, GpuWorkload
from benchmarks.modelling import MODELLING
from benchmarks.problems import UnavailableError
from benchmarks.products import PRODUCTS
from benchmarks.sparse_contenders import contenders
from benchmarks.stepping import STEPPING
from benchmarks.structure import STRUCTURE
from benchmarks.thresholds import THRESHOLDS, Choice, dense_rivals, sparse_rivals
from benchmarks.traffic import bytes_moved
from benchmarks.workloads import DETERMINANT, DIRECT, KRYLOV, MULTIGRID, SINGLE, Workload

# A GPU needs more matrices to fill it.
_GPU_BATCH_FACTOR = 4


def is_on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _sparse_race(workload: Workload, with_peers: bool, entrants: Any = contenders) -> Race:
    problem = workload.problem()
    return Race(
        entrants(workload, problem, with_peers),
        functools.partial(workload.draw, problem),
        functools.partial(workload.check, problem),
        functools.partial(bytes_moved, workload, problem),
    )


def _gpu_race(workload: GpuWorkload, with_peers: bool) -> Race:
    if is_on_cpu():
        raise UnavailableError("it is for a GPU")
    problem = workload.tile.problem()
    return Race(
        gpu_contenders(workload, problem, with_peers),
        functools.partial(workload.tile.draw, problem),
        functools.partial(workload.tile.check, problem),
    )


def _dense_race(workload: DenseWorkload, with_peers: bool) -> Race:
    if not is_on_cpu() and workload.batch > 1:
        workload = dataclasses.replace(workload, batch=_GPU_BATCH_FACTOR * workload.batch)
    draw = functools.partial(workload.draw, workload.matrices(np.random.default_rng(1)))
    return Race(dense_contenders(workload, with_peers), draw, workload.check)


def _threshold_race(choice: Choice, with_peers: bool) -> Race:
    if is_on_cpu():
        raise UnavailableError("it is for a GPU")
    workload = choice.workload
    if isinstance(workload, DenseWorkload):
        contenders, data = dense_rivals(choice), workload.matrices(np.random.default_rng(1))
        return Race(contenders, functools.partial(workload.draw, data), workload.check)
    return _sparse_race(workload, with_peers, lambda _, problem, __: sparse_rivals(choice, problem))


def _attention_race(workload: AttentionWorkload, with_peers: bool) -> Race:
    if workload.needs_gpu == is_on_cpu():
        raise UnavailableError(f"it is for a {'GPU' if workload.needs_gpu else 'CPU'}")
    draw = functools.partial(workload.draw, workload.tokens(np.random.default_rng(1)))
    return Race(attention_contenders(workload, with_peers), draw, workload.check, workload.flops)


def _copy_race(workload: CopyWorkload, with_peers: bool) -> Race:
    draw = functools.partial(workload.draw, workload.source(np.random.default_rng(1)))
    return Race(copy_contenders(workload, with_peers), draw, workload.check, workload.bytes_copied)


@dataclasses.dataclass(frozen=True)
class Suite:
    workloads: Mapping[str, Any]
    race: Callable[[Any, bool], Race]
    groups: tuple[Group, ...]  # those that are set beside ours
    repeats: int = 15
    slow_imports: tuple[str, ...] = ()  # made once for all workloads
    rate: str = "GB/s"  # of `Race.work`, in billions


SUITES = {
    "direct": Suite(DIRECT, _sparse_race, (Group.PEER, Group.THREADED)),
    "single": Suite(SINGLE, _sparse_race, (Group.PEER, Group.PARDISO), 5),
    "stepping": Suite(STEPPING, operator.call, (Group.PEER, Group.PARDISO), 7),
    "structure": Suite(STRUCTURE, operator.call, (Group.PEER, Group.PARDISO), 5),
    "products": Suite(PRODUCTS, operator.call, (Group.PEER,)),
    "krylov": Suite(KRYLOV, _sparse_race, (Group.PEER, Group.THREADED, Group.PLAIN, Group.TORCH)),
    "multigrid": Suite(MULTIGRID, _sparse_race, (Group.PEER,), 3),
    "distributed": Suite(DISTRIBUTED, operator.call, (Group.PEER, Group.HYPRE), 3),
    "determinant": Suite(
        DETERMINANT,
        functools.partial(_sparse_race, entrants=determinant_contenders),
        (Group.PEER, Group.THREADED),
        7,
    ),
    "eigen": Suite(EIGEN, operator.call, (Group.PEER, Group.THREADED, Group.PRIMME), 5),
    "factor": Suite(FACTOR, operator.call, (Group.PEER,), 5),
    "modelling": Suite(MODELLING, operator.call, (Group.PEER,)),
    "gpu": Suite(GPU, _gpu_race, (Group.PEER, Group.PLAIN, Group.DENSE, Group.CUPY), 7),
    "thresholds": Suite(THRESHOLDS, _threshold_race, (Group.PEER,), 5),
    "dense": Suite(DENSE, _dense_race, (Group.PEER, Group.THREADED, Group.PYTORCH), 7, ("torch",)),
    "attention": Suite(
        ATTENTION,
        _attention_race,
        (Group.PEER, Group.STATIC, Group.PYTORCH),
        7,
        ("torch",),
        "GFLOP/s",
    ),
    "copy": Suite(
        COPY, _copy_race, (Group.PEER, Group.LOOP, Group.MEMCPY, Group.THREADED_MEMCPY), 7
    ),
}
