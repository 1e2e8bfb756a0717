"""The workloads of the sparse suites, and the check of an answer to one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy.sparse.linalg

from benchmarks.problems import Problem, combustion, elastic_cube, grid, hollow_grid, mesh

KRYLOV_RTOL = 1e-8


@dataclasses.dataclass(frozen=True)
class Workload:
    """`batch` systems. A gradient is that of `|x|^2 / 2`, in the values; columns share a matrix."""

    problem: Callable[[], Problem]
    batch: int
    task: Literal["solve", "gradient", "columns", "logdet", "logdet-gradient"] = "solve"
    dtype: str = "float64"  # ours; the peers have only float64
    method: str | None = None  # ours; by default Cholesky where it applies, else LU
    preconditioner: str = "auto"  # ours, for a Krylov method
    shows_values: bool = False  # whether our AMG is given a typical matrix
    is_large: bool = False  # one system, for the peers that are built for those

    @property
    def is_krylov(self) -> bool:
        return self.method in ("cg", "bicgstab", "gmres")

    def draw(self, problem: Problem, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New values `[members, nnz]`, and `b` as `[members, n]` or `[1, n, batch]`."""
        if self.task == "columns":
            return problem.draw(rng, 1)[0], rng.standard_normal((1, problem.n, self.batch))
        return problem.draw(rng, self.batch)

    def check(
        self, problem: Problem, values: np.ndarray, b: np.ndarray, answer: np.ndarray
    ) -> None:
        """Raises unless every member's answer is right."""
        eps = np.finfo(answer.dtype).eps
        if self.task.startswith("logdet"):
            error = _determinant_error(problem, values, answer) / eps**0.75
        elif self.task == "gradient":
            members = zip(values, b, answer, strict=True)
            tolerance = 100 * KRYLOV_RTOL if self.is_krylov else eps**0.5
            error = np.max([_gradient_error(problem, *member) for member in members]) / tolerance
        elif self.is_krylov:
            residual = b.T - _sum_rows(problem) @ (values.T * answer.T[problem.col])
            error = (
                np.max(np.linalg.norm(residual, axis=0) / np.linalg.norm(b, axis=1)) / KRYLOV_RTOL
            )
        else:
            error = _backward_error(problem, values, b, answer) / (1000 * eps)
        require_within_tolerance(error)


def require_within_tolerance(error: float) -> None:
    """`error` is in units of the tolerance."""
    if not error < 1:
        raise AssertionError(f"the answer misses its tolerance by a factor of {error:.3g}")


