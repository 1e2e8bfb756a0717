"""Ours and the peers, each in every form that might be its fastest."""

import dataclasses
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

import jax_sla as sla
from benchmarks.problems import Problem
from benchmarks.workloads import Workload

OURS = "jax_sla"
Solve = Callable[[jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass
class Contender:
    """`run` is timed. It takes what `place` makes of values and `b`; `gather` reads its result."""

    library: str
    name: str
    run: Callable[..., Any]
    place: Callable[[np.ndarray, np.ndarray], tuple[Any, ...]]
    gather: Callable[[Any], np.ndarray] = np.asarray
    threaded: bool = False


def _compiled(solve: Solve, workload: Workload) -> Callable[..., Any]:
    if workload.task == "gradient":
        return jax.jit(jax.vmap(jax.grad(lambda values, b: (solve(values, b) ** 2).sum() / 2)))
    if workload.task == "columns" or workload.batch == 1:
        return jax.jit(lambda values, b: solve(values[0], b[0])[None])
    return jax.jit(jax.vmap(solve))


def _place(values: np.ndarray, b: np.ndarray, dtype: str = "float64") -> tuple[jax.Array, ...]:
    return jax.numpy.array(values, dtype), jax.numpy.array(b, dtype)


def _on_all_cores(serial: Contender) -> Contender:
    """The peers loop over a batch on one thread, so give each core a share of it."""
    import threadpoolctl

    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    pool, blas = ThreadPoolExecutor(cores), threadpoolctl.ThreadpoolController()

    def run(*shares: tuple[Any, ...]) -> list[Any]:
        with blas.limit(limits=1):
            return list(pool.map(lambda share: jax.block_until_ready(serial.run(*share)), shares))

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        count = min(cores, len(b))
        return tuple(map(serial.place, np.array_split(values, count), np.array_split(b, count)))

    def gather(shares: list[Any]) -> np.ndarray:
        return np.concatenate([serial.gather(share) for share in shares])

    return Contender(serial.library, serial.name, run, place, gather, threaded=True)


def _ours(workload: Workload, problem: Problem) -> Contender:
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    method = workload.method or ("cholesky" if problem.positive_definite else "lu")
    run = _compiled(
        lambda values, b: sla.solve(sla.SparseMatrix(pattern, values), b, method), workload
    )
    return Contender(OURS, method, run, functools.partial(_place, dtype=workload.dtype))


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

    run = _compiled(solve, workload)
    return Contender("sparsax", "CHOLMOD", run, lambda v, b: _place(v[:, upper], b), gather)


def _sparsax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import sparsax

    if problem.positive_definite:
        yield _cholmod(workload, problem)
    for name, solver in (("KLU", sparsax.lu_solve), ("UMFPACK", sparsax.umf_solve)):
        solve = functools.partial(solver, problem.row, problem.col)
        yield Contender("sparsax", name, _compiled(solve, workload), _place)


def _klujax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import klujax

    indices = jax.numpy.asarray(problem.row), jax.numpy.asarray(problem.col)
    symbolic = klujax.analyze(*indices, problem.n)

    def solve(values: jax.Array, b: jax.Array) -> jax.Array:
        return klujax.solve_with_symbol(*indices, values, b, symbolic)

    yield Contender("klujax", "KLU", _compiled(solve, workload), _place)
    if workload.task == "gradient":
        return

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        # The timed call refactors on these pivots, which are as good as any earlier ones.
        placed = _place(values, b)
        return *placed, klujax.factor(*indices, placed[0], symbolic)

    def refactor(values: jax.Array, b: jax.Array, numeric: Any) -> jax.Array:
        return klujax.refactor_and_solve(*indices, values, b, numeric, symbolic)[0]

    yield Contender("klujax", "KLU refactor", refactor, place)


def contenders(workload: Workload, problem: Problem, with_peers: bool) -> Iterator[Contender]:
    """Ours first, then those of each installed peer."""
    yield _ours(workload, problem)
    for library, forms in (("sparsax", _sparsax), ("klujax", _klujax)):
        if with_peers and importlib.util.find_spec(library):
            for contender in forms(workload, problem):
                yield contender
                if workload.task != "columns" and workload.batch > 1:
                    yield _on_all_cores(contender)
