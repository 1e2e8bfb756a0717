"""Matrices from applications. They are not part of the project, so these tests may be skipped."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.accuracy import assert_accurate_both_ways
from tests.public_matrices import FOLDER, needs_matrices, read
from tests.support import backward_error

pytestmark = needs_matrices

DEFINITE, GENERAL = ["auto", "cholesky", "ldl"], ["auto"]
METHODS = {
    "494_bus": DEFINITE,
    "bcsstk13": DEFINITE,
    "mhd1280b": DEFINITE,
    "tumorAntiAngiogenesis_2": ["auto", "ldl"],
    **dict.fromkeys(["west0067", "west0479", "rajat19", "plskz362", "young1c"], GENERAL),
}


def read_batch(name):
    dense = np.stack([read(path).toarray() for path in sorted((FOLDER / name).glob("A_*"))])
    return dense, np.stack([read(path).ravel() for path in sorted((FOLDER / name).glob("b_*"))])


def solve_both_ways(A, b, c, method="auto"):
    """`A^-1 b`, and `A^-T c` both by its own factor and by that of A."""
    return jax.jit(
        lambda A, b, c: [
            sla.solve(A, b, method, return_info=True),
            sla.solve(A.T, c, method, return_info=True),
            sla.factor(A, method).T.solve(c, return_info=True),
        ]
    )(A, b, c)


def assert_solved_both_ways(A, dense, b, c, method="auto"):
    systems = [(dense, b)] + 2 * [(dense.swapaxes(-1, -2), c)]
    for (x, info), (matrix, rhs) in zip(solve_both_ways(A, b, c, method), systems, strict=True):
        assert (info.status == sla.Status.SUCCESS).all()
        assert backward_error(matrix, x, rhs) < 1e-14


@pytest.mark.parametrize(("name", "method"), [(n, m) for n in METHODS for m in METHODS[n]])
def test_single_matrices(name, method):
    matrix = read(f"{name}.mtx")
    dense, random = matrix.toarray(), np.random.default_rng(0).standard_normal(matrix.shape[0])
    assert_solved_both_ways(sla.as_sparse(matrix), dense, dense.sum(1), dense.sum(0), method)
    assert_solved_both_ways(sla.as_sparse(matrix), dense, random, random, method)


@pytest.mark.parametrize(
    "name", ["west0067", "west0479", "494_bus", "tumorAntiAngiogenesis_2", "mhd1280b"]
)
def test_badly_scaled_matrices_in_single_precision(name):
    matrix = read(f"{name}.mtx").tocsr()
    matrix = matrix.astype("complex64" if matrix.dtype.kind == "c" else "float32")
    A, random = sla.as_sparse(matrix), np.random.default_rng(0).standard_normal(matrix.shape[0])
    b = np.stack([matrix.sum(1), matrix.sum(0), random]).astype(matrix.dtype)
    assert_accurate_both_ways(sla.SparseMatrix(A.pattern, np.tile(A.values, (3, 1))), b, "lu")


def test_a_singular_matrix():
    matrix = read("gent113.mtx")
    for _, info in solve_both_ways(sla.as_sparse(matrix), matrix.sum(1), matrix.sum(0)):
        assert info.status == sla.Status.SINGULAR


@pytest.mark.parametrize("name", ["drm19", "gri30"])
def test_combustion_batches(name):
    dense, b = read_batch(name)
    assert_solved_both_ways(sla.as_sparse(dense), dense, b, b)