def require_close(found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    require_within_tolerance(abs(found - expected).max() / abs(expected).max() / tolerance)


def _sum_rows(problem: Problem) -> scipy.sparse.csr_array:
    nnz = len(problem.row)
    return scipy.sparse.csr_array((np.ones(nnz), (problem.row, np.arange(nnz))))


def _backward_error(problem: Problem, values: np.ndarray, b: np.ndarray, x: np.ndarray) -> float:
    sum_rows = _sum_rows(problem)
    norm = (sum_rows @ abs(values).T).max(axis=0)
    if b.ndim == 3:
        b, x = b[0], x[0]
        product = problem.matrix(values[0]) @ x
    else:
        b, x = b.T, x.T
        product = sum_rows @ (values.T * x[problem.col])
    return np.max(abs(b - product).max(0) / (norm * abs(x).max(0) + abs(b).max(0)))


def _determinant_error(problem: Problem, values: np.ndarray, found: np.ndarray) -> float:
    """For the last member, and in a gradient its last entry. All have `gradient . values = n`."""
    lu = scipy.sparse.linalg.splu(problem.matrix(values[-1]).tocsc(), "MMD_AT_PLUS_A")
    if found.ndim == 1:
        return abs(found[-1] / np.log(abs(lu.U.diagonal())).sum() - 1)
    column = lu.solve(np.eye(1, problem.n, problem.n - 1)[0])
    on_diagonal = found[-1, -1] / column[-1] - 1
    return max(abs(on_diagonal), abs((found * values).sum(1) / problem.n - 1).max())


def _gradient_error(
    problem: Problem, values: np.ndarray, b: np.ndarray, found: np.ndarray
) -> float:
    lu = scipy.sparse.linalg.splu(problem.matrix(values).tocsc(), "MMD_AT_PLUS_A")
    x = lu.solve(b)
    expected = -lu.solve(x, trans="T")[problem.row] * x[problem.col]
    # A symmetric solver may give a pair's whole gradient to one triangle.
    difference = problem.matrix(found - expected)
    return abs((difference + difference.T).data).max(initial=0) / abs(expected).max()


DIRECT = {
    "small": Workload(lambda: grid(16, 16), 1024),
    "medium": Workload(lambda: grid(32, 32), 256),
    "large": Workload(lambda: grid(128, 128), 32),
    "mesh": Workload(lambda: mesh(1000), 250),
    "flow": Workload(lambda: grid(32, 32, upwind=2), 256),
    "gradient": Workload(lambda: grid(32, 32), 256, task="gradient"),
    "batch-1": Workload(lambda: grid(32, 32), 1),
    "batch-5": Workload(lambda: grid(32, 32), 5),
    "batch-2560": Workload(lambda: grid(32, 32), 2560),
    "medium-lu": Workload(lambda: grid(32, 32), 256, method="lu"),
    "float32": Workload(lambda: grid(32, 32), 256, dtype="float32"),
    "cube": Workload(lambda: grid(11, 11, 11), 61),
    "columns": Workload(lambda: grid(32, 32), 256, task="columns"),
    "pivoting": Workload(lambda: hollow_grid(32, 32), 64),
    "drm19": Workload(lambda: combustion("drm19"), 4096),
    "gri30": Workload(lambda: combustion("gri30"), 4096),
}
_large = functools.partial(Workload, batch=1, is_large=True)
SINGLE = {
    "512x512": _large(lambda: grid(512, 512)),
    "32x32x32": _large(lambda: grid(32, 32, 32)),
    "48x48x48": _large(lambda: grid(48, 48, 48)),
    "mesh": _large(lambda: mesh(200_000)),
    "flow-512x512": _large(lambda: grid(512, 512, upwind=2)),
    "flow-32x32x32": _large(lambda: grid(32, 32, 32, upwind=2)),
    "flow-48x48x48": _large(lambda: grid(48, 48, 48, upwind=2)),
    "columns": _large(lambda: grid(32, 32, 32), batch=64, task="columns"),
}
KRYLOV = {
    "small": Workload(lambda: grid(16, 16), 1024, method="cg"),
    "medium": Workload(lambda: grid(32, 32), 256, method="cg"),
    "large": Workload(lambda: grid(128, 128), 32, method="cg"),
    "mesh": Workload(lambda: mesh(1000), 250, method="cg"),
    "flow": Workload(lambda: grid(32, 32, upwind=2), 256, method="bicgstab"),
    "flow-gmres": Workload(lambda: grid(32, 32, upwind=2), 256, method="gmres"),
    "batch-1": Workload(lambda: grid(32, 32), 1, method="cg"),
    "batch-5": Workload(lambda: grid(32, 32), 5, method="cg"),
    "gradient": Workload(lambda: grid(32, 32), 256, task="gradient", method="cg"),
    "medium-ic0": Workload(lambda: grid(32, 32), 256, method="cg", preconditioner="ic0"),
    "cube": Workload(lambda: grid(11, 11, 11), 61, method="cg"),
    "gri30": Workload(lambda: combustion("gri30"), 4096, method="bicgstab"),
}
_multigrid = functools.partial(_large, method="cg", preconditioner="amg")
MULTIGRID = {
    "100x100": _multigrid(lambda: grid(100, 100)),
    "320x320": _multigrid(lambda: grid(320, 320)),
    "1024x1024": _multigrid(lambda: grid(1024, 1024)),
    "22x22x22": _multigrid(lambda: grid(22, 22, 22)),
    "46x46x46": _multigrid(lambda: grid(46, 46, 46)),
    "100x100x100": _multigrid(lambda: grid(100, 100, 100)),
    "mesh": _multigrid(lambda: mesh(200_000), shows_values=True),
    "contrast-2d": _multigrid(lambda: grid(512, 512, contrast=1e4), shows_values=True),
    "contrast-2d-blind": _multigrid(lambda: grid(512, 512, contrast=1e4)),
    "contrast-3d": _multigrid(lambda: grid(64, 64, 64, contrast=1e4), shows_values=True),
    "elasticity": _multigrid(lambda: elastic_cube(30)),
}
_TASKS: list[tuple[str, Any]] = [("", "logdet"), ("-gradient", "logdet-gradient")]
_DETERMINANTS = {
    "medium": DIRECT["medium"],
    "flow": DIRECT["flow"],
    "batch-1": DIRECT["batch-1"],
    "256x256": _large(lambda: grid(256, 256)),
    "24x24x24": _large(lambda: grid(24, 24, 24)),
}
DETERMINANT = {
    name + suffix: dataclasses.replace(workload, task=task)
    for name, workload in _DETERMINANTS.items()
    for suffix, task in _TASKS
}
