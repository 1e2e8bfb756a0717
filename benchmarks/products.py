"""Products with a vector and with columns, and the cost of a small call outside jit."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.linalg

import jax_sla as sla
from benchmarks.contender import Contender, Race, ours
from benchmarks.problems import Problem, grid, mesh
from benchmarks.workloads import require_close

_EAGER_CALLS = 100


def _race(
    problem: Problem, shape: tuple[int, ...], runs: list[Callable[..., Any]], check: Any, name: str
) -> Race:
    """`runs` holds ours, and any peer. Each takes a matrix and an array of this shape."""
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    values = problem.draw(np.random.default_rng(1), 1)[0][0]

    def place(values: np.ndarray, x: np.ndarray) -> tuple[Any, ...]:
        return sla.SparseMatrix(pattern, jnp.array(values)), jnp.array(x)

    peers = [Contender("scipy", name, run, lambda v, x: (problem.matrix(v), x)) for run in runs[1:]]
    return Race(
        [ours(name, runs[0], place), *peers],
        lambda rng: (values * rng.uniform(0.5, 2), rng.standard_normal(shape)),
        lambda values, x, answer: check(problem.matrix(values), x, answer),
    )


def product(make: Callable[[], Problem], columns: tuple[int, ...], with_peers: bool) -> Race:
    def check(A: Any, x: np.ndarray, answer: np.ndarray) -> None:
        require_close(answer, A @ x, 1e-13)

    problem = make()
    runs: list[Callable[..., Any]] = [jax.jit(operator.matmul), *[operator.matmul] * with_peers]
    return _race(problem, (problem.n, *columns), runs, check, "A @ x")


def eager_solves(with_peers: bool) -> Race:
    """A hundred solves of order 100 in a Python loop, each of which is waited for."""

    def repeated(solve: Callable[..., Any]) -> Callable[..., Any]:
        return lambda A, b: [np.asarray(solve(A, b)) for _ in range(_EAGER_CALLS)][-1]

    def check(A: Any, b: np.ndarray, answer: np.ndarray) -> None:
        require_close(A @ answer, b, 1e-12)

    solves = [sla.solve, *[scipy.sparse.linalg.spsolve] * with_peers]
    return _race(grid(10, 10), (100,), list(map(repeated, solves)), check, "solve")


# Each takes `with_peers`.
PRODUCTS: dict[str, Callable[[bool], Race]] = {
    "vector": functools.partial(product, lambda: grid(1000, 1000), ()),
    "vector-mesh": functools.partial(product, lambda: mesh(200_000), ()),
    "columns": functools.partial(product, lambda: grid(300, 300), (32,)),
    "columns-3": functools.partial(product, lambda: grid(60, 60, 60), (3,)),
    "eager-solves": eager_solves,
}
