"""The steps from a model to its answer: sparse products, least squares and Newton's method."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.linalg

import jax_sla as sla
from benchmarks.contender import Contender, Race, on_device, ours
from benchmarks.direct_peers import superlu
from benchmarks.problems import Problem, grid, mesh
from benchmarks.workloads import require_close

_TARGET_ERROR = 1e-7


def product(make: Callable[[], Problem], batch: int, is_analysis: bool, with_peers: bool) -> Race:
    """`A @ A`. An answer is that times `b`. An analysis is timed on a new pattern in each call."""
    problem, spares = make(), itertools.count(1)
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        order = problem.n + is_analysis * next(spares)
        wider = sla.Pattern(pattern.row, pattern.col, (order, order))
        return sla.SparseMatrix(wider, values), np.pad(b, [(0, 0), (0, order - problem.n)])

    def analyse(A: sla.SparseMatrix, b: np.ndarray) -> Any:
        jax.eval_shape(lambda A: A @ A, A)
        return A, b

    def contenders() -> Iterator[Contender]:
        square = jax.jit(lambda A: A @ A)
        if is_analysis:
            yield ours("analysis", analyse, place, lambda r: (r[0] @ r[0] @ r[1])[:, : problem.n])
        else:
            yield ours("A @ B", lambda A, b: (square(A), b), place, lambda r: r[0] @ r[1])
        if with_peers:
            yield Contender(
                "scipy",
                "CSR",
                lambda matrices, b: ([A @ A for A in matrices], b),
                lambda values, b: (list(map(problem.matrix, values)), b),
                lambda r: np.array([C @ x for C, x in zip(*r, strict=True)]),
            )

    def check(values: np.ndarray, b: np.ndarray, answer: np.ndarray) -> None:
        A = problem.matrix(values[-1])
        require_close(answer[-1], A @ (A @ b[-1]), 1e-13)

    return Race(contenders(), lambda rng: problem.draw(rng, batch), check)


def pose_graph(poses: int, stiffness: float, with_peers: bool) -> Race:
    """A Gauss-Newton step for planar poses: a chain, with a loop closure for every tenth.

    The closures weigh `stiffness` times as much as the steps of the chain.
    """
    rng = np.random.default_rng(0)
    closing = rng.choice(poses - 200, poses // 10, replace=False)
    first = np.r_[np.arange(poses - 1), closing]
    second = np.r_[np.arange(1, poses), closing + rng.integers(20, 200, len(closing))]
    weights = np.where(np.arange(len(first)) < poses - 1, 1, stiffness)
    # Each measurement has a 3x3 block for both of its poses. Three more rows hold the first pose.
    edge, end, i, j = np.indices((len(first), 2, 3, 3)).reshape(4, -1)
    row = np.r_[3 * edge + i, 3 * len(first) + np.arange(3)]
    col = np.r_[3 * np.where(end, second[edge], first[edge]) + j, np.arange(3)]
    pattern = sla.Pattern(row, col, (3 * len(first) + 3, 3 * poses))

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        heading = np.exp(1j * rng.normal(0, 0.3, poses).cumsum())
        position, turn = heading.cumsum(), heading[first].conj()
        seen = turn * (position[second] - position[first])
        blocks = np.zeros((len(first), 2, 3, 3))
        blocks[:, 1, :2, :2] = np.transpose([[turn.real, turn.imag], [-turn.imag, turn.real]])
        blocks[:, 1, 2, 2] = 1
        blocks[:, 0] = -blocks[:, 1]
        blocks[:, 0, :2, 2] = np.c_[seen.imag, -seen.real]
        values = np.r_[blocks.ravel() * weights[edge], np.ones(3)]
        return values, rng.standard_normal(pattern.shape[0])

    def matrix(values: np.ndarray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array((values, (row, col)), pattern.shape)

    def normal_equations(A: scipy.sparse.csr_array, b: np.ndarray) -> np.ndarray:
        return superlu(A.T @ A, True).solve(A.T @ b)

    def check(values: np.ndarray, b: np.ndarray, answer: np.ndarray) -> None:
        A, m = matrix(values), len(b)
        K = scipy.sparse.block_array([[scipy.sparse.eye_array(m) / 1000, A], [A.T, None]])
        lu, rhs = scipy.sparse.linalg.splu(K.tocsc()), np.r_[b, np.zeros(A.shape[1])]
        z = lu.solve(rhs)
        for _ in range(3):
            z += lu.solve((rhs - K.astype(np.longdouble) @ z).astype(float))
        require_close(answer, z[m:], _TARGET_ERROR)

    solve = jax.jit(lambda values, b: sla.solve(sla.SparseMatrix(pattern, values), b))
    peer = Contender("scipy", "normal equations", normal_equations, lambda v, b: (matrix(v), b))
    return Race([ours("auto", solve, on_device), *[peer] * with_peers], draw, check)


def bratu(side: int, batch: int, is_gradient: bool, with_peers: bool) -> Race:
    """`-laplace(u) = load exp(u)` on the unit square. A gradient is that of `sum(u)`."""
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    laplacian, area = scipy.sparse.kronsum(line, line).tocsc(), (side + 1) ** -2

    def f(u: jax.Array, load: jax.Array) -> jax.Array:
        p = jnp.pad(u, 1)
        return (
            4 * u
            - p[:-2, 1:-1]
            - p[2:, 1:-1]
            - p[1:-1, :-2]
            - p[1:-1, 2:]
            - area * load * jnp.exp(u)
        )

    def compiled(root: Callable[[jax.Array, jax.Array], jax.Array]) -> Callable[..., Any]:
        return jax.jit(jax.vmap(jax.grad(lambda *x: root(*x).sum()) if is_gradient else root))

    def contenders() -> Iterator[Contender]:
        run = compiled(lambda load, u: sla.nonlinear_solve(f, u, load))
        yield ours("nonlinear_solve", run, on_device)
        if with_peers and importlib.util.find_spec("optimistix"):
            import optimistix as optx

            from jax_sla.interop.lineax import SparseSolver

            linear = SparseSolver(laplacian)
            # The loosest tolerances that pass the check.
            newton, adjoint = (
                optx.Newton(1e-4, 1e-4, linear_solver=linear),
                optx.ImplicitAdjoint(linear),
            )
            run = compiled(
                lambda load, u: optx.root_find(f, newton, u, load, adjoint=adjoint).value
            )
            yield Contender("optimistix", "SparseSolver", run, on_device)

    def check(loads: np.ndarray, _: np.ndarray, answer: np.ndarray) -> None:
        member, u = int(loads.argmax()), np.zeros(side**2)
        for _step in range(9):
            source = area * loads[member] * np.exp(u)
            lu = scipy.sparse.linalg.splu(laplacian - scipy.sparse.diags_array(source).tocsc())
            u -= lu.solve(laplacian @ u - source)
        expected = lu.solve(source).sum() / loads[member] if is_gradient else u
        require_close(answer[member].ravel(), expected, _TARGET_ERROR)

    return Race(
        contenders(), lambda rng: (rng.uniform(0.5, 6, batch), np.zeros((batch, side, side))), check
    )


_PRODUCTS = {
    "512x512": lambda: grid(512, 512),
    "48x48x48": lambda: grid(48, 48, 48),
    "mesh": lambda: mesh(200_000),
}
# Each takes `with_peers`.
MODELLING: dict[str, Callable[[bool], Race]] = {
    **{f"product-{k}": functools.partial(product, v, 1, False) for k, v in _PRODUCTS.items()},
    "product-batch": functools.partial(product, lambda: grid(32, 32), 256, False),
    **{f"analysis-{k}": functools.partial(product, v, 1, True) for k, v in _PRODUCTS.items()},
    "pose-graph": functools.partial(pose_graph, 2000, 1),
    "pose-graph-stiff": functools.partial(pose_graph, 2000, 1e3),
    "bratu": functools.partial(bratu, 32, 256, False),
    "bratu-gradient": functools.partial(bratu, 32, 256, True),
}
