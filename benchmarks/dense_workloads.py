"""The workloads of the dense suite, and the check of an answer to one."""

import dataclasses
from typing import Any, Literal, get_args

import numpy as np

from benchmarks.workloads import require_within_tolerance

Factorisation = Literal["solve", "cholesky", "inv", "qr"]


@dataclasses.dataclass(frozen=True)
class DenseWorkload:
    """`batch` matrices of order `n`. A gradient is that of a solve's `|x|^2 / 2`, in the matrix."""

    task: Factorisation | Literal["gradient", "solve_triangular"]
    n: int
    batch: int
    dtype: str = "float64"  # the peers' too
    columns: int = 1

    @property
    def solves(self) -> bool:
        return self.task in ("solve", "gradient", "solve_triangular")

    def matrices(self, rng: np.random.Generator) -> np.ndarray:
        """Gaussian, so that nearly every step exchanges rows; for Cholesky, `G G^H + n I`.

        A triangle is the Cholesky factor of such a matrix.
        """
        a, identity = self._normal(rng, self.n), np.eye(self.n, dtype=self.dtype)
        if self.task in ("cholesky", "solve_triangular"):
            half = a @ a.mT.conj() / 2
            a = half + half.mT.conj() + self.n * identity
            return a if self.task == "cholesky" else np.linalg.cholesky(a)
        if np.finfo(self.dtype).bits == 32:  # or some would be singular to working precision
            order = rng.permuted(np.tile(np.arange(self.n), (self.batch, 1)), axis=1)
            a += 3 * self.n**0.5 * identity[order]
        return a

    def draw(self, matrices: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The matrices, each at a new scale, and `b`. Without a solve, `b` is the check's probe."""
        scales = rng.uniform(0.5, 2, (self.batch, 1, 1)).astype(matrices.real.dtype)
        return matrices * scales, self._normal(rng, self.columns)

    def check(self, a: np.ndarray, b: np.ndarray, answer: Any) -> None:
        """Raises unless every member's answer is right. Factors are tested on the probe."""
        eps, size = np.finfo(self.dtype).eps, _norm(a)
        if self.task == "gradient":
            x = np.linalg.solve(a, b)
            expected = -np.linalg.solve(a.mT, x) * x.mT
            errors = [_norm(answer - expected) / (_norm(expected) * eps**0.5)]
        elif self.solves:
            errors = [_norm(_times(a, answer) - b) / (size * _norm(answer) * 100 * eps)]
        elif self.task == "inv":
            residual = _times(a, _times(answer, b)) - b
            errors = [_norm(residual) / (size * _norm(answer) * _norm(b) * 100 * eps)]
        else:
            left, right = answer if self.task == "qr" else (answer, answer.mT.conj())
            residuals = [(_times(left, _times(right, b)) - _times(a, b)) / size[:, None, None]]
            if self.task == "qr":
                residuals.append(_times(left.mT.conj(), _times(left, b)) - b)
            errors = [_norm(residual) / (_norm(b) * 100 * eps) for residual in residuals]
            if np.tril(right.any(axis=0), -1).any():
                raise AssertionError("the answer misses being triangular")
        require_within_tolerance(np.max(errors))

    def _normal(self, rng: np.random.Generator, width: int) -> np.ndarray:
        parts = 2 if np.dtype(self.dtype).kind == "c" else 1
        numbers = rng.standard_normal((self.batch, self.n, parts * width))
        return numbers.astype(np.finfo(self.dtype).dtype, copy=False).view(self.dtype)


def _times(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Without BLAS for one column, where it would only wake its threads."""
    return np.einsum("bij,bjk->bik", a, x) if x.shape[-1] == 1 else a @ x


def _norm(a: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("bij,bij->b", a, a.conj()).real)


_BATCHES = {4: 65536, 8: 16384, 16: 8192, 32: 2048, 64: 512, 128: 128, 256: 32, 512: 8, 1024: 2}

DENSE = {
    **{
        f"{task}-{n}": DenseWorkload(task, n, batch)
        for task in get_args(Factorisation)
        for n, batch in _BATCHES.items()
    },
    "solve-3": DenseWorkload("solve", 3, 50021),
    "solve-7": DenseWorkload("solve", 7, 10007),
    "solve-24": DenseWorkload("solve", 24, 1001),
    "solve-50": DenseWorkload("solve", 50, 301),
    "solve-100": DenseWorkload("solve", 100, 75),
    "cholesky-7": DenseWorkload("cholesky", 7, 10007),
    "inv-24": DenseWorkload("inv", 24, 1001),
    "qr-50": DenseWorkload("qr", 50, 301),
    **{f"solve-{n}-alone": DenseWorkload("solve", n, 1) for n in (8, 128, 1024)},
    "solve-32-float32": DenseWorkload("solve", 32, 2048, "float32"),
    "solve-32-complex": DenseWorkload("solve", 32, 512, "complex128"),
    "solve-32-columns": DenseWorkload("solve", 32, 256, columns=64),
    "gradient-32": DenseWorkload("gradient", 32, 512),
    **{
        f"triangular-{n}{suffix}": DenseWorkload("solve_triangular", n, batch, dtype, columns)
        for n, suffix, batch, dtype, columns in [
            (8, "", 16384, "float64", 1),
            (32, "", 2048, "float64", 1),
            (256, "", 32, "float64", 1),
            (32, "-columns", 256, "float64", 64),
            (256, "-columns", 8, "float64", 256),
            (1024, "-columns", 1, "float64", 128),
            (256, "-columns-float32", 8, "float32", 256),
        ]
    },
}
