"""Time steps on a kept factor: implicit Euler for the heat equation, with changing sources."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sla as sla
from benchmarks.contender import Contender, Group, Race, ours
from benchmarks.direct_peers import pardiso_solver, superlu
from benchmarks.problems import Problem, grid, mesh
from benchmarks.workloads import require_close

Step = Callable[[Any], Any]


def _heat_matrices(problem: Problem, batch: int) -> np.ndarray:
    return problem.draw(np.random.default_rng(1), batch)[0] + (problem.row == problem.col)


def _march(step: Step, source: Any, count: int) -> tuple[Any, Any]:
    """The last two states, which is enough to check the last step."""

    def advance(states: tuple[Any, Any], _: Any) -> tuple[Any, None]:
        return (states[1], step(states[1] + source)), None

    return jax.lax.scan(advance, (source, source), length=count)[0]


def _march_on_host(step: Step, source: Any, count: int) -> tuple[Any, Any]:
    before = now = source
    for _ in range(count):
        before, now = now, step(now + source)
    return before, now


def steps(
    make: Callable[[], Problem],
    count: int,
    with_peers: bool,
    batch: int = 1,
    columns: int = 0,
    transpose: bool = False,
) -> Race:
    """Every contender factors once, before the race. A batch takes each step together."""
    problem = make()
    values = _heat_matrices(problem, batch)
    matrices = list(map(problem.matrix, values))
    shape = (batch, problem.n, columns) if columns else (batch, problem.n)

    def contenders() -> Iterator[Contender]:
        pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
        method = "cholesky" if problem.positive_definite else "lu"
        F = sla.factor(sla.SparseMatrix(pattern, values), method)
        run = jax.jit(lambda F, source: _march((F.T if transpose else F).solve, source, count))
        yield ours(method, run, lambda _, source: (F, jnp.array(source)))
        if not with_peers:
            return
        factors = [superlu(each, problem.positive_definite) for each in matrices]

        def by_superlu(b: np.ndarray) -> np.ndarray:
            solutions = [lu.solve(c, "NT"[transpose]) for lu, c in zip(factors, b, strict=True)]
            return solutions[0][None] if batch == 1 else np.array(solutions)

        run_superlu = functools.partial(_march_on_host, by_superlu, count=count)
        yield Contender("scipy", "SuperLU", run_superlu, lambda _, source: (source,))
        if batch == 1 and not columns and importlib.util.find_spec("pardiso_mkl_jax"):
            solver, kept = pardiso_solver(problem)
            solver.analyze(values[0, kept]), solver.factorize(values[0, kept])
            step = functools.partial(solver.solve, transpose=transpose)
            run = jax.jit(lambda source: jnp.stack(_march(step, source[0], count))[:, None])
            yield Contender(
                "MKL", "Pardiso", run, lambda _, s: (jnp.array(s),), group=Group.PARDISO
            )

    def check(_: np.ndarray, source: np.ndarray, answer: np.ndarray) -> None:
        for A, before, now, added in zip(matrices, *answer, source, strict=True):
            require_close((A.T if transpose else A) @ now, before + added, 1e-12)

    return Race(contenders(), lambda rng: (values, rng.uniform(0.5, 1, shape)), check)


def gradient(side: int, count: int, with_peers: bool) -> Race:
    """Of the last state's sum, in the matrix. The peer is our own steps, without the gradient."""
    problem = grid(side, side)
    (values,) = _heat_matrices(problem, 1)
    pattern, lu = (
        sla.Pattern(problem.row, problem.col, 2 * (problem.n,)),
        superlu(problem.matrix(values), True),
    )

    def total(values: jax.Array, source: jax.Array) -> jax.Array:
        F = sla.factor(sla.SparseMatrix(pattern, values), "cholesky")
        return _march(F.solve, source, count)[1].sum()

    def check(_: np.ndarray, source: np.ndarray, answer: np.ndarray) -> None:
        """A gradient is checked in the direction of the values themselves."""
        state, slope = source, np.zeros_like(source)
        for _step in range(count):
            state, slope = lu.solve(np.c_[state + source, slope]).T
            slope = slope - state
        found, expected = (answer @ values, slope) if answer.ndim else (answer, state)
        require_close(found, expected.sum(), 1e-9)

    def place(*arrays: np.ndarray) -> tuple[jax.Array, ...]:
        return tuple(map(jnp.array, arrays))

    forward = Contender("jax_sla", "steps alone", jax.jit(total), place)
    contenders = [ours("gradient", jax.jit(jax.grad(total)), place), *[forward] * with_peers]
    return Race(contenders, lambda rng: (values, rng.uniform(0.5, 1, problem.n)), check)


# Each takes `with_peers`.
STEPPING: dict[str, Callable[[bool], Race]] = {
    "32x32": functools.partial(steps, lambda: grid(32, 32), 1000),
    "100x100": functools.partial(steps, lambda: grid(100, 100), 200),
    "300x300": functools.partial(steps, lambda: grid(300, 300), 20),
    "30x30x30": functools.partial(steps, lambda: grid(30, 30, 30), 20),
    "mesh": functools.partial(steps, lambda: mesh(30_000), 50),
    "flow": functools.partial(steps, lambda: grid(200, 200, upwind=2), 20),
    "flow-transposed": functools.partial(
        steps, lambda: grid(200, 200, upwind=2), 20, transpose=True
    ),
    "columns": functools.partial(steps, lambda: grid(100, 100), 50, columns=6),
    "batch": functools.partial(steps, lambda: grid(32, 32), 20, batch=256),
    "gradient-32x32": functools.partial(gradient, 32, 1000),
    "gradient-100x100": functools.partial(gradient, 100, 1000),
}
