"""sparsax, klujax, SuperLU and Pardiso, each in every form that might be its fastest."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse.linalg

from benchmarks.contender import Contender, Group, compiled, on_device
from benchmarks.problems import Problem
from benchmarks.workloads import Workload


def on_whole_pattern(gradient: Any, is_upper: np.ndarray) -> np.ndarray:
    """CHOLMOD sees only the upper triangle."""
    whole = np.zeros((len(gradient), len(is_upper)))
    whole[:, is_upper] = gradient
    return whole


def _cholmod(workload: Workload, problem: Problem) -> Contender:
    import sparsax

    upper = problem.row <= problem.col
    solve = functools.partial(sparsax.solve, problem.row[upper], problem.col[upper])

    def gather(result: Any) -> np.ndarray:
        return (
            on_whole_pattern(result, upper) if workload.task == "gradient" else np.asarray(result)
        )

    run = compiled(solve, workload)
    return Contender("sparsax", "CHOLMOD", run, lambda v, b: on_device(v[:, upper], b), gather)


def _sparsax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    import sparsax

    if problem.positive_definite:
        yield _cholmod(workload, problem)
    for name, solver in (("KLU", sparsax.lu_solve), ("UMFPACK", sparsax.umf_solve)):
        if workload.is_large and (problem.positive_definite or name == "KLU"):
            continue  # it would take many times as long as the other
        solve = functools.partial(solver, problem.row, problem.col)
        yield Contender("sparsax", name, compiled(solve, workload), on_device)


def _klujax(workload: Workload, problem: Problem) -> Iterator[Contender]:
    if workload.is_large:
        return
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


def superlu(matrix: Any, keeps_diagonal: bool) -> Any:
    """Where no pivoting is needed, its symmetric mode has far less fill."""
    if not keeps_diagonal:
        return scipy.sparse.linalg.splu(matrix.tocsc())
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", **options)


def pardiso_solver(problem: Problem, has_matching: bool = False) -> tuple[Any, np.ndarray]:
    """A solver, and which values it takes. An indefinite matrix needs its matching and scaling."""
    from pardiso_mkl_jax import MatrixType, PardisoSolver

    kind = MatrixType.REAL_NONSYMMETRIC if has_matching else MatrixType.REAL_STRUCTURALLY_SYMMETRIC
    if problem.positive_definite:
        kind = MatrixType.REAL_SYMMETRIC_POSITIVE_DEFINITE
    kept = (problem.row <= problem.col) | (not problem.positive_definite)
    start = np.searchsorted(problem.row[kept], np.arange(problem.n + 1)).astype(np.int32)
    solver = PardisoSolver(*map(jax.numpy.asarray, (start, problem.col[kept])), matrix_type=kind)
    return solver.__enter__(), kept


def pardiso(problem: Problem, has_matching: bool = False) -> Contender:
    solver, kept = pardiso_solver(problem, has_matching)
    unanalysed = [solver]

    def run(values: jax.Array, b: jax.Array) -> jax.Array:
        if unanalysed:
            unanalysed.pop().analyze(values)
        return solver.refactor_and_solve(values, b)

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return on_device(values[0, kept], b[0])

    return Contender("MKL", "Pardiso", run, place, lambda x: np.asarray(x)[None], Group.PARDISO)


def _pardiso(workload: Workload, problem: Problem) -> Iterator[Contender]:
    if workload.is_large and workload.task == "solve":
        yield pardiso(problem)


PEERS = {"sparsax": _sparsax, "klujax": _klujax, "pardiso_mkl_jax": _pardiso}
