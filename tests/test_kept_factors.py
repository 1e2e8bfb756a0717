"""Solves with factors that are large enough to be cut into tasks, and with the scales they keep."""

import hashlib

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import jax_sla as sla
from tests.pairs import each_pair
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    cube,
    dense_solve,
    grid,
    implemented,
    normal,
    run_python,
)

pytestmark = pytest.mark.cpu_kernels


def mesh_matrix(rng, laplacian, method, dtype):
    """Well conditioned, with the symmetry that the method needs and no more."""
    lower = scipy.sparse.tril(laplacian, -1, "csr")
    lower.data = normal(rng, lower.nnz, dtype)
    upper = {"lu": 0.5 * lower.T, "ldl_symmetric": lower.T}.get(method, lower.conj().T)
    rest = lower + upper
    signs = 1 if method == "cholesky" else rng.choice([-1, 1], lower.shape[0])
    return (rest + scipy.sparse.diags_array(signs * (1 + abs(rest).sum(1)))).astype(dtype).tocsc()


@each_pair(method=METHODS, dtype=DTYPES, implementation=["sparse", "blocked"], columns=[1, 3, 11])
def test_every_view_of_a_factor_with_tasks(method, dtype, implementation, columns):
    rng = np.random.default_rng(0)
    A = mesh_matrix(rng, cube(15), method, dtype)
    b, F = (
        normal(rng, (A.shape[0], columns), dtype),
        sla.factor(A, implemented(method, implementation)),
    )
    reference = scipy.sparse.linalg.splu(A.astype("complex128"), "MMD_AT_PLUS_A")
    for factor, view in [(F, "N"), (F.T, "T")]:
        x, info = factor.solve(b, return_info=True)
        assert_close(x, reference.solve(b.astype("complex128"), view))
        assert not info.pivoted.any()
        assert info.iterations.max() <= 1  # so refinement has not hidden a fault in the sweeps


@pytest.mark.parametrize("method", ["cholesky", "lu"])
def test_the_steps_of_a_heat_equation_need_no_refinement(method):
    F = sla.factor(scipy.sparse.eye_array(20**3) + cube(20), method)

    def step(x, _):
        x, info = F.solve(x, return_info=True)
        return x, info

    info = jax.lax.scan(step, np.ones(20**3), length=20)[1]
    assert info.ok.all()
    assert info.error.max() < 1e-12
    assert not info.iterations.any()


@each_pair(dtype=["float32", "float64"], exponent=[0, 18, 30, 50], batch=[(), (17,)])
def test_scales_of_any_size_are_kept_or_found_again(dtype, exponent, batch):
    rng = np.random.default_rng(0)
    A, x = mesh_matrix(rng, grid(6), "lu", dtype).toarray(), normal(rng, 36)
    rows, columns = 2.0 ** rng.integers(-exponent, exponent + 1, (2, 36))
    dense = np.broadcast_to((rows[:, None] * A * columns).astype(dtype), (*batch, 36, 36))
    F, b = sla.factor(dense), (rows * (A @ x)).astype(dtype)
    assert_close(F.solve(b) * columns.astype(dtype), np.broadcast_to(x, (*batch, 36)))
    if batch:
        assert_close(jax.tree.map(lambda leaf: leaf[3], F).solve(b) * columns.astype(dtype), x)


@pytest.mark.parametrize("batch", [(), (16,)])
def test_a_factor_is_checked_against_the_values_that_it_now_holds(batch):
    dense, b = np.broadcast_to(grid(9).toarray(), (*batch, 81, 81)), np.ones(81)
    (values, numbers, tag), structure = jax.tree.flatten(sla.factor(dense, "cholesky"))
    expected = dense_solve(dense, b)
    assert_close(structure.unflatten([1.01 * values, numbers, tag]).solve(b), expected / 1.01, 1e9)
    for damaged in (0 * numbers, 1e-30 * numbers, numbers + 1):
        changed = numbers.at[..., -81:].set(damaged[..., -81:])
        assert_close(structure.unflatten([values, changed, tag]).solve(b), expected)
    spoilt = structure.unflatten([values.at[..., 5].set(np.nan), numbers, tag])
    assert (spoilt.solve(b, return_info=True)[1].status == sla.Status.NON_FINITE).all()


@each_pair(dtype=["float32", "complex128"], transpose=[False, True], shift=[0, 0.195])
def test_a_member_of_a_kept_batch_does_not_depend_on_its_neighbours(dtype, transpose, shift):
    """The shift brings the matrices near to singular, so that single precision is refined."""
    rng = np.random.default_rng(0)
    A = sla.as_sparse((grid(9) - shift * scipy.sparse.eye_array(81)).astype(dtype))
    values = np.asarray(A.values) * (1 + 1e-5 * normal(rng, (16, A.values.size), dtype))
    b, results = normal(rng, (16, 81), dtype), []
    for neighbour in (values[0], np.nan * values[0], 0 * values[0]):
        F = sla.factor(sla.SparseMatrix(A.pattern, np.r_[[neighbour], values[1:]]), "lu")
        results.append((F.T if transpose else F).solve(b, return_info=True))
    (x, info), dense = results[0], np.asarray(sla.SparseMatrix(A.pattern, values).todense())
    expected = dense_solve(dense.swapaxes(1, 2) if transpose else dense, b)
    assert abs(x - expected).max() <= info.error.max() * abs(expected).max() * 10
    assert info.iterations.any() == (dtype == "float32" and shift > 0)
    for other, other_info in results[1:]:
        assert not other_info.ok[0]
        np.testing.assert_array_equal(other[1:], x[1:])
        np.testing.assert_array_equal(other_info.residual[1:], info.residual[1:])


def digest_of_solves():
    digest = hashlib.sha256()
    for A in (grid(90), cube(22), grid(70) - (4 - 1e-9) * scipy.sparse.eye_array(4900)):
        x = sla.factor(A).solve(np.cos(np.arange(A.shape[0])))
        digest.update(np.asarray(x).tobytes())
    return digest.hexdigest()


@pytest.mark.slow
def test_one_thread_gives_the_same_bits_as_all():
    script = (
        "import os; hasattr(os, 'sched_setaffinity') and "
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from tests.test_kept_factors import *; print(digest_of_solves())"
    )
    assert run_python("-c", script, JAX_ENABLE_X64="1").stdout.strip() == digest_of_solves()


@each_pair(dtype=["float32", "float64"], n=[3, 8, 61], transpose=[False, True])
def test_residuals_take_rows_of_any_lengths_together(dtype, n, transpose):
    """A band, rows at random and full ones. A wrong residual would be refined or reported."""
    rng = np.random.default_rng(0)
    is_entry = np.tri(n, k=1, dtype=bool) & ~np.tri(n, k=-3, dtype=bool)
    is_entry[n // 2 :, n // 2 :] |= rng.uniform(size=(n - n // 2, n - n // 2)) < 0.2
    is_entry[n - 3] = True
    dense = normal(rng, (n, n)) * is_entry
    dense = ((dense + np.diag(1 + abs(dense).sum(1))) * 2.0 ** rng.integers(0, 3, n)).astype(dtype)
    F, b = sla.factor(dense, implemented("lu", "sparse")), normal(rng, n, dtype)
    x, info = (F.T if transpose else F).solve(b, return_info=True)
    assert_close(x, np.linalg.solve(np.float64(dense.T if transpose else dense), b))
    assert not info.pivoted
    assert info.residual < 16 * np.finfo(dtype).eps
