"""Solves off the usual path: triangular, banded, pivoting, singular and indefinite systems."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from scipy.sparse import csr_array

import jax_sla as sla
from benchmarks import special_matrices as special
from benchmarks.contender import Contender, Race, ours
from benchmarks.direct_peers import pardiso, superlu
from benchmarks.problems import Problem, grid, hollow_grid
from benchmarks.workloads import Workload

Peers = Callable[[Problem], Iterator[Contender]]


def _problem(matrix: csr_array) -> Problem:
    """Each draw scales the matrix by a power of two, which leaves a singular one singular."""
    entries = csr_array(matrix).sorted_indices().tocoo()

    def draw(rng: np.random.Generator, batch: int) -> tuple[np.ndarray, np.ndarray]:
        scales = 2.0 ** rng.integers(-8, 8, (batch, 1))
        return scales * entries.data, rng.standard_normal((batch, entries.shape[0]))

    return Problem(
        entries.row.astype("i4"), entries.col.astype("i4"), entries.shape[0], False, draw
    )


def _on_host(problem: Problem, name: str, solve: Any, form: str) -> Contender:
    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        return problem.matrix(values[0]).asformat(form), b[0]

    return Contender("scipy", name, solve, place, lambda x: x[None])


def _pardiso(problem: Problem) -> Iterator[Contender]:
    if importlib.util.find_spec("pardiso_mkl_jax"):
        yield pardiso(problem, has_matching=True)


def _general(problem: Problem, keeps_diagonal: bool = False) -> Iterator[Contender]:
    """SuperLU's symmetric mode is far the faster where it is stable, and far the slower if not."""
    yield _on_host(problem, "SuperLU", lambda A, b: superlu(A, keeps_diagonal).solve(b), "csc")
    yield from _pardiso(problem)


def _triangular(problem: Problem) -> Iterator[Contender]:
    for form in ("csr", "csc"):
        yield _on_host(problem, "triangular", scipy.sparse.linalg.spsolve_triangular, form)


def _banded(problem: Problem) -> Iterator[Contender]:
    lower, upper = (problem.row - problem.col).max(), (problem.col - problem.row).max()

    def place(values: np.ndarray, b: np.ndarray) -> tuple[Any, ...]:
        band = np.zeros((len(b), lower + upper + 1, problem.n))
        band[:, upper + problem.row - problem.col, problem.col] = values
        if lower == upper == 1:
            above, diagonal, below = band.swapaxes(0, 1)
            diagonals = np.roll(below, 1, -1), diagonal, np.roll(above, -1, -1)
            return tuple(map(jnp.array, (*diagonals, b[..., None])))
        return (lower, upper), band[0], b[0]

    if lower == upper == 1:
        run = jax.jit(jax.lax.linalg.tridiagonal_solve)
        yield Contender("lax", "tridiagonal", run, place, lambda x: np.asarray(x)[..., 0])
    else:
        banded = functools.partial(scipy.linalg.solve_banded, check_finite=False)
        yield Contender("scipy", "solve_banded", banded, place, lambda x: x[None])


def solve(
    make: Callable[[], csr_array],
    peers: Peers,
    with_peers: bool,
    batch: int = 1,
    is_singular: bool = False,
) -> Race:
    """By LU. Ours must name a singular matrix, and the peers need only return."""
    problem = _problem(make())
    pattern = sla.Pattern(problem.row, problem.col, (problem.n, problem.n))

    def run(values: jax.Array, b: jax.Array) -> jax.Array:
        x, info = sla.solve(sla.SparseMatrix(pattern, values), b, "lu", return_info=True)
        return info.status if is_singular else x

    def check(values: np.ndarray, b: np.ndarray, answer: np.ndarray) -> None:
        if not is_singular:
            Workload(lambda: problem, batch).check(problem, values, b, answer)
        elif answer.dtype.kind == "i" and (answer != sla.Status.SINGULAR).any():
            raise AssertionError("the answer misses being singular")

    first = ours("lu", jax.jit(run), lambda *arrays: tuple(map(jnp.array, arrays)))
    contenders = [first, *(peers(problem) if with_peers else ())]
    return Race(contenders, lambda rng: problem.draw(rng, batch), check)


def kept_solve(make: Callable[[], csr_array], method: str, with_peers: bool) -> Race:
    """One solve on a factor that needs pivoting."""
    matrix = make()
    problem, F = _problem(matrix), sla.factor(matrix, method)
    values = csr_array(matrix).sorted_indices().data[None]

    def contenders() -> Iterator[Contender]:
        run = jax.jit(lambda F, b: F.solve(b)[None])
        yield ours(method, run, lambda _, b: (F, jnp.array(b[0])))
        if with_peers:
            run = superlu(matrix, False).solve
            yield Contender("scipy", "SuperLU", run, lambda _, b: (b[0],), lambda x: x[None])

    check = functools.partial(Workload(lambda: problem, 1).check, problem)
    return Race(contenders(), lambda rng: (values, rng.standard_normal((1, problem.n))), check)


def _case(
    make: Callable[..., csr_array], *arguments: Any, peers: Peers = _general, **options: Any
) -> Any:
    return functools.partial(solve, functools.partial(make, *arguments), peers, **options)


_dominant = functools.partial(_general, keeps_diagonal=True)
# Each takes `with_peers`.
STRUCTURE: dict[str, Callable[[bool], Race]] = {
    "triangular": _case(
        lambda: scipy.sparse.tril(special.one_of(grid(30, 30, 30))), peers=_triangular
    ),
    "tridiagonal": _case(special.lopsided_band, 10**6, 1, 1, peers=_banded),
    "tridiagonal-batch": _case(special.lopsided_band, 1000, 1, 1, peers=_banded, batch=1000),
    "band": _case(special.lopsided_band, 10**5, 2, 30, peers=_banded),
    "one-way": _case(special.one_way_coupled, 200, 200, peers=_dominant),
    "regular-3d": _case(lambda: special.one_of(grid(24, 24, 24)), peers=_pardiso),
    "pivoting-2d": _case(special.stencil, (150, 150), 1e-9),
    "pivoting-3d": _case(special.stencil, (24, 24, 24), 1e-9),
    "hollow-3d": _case(lambda: special.one_of(hollow_grid(24, 24, 24))),
    "flowsheet": _case(special.flowsheet, 13_436),
    "kept-near-singular": functools.partial(
        kept_solve, lambda: special.near_an_eigenvalue(150), "ldl"
    ),
    "singular-2d": _case(special.neumann, 300, 300, peers=_dominant, is_singular=True),
    "singular-3d": _case(special.neumann, 24, 24, 24, peers=_dominant, is_singular=True),
    "stokes-2d": _case(special.stokes, 2, 6, peers=_pardiso),
    "stokes-3d": _case(special.stokes, 3, 3, peers=_pardiso),
    "helmholtz-2d": _case(special.stencil, (300, 300), 1.95, peers=_pardiso),
    "helmholtz-3d": _case(special.stencil, (30, 30, 30), 1.9, peers=_pardiso),
    "kkt": _case(special.optimal_control, 150, peers=_pardiso),
}
