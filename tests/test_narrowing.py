"""Double-precision input without `jax_enable_x64`: nothing is lost silently."""

import jax
import numpy as np
import pytest
import scipy.sparse

import jax_sla as sla
from tests.support import assert_close

PAIR, ROW, COL = np.array([[2.0, 1], [1, 2]]), [0, 0, 1, 1], [0, 1, 0, 1]
SOLVES = {
    "numpy": sla.solve,
    "scipy": lambda A, b: sla.solve(scipy.sparse.csr_array(A), b),
    "factor": lambda A, b: sla.factor(1 * sla.as_sparse(A).T).solve(b),
    "spsolve": lambda A, b: sla.spsolve(A.ravel(), ROW, COL, (2, 2), b, "lu"),
    "batch": lambda A, b: sla.ParallelBatchSolver(ROW, COL, (2, 2), "lu")([A.ravel()], [b])[0],
    "list": lambda A, b: sla.spsolve_batch_different_layout(
        [(A.ravel(), ROW, COL, (2, 2))], [b], "lu"
    )[0],
    "dense": sla.dense.solve,
}
each_solve = pytest.mark.parametrize("solve", SOLVES.values(), ids=SOLVES)


@pytest.fixture(autouse=True)
def _without_x64():
    with jax.enable_x64(False):
        yield


@each_solve
def test_numbers_that_leave_the_range_are_refused(solve):
    for A, b, fate in [
        (1e-38 * PAIR, 3e-38, "zero"),
        (1e-50j * PAIR, 3.0, "zero"),
        (PAIR, 1e-39, "zero"),
        (1e39 * PAIR, 3.0, "infinite"),
        (PAIR, -1e300, "infinite"),
    ]:
        with pytest.raises(ValueError, match=f"{fate} when it is narrowed.*jax_enable_x64"):
            solve(A, np.full(2, b))


@each_solve
def test_tiny_numbers_beside_large_ones_are_harmless(solve):
    assert_close(solve(np.array([[2, 1e-60], [1e-39, 4]]), np.array([2, 1e-45])), np.r_[1, 0])
    assert_close(solve(1e-37 * PAIR, np.full(2, 3e-37)), np.ones(2))


def test_a_tiny_block_or_member_is_not_excused_by_a_large_one():
    for A in [np.diag([1, 1e-40]), np.stack([PAIR, 1e-38 * PAIR])]:
        with pytest.raises(ValueError, match="narrowed"):
            sla.as_sparse(A)
    with pytest.raises(ValueError, match="narrowed"):
        sla.as_sparse(scipy.sparse.csr_array(np.kron(np.diag([1, 1e-38]), PAIR)))
    assert sla.as_sparse(np.array([[1], [1e-60]])).values.tolist() == [1, 0]


@each_solve
def test_a_failure_names_the_narrowing_first(solve):
    A = np.array([[1, 1], [1, 1 + 1e-9]])
    with pytest.warns(sla.SolveWarning, match="SINGULAR: the matrix was narrowed.*jax_enable_x64"):
        solve(A, np.array([1.0, 2]))
    with pytest.warns(sla.SolveWarning, match="SINGULAR: the matrix is singular"):
        solve(A.astype("float32"), np.array([1.0, 2]))


def test_a_clamped_beam_that_needs_double_precision():
    n = 400
    bands = scipy.sparse.diags_array([1.0, -2, 1], offsets=[0, -1, -2], shape=(n, n))
    stiffness, load = (bands.T @ bands).tocsr(), np.ones(n)

    def solve(load):
        return sla.solve(stiffness, load, "cholesky", on_failure="raise")

    for run in solve, jax.jit(solve):
        with pytest.raises(RuntimeError, match=r"[A-Z]: the matrix was narrowed.*jax_enable_x64"):
            run(load).block_until_ready()
    with jax.enable_x64(True):
        np.testing.assert_allclose(solve(load)[0], n * (n + 1) / 2, rtol=1e-4)
