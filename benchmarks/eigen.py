"""The six lowest eigenpairs, and their gradients."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import jax_sla as sla
from benchmarks.contender import Contender, Group, Race, on_all_cores, on_device, ours
from benchmarks.direct_peers import superlu
from benchmarks.problems import Problem, elastic_cube, grid, mesh

_PAIRS = 6
# The peers are asked for no more than our default gives, and the check allows for both.
_TOLERANCE, _MOST_RESIDUAL = 1e-8, 1e-6


def _mass(problem: Problem) -> scipy.sparse.csr_array:
    """Like a consistent mass matrix: positive, on the pattern of the stiffness."""
    neighbours = np.bincount(problem.row)[problem.row]
    return problem.matrix(np.where(problem.row == problem.col, neighbours, 1.0))


def _check(problem: Problem, mass: Any, values: np.ndarray, _: Any, pairs: Any) -> None:
    """Residuals for all members. For the first, inertia shows that the values are the lowest."""
    mass = scipy.sparse.eye_array(problem.n) if mass is None else mass
    for own, w, v in zip(values, *pairs, strict=True):
        scaled = mass @ v * w
        misses = np.linalg.norm(problem.matrix(own) @ v - scaled, axis=0)
        assert misses.max() <= _MOST_RESIDUAL * np.linalg.norm(scaled, axis=0).max()
        np.testing.assert_allclose(v.T @ (mass @ v), np.eye(_PAIRS), atol=_MOST_RESIDUAL)
    if problem.n <= 10_000:
        shifted = problem.matrix(values[0]) - (1 - _MOST_RESIDUAL) * pairs[0][0].max() * mass
        assert (superlu(shifted, True).U.diagonal() < 0).sum() < _PAIRS


def _ours(problem: Problem, mass: Any, method: Any = "auto") -> Callable[[jax.Array], Any]:
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    M = None if mass is None else sla.as_sparse(mass)
    return lambda values: sla.eigsh(
        sla.SparseMatrix(pattern, values), _PAIRS, M, which="SA", method=method
    )


def _peers(problem: Problem, mass: Any, has_factor: bool) -> Iterator[Contender]:
    def inverse(A: Any) -> Any:
        if not has_factor:
            return (
                importlib.import_module("pyamg").smoothed_aggregation_solver(A).aspreconditioner()
            )
        solve = superlu(A, True).solve
        return scipy.sparse.linalg.LinearOperator(A.shape, solve, matmat=solve, dtype=A.dtype)

    def arpack(A: Any) -> Any:
        return scipy.sparse.linalg.eigsh(A, _PAIRS, mass, 0, OPinv=inverse(A), tol=_TOLERANCE)

    def primme(A: Any) -> Any:
        # Its tolerance is relative to the norm that it is given, here about the largest value.
        size = 1e-4 * abs(A).max()
        options = {"which": "SA", "OPinv": inverse(A), "tol": _TOLERANCE, "aNorm": size}
        return importlib.import_module("primme").eigsh(A, _PAIRS, mass, **options)

    def contender(library: str, name: str, find: Any, group: Group) -> Contender:
        def gather(pairs: list[Any]) -> Any:
            return tuple(map(np.stack, zip(*pairs, strict=True)))

        def place(values: np.ndarray, _: Any) -> tuple[Any]:
            return ([problem.matrix(own) for own in values],)

        return Contender(library, name, lambda all_: list(map(find, all_)), place, gather, group)

    if has_factor:
        yield contender("SciPy", "ARPACK", arpack, Group.PEER)
    if all(map(importlib.util.find_spec, ["primme"] + ["pyamg"] * (not has_factor))):
        yield contender("PRIMME", "GD+k", primme, Group.PRIMME)


def lowest(
    build: Callable[[], Problem],
    with_peers: bool,
    batch: int = 1,
    has_mass: bool = False,
    has_factor: bool = True,
) -> Race:
    problem = build()
    mass = _mass(problem) if has_mass else None
    find = _ours(problem, mass, "auto" if has_factor else sla.LOBPCG("amg"))
    run = jax.jit(lambda values, _: find(values))
    name = "shift-invert" if has_factor else "LOBPCG"
    contenders = [ours(name, run, on_device, functools.partial(jax.tree.map, np.asarray))]
    contenders += _peers(problem, mass, has_factor) if with_peers else []
    if batch > 1 and with_peers and importlib.util.find_spec("threadpoolctl"):
        contenders.append(on_all_cores(contenders[1]))
    check = functools.partial(_check, problem, mass)
    return Race(contenders, lambda rng: problem.draw(rng, batch), check)


def gradient(build: Callable[[], Problem], with_peers: bool, of_vectors: bool) -> Race:
    """The peer is our own forward call."""
    problem = build()
    find = _ours(problem, None)

    def loss(values: jax.Array, weights: jax.Array) -> jax.Array:
        w, v = find(values)
        return (weights[..., None] * v**2).sum() if of_vectors else w.sum()

    def check(values: np.ndarray, weights: np.ndarray, found: Any) -> None:
        """By a central difference."""
        if isinstance(found, tuple):
            step = 1e-7 * values * (weights[:, problem.row] + weights[:, problem.col])
            change = (forward(values + step, weights) - forward(values - step, weights)) / 2
            terms = found[1] * step
            assert abs(terms.sum() - change) <= 1e-2 * jnp.linalg.norm(terms)

    forward, both = jax.jit(loss), jax.jit(jax.value_and_grad(loss))
    contenders = [ours("gradient", both, on_device, lambda each: each)]
    contenders += [Contender("jax_sla", "forward", forward, on_device)] * with_peers
    return Race(contenders, lambda rng: problem.draw(rng, 1), check)


EIGEN: dict[str, Callable[[bool], Race]] = {
    "100x100": functools.partial(lowest, lambda: grid(100, 100)),
    "300x300": functools.partial(lowest, lambda: grid(300, 300)),
    "mass": functools.partial(lowest, lambda: grid(200, 200), has_mass=True),
    "mesh": functools.partial(lowest, lambda: mesh(30_000)),
    "30x30x30": functools.partial(lowest, lambda: grid(30, 30, 30)),
    "elastic": functools.partial(lowest, lambda: elastic_cube(15)),
    "batch": functools.partial(lowest, lambda: grid(32, 32), batch=256),
    "value-gradient": functools.partial(gradient, lambda: grid(200, 150), of_vectors=False),
    "vector-gradient": functools.partial(gradient, lambda: grid(200, 150), of_vectors=True),
    "million": functools.partial(lowest, lambda: grid(100, 100, 100), has_factor=False),
}
