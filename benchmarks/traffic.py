"""The bytes that a Krylov kernel reads and writes, and what the machine can move."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.contender import core_count
from benchmarks.problems import Problem
from benchmarks.sparse_contenders import our_solve
from benchmarks.workloads import Workload

# Passes over the matrix and over a vector in one iteration with Jacobi, counted in the kernels. A
# GMRES step makes four for each earlier basis vector, of which there are 14.5 on average.
_PASSES = {"cg": (1, 12), "bicgstab": (2, 27), "gmres": (1, 68)}


def bytes_moved(workload: Workload, problem: Problem) -> int | None:
    """In one call, leaving out index tables and the lanes that wait for a neighbour."""
    is_jacobi_solve = workload.task == "solve" and workload.preconditioner == "auto"
    if workload.method not in _PASSES or not is_jacobi_solve:
        return None
    values, b = workload.draw(problem, np.random.default_rng(0))
    _, info = our_solve(workload, problem)[1](values, b, return_info=True)
    matrix, vector = _PASSES[workload.method]
    return (
        int(info.iterations.sum()) * (matrix * len(problem.row) + vector * problem.n) * b.itemsize
    )


def bandwidth(bytes_per_core: int) -> float:
    """The best bytes per second of `y += x` on all cores, with that much data on each."""
    cores, length = core_count(), bytes_per_core // 16
    repeats = max(1, 2**26 // length)
    arrays = [np.ones((2, length)) for _ in range(cores)]

    def sweep(pair: np.ndarray) -> None:
        x, y = pair
        for _ in range(repeats):
            y += x

    times = []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(sweep, arrays))
            times.append(time.perf_counter() - start)
    return 24 * length * repeats * cores / min(times)
