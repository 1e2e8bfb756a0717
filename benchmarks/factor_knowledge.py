"""What a factor knows, each timed with its factorisation. `solve` gives the scale."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse.linalg

import jax_sla as sla
from benchmarks.contender import Contender, Group, Race, on_device
from benchmarks.problems import Problem, grid
from benchmarks.workloads import require_within_tolerance


def _variance(A: sla.SparseMatrix, _: jax.Array) -> jax.Array:
    return sla.factor(A, "cholesky").inverse_diagonal()[-1]


def _energy_of_sample(A: sla.SparseMatrix, _: jax.Array) -> jax.Array:
    """`x . A x / (z . z)`, which is 1. Only `x` has a derivative."""
    key, fixed = jax.random.key(0), jax.lax.stop_gradient(A)
    x = sla.factor(A, "cholesky").sample(key)
    return x @ (fixed @ x) / (jax.random.normal(key, x.shape) ** 2).sum()


def _by_gradient(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Both functions scale as 1 / A, so Euler's theorem gives them back from their gradients."""
    return lambda A, b: -jax.grad(function)(A, b).values @ A.values


def _last_of_solution(A: Any, b: np.ndarray) -> float:
    return scipy.sparse.linalg.splu(A.tocsc(), "MMD_AT_PLUS_A").solve(b)[-1]


def _last_of_inverse(A: Any, b: np.ndarray) -> float:
    return _last_of_solution(A, np.eye(1, len(b), len(b) - 1)[0])


# Each gives one number, and has a reference for it.
_TASKS: dict[str, tuple[Callable[..., Any], Callable[..., float]]] = {
    "solve": (lambda A, b: sla.factor(A, "cholesky").solve(b)[-1], _last_of_solution),
    "inverse": (_variance, _last_of_inverse),
    "inverse-gradient": (_by_gradient(_variance), _last_of_inverse),
    "inertia": (lambda A, _: sla.factor(-A, "ldl").inertia()[0], lambda _, b: len(b)),
    "sample": (_energy_of_sample, lambda *_: 1),
    "sample-gradient": (_by_gradient(_energy_of_sample), lambda *_: 1),
}


def _race(task: str, make: Callable[[], Problem], batch: int, with_peers: bool) -> Race:
    problem, (function, reference) = make(), _TASKS[task]
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))
    run = jax.jit(jax.vmap(lambda values, b: function(sla.SparseMatrix(pattern, values), b)))

    def check(values: np.ndarray, b: np.ndarray, answer: np.ndarray) -> None:
        expected = reference(problem.matrix(values[-1]), b[-1])
        require_within_tolerance(abs(answer[-1] / expected - 1) / 1e-7)

    ours = Contender("jax_sla", task, run, on_device, group=Group.OURS)
    return Race([ours], lambda rng: problem.draw(rng, batch), check)


_SIZES = {
    "medium": (lambda: grid(32, 32), 256),
    "256x256": (lambda: grid(256, 256), 1),
    "24x24x24": (lambda: grid(24, 24, 24), 1),
}
# Each takes `with_peers`, though there are none.
FACTOR: dict[str, Callable[[bool], Race]] = {
    f"{task}-{name}": functools.partial(_race, task, *size)
    for name, size in _SIZES.items()
    for task in _TASKS
}
