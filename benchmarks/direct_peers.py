"""sparsax and klujax, each in every form that might be its fastest."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from benchmarks.contender import Contender, compiled, on_device
from benchmarks.problems import Problem
from benchmarks.workloads import Workload


def _cholmod(workload: Workload, problem: Problem) -> Contender:
    import sparsax

    upper = problem.row <= problem.col
    solve = functools.partial(sparsax.solve, problem.row[upper], problem.col[upper])

    def gather(result: Any) -> np.ndarray:
        if workload.task != "gradient":
            return np.asarray(result)
        whole = np.zeros((len(result), len(upper)))
        whole[:, upper] = result
        return whole

    run = compiled(solve, workload)
    return Contender("sparsax", "CHOLMOD", run, lambda v, b: on_device(v[:, upper], b), gather)


def _sparsax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import sparsax

    if problem.positive_definite:
        yield _cholmod(workload, problem)
    for name, solver in (("KLU", sparsax.lu_solve), ("UMFPACK", sparsax.umf_solve)):
        solve = functools.partial(solver, problem.row, problem.col)
        yield Contender("sparsax", name, compiled(solve, workload), on_device)


def _klujax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import klujax

    indices = jax.numpy.asarray(problem.row), jax.numpy.asarray(problem.col)
    symbolic = klujax.analyze(*indices, problem.n)

    def solve(values: jax.Array, b: jax.Array) -> jax.Array:
        return klujax.solve_with_symbol(*indices, values, b, symbolic)

    yield Contender("klujax", "KLU", compiled(solve, workload), on_device)
    if workload.task == "gradient":
        return

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        # The timed call refactors on these pivots, which are as good as any earlier ones.
        placed = on_device(values, b)
        return *placed, klujax.factor(*indices, placed[0], symbolic)

    def refactor(values: jax.Array, b: jax.Array, numeric: Any) -> jax.Array:
        return klujax.refactor_and_solve(*indices, values, b, numeric, symbolic)[0]

    yield Contender("klujax", "KLU refactor", refactor, place)


PEERS = {"sparsax": _sparsax, "klujax": _klujax}
