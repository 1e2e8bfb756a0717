"""Matrices that defeat static pivots, and ones that should not."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import skfem
from skfem.models.general import divergence
from skfem.models.poisson import vector_laplace

import jax_sla as sla
from tests.accuracy import assert_accurate
from tests.pairs import each_pair, each_value
from tests.support import (
    DTYPES,
    assert_close,
    backward_error,
    cube,
    dense_solve,
    grid,
    needs_pivoting,
    normal,
    solvers,
)


@each_value(method=["lu", "ldl"], dtype=DTYPES)
def test_a_pattern_that_fills_in_gets_partial_pivoting_in_its_lanes(method, dtype):
    rng = np.random.default_rng(2)
    mask = np.triu(rng.random((32, 32)) < 0.8)
    dense = needs_pivoting(dtype, spare=0) * (mask | mask.T | np.eye(32, dtype=bool))
    dense, b = np.stack([dense] * 9), normal(rng, (9, 32), dtype)
    at_once = sla.solve(dense, b, method, return_info=True)
    for x, info in [at_once, sla.factor(dense, method).solve(b, return_info=True)]:
        assert not info.pivoted.any()
        assert backward_error(dense, x, b) < 4 * np.finfo(dtype).eps


@each_value(method=[sla.LDL, sla.LU], dtype=DTYPES)
def test_only_members_that_need_it_are_pivoted(method, dtype):
    dense = np.stack([np.eye(40, dtype=dtype), needs_pivoting(dtype)] * 9)
    b = normal(np.random.default_rng(1), (18, 40), dtype)
    x, info = sla.solve(dense, b, method(implementation="sparse"), return_info=True)
    assert info.pivoted.tolist() == [False, True] * 9
    assert info.ok.all()
    assert backward_error(dense, x, b) < 4 * np.finfo(dtype).eps


def test_pivoted_members_have_factors_columns_and_gradients():
    dense = needs_pivoting("complex128") * np.exp(1j * np.arange(40))
    A, b = sla.as_sparse(dense), normal(np.random.default_rng(1), (40, 30), "complex128")
    F = sla.factor(A)
    for factor, matrix in [(F, dense), (F.T, dense.T), (F.H, dense.conj().T)]:
        x, info = factor.solve(b, return_info=True)
        assert info.pivoted.all()
        assert_close(x, np.linalg.solve(matrix, b))
    found, expected = (
        jax.grad(lambda v, solve=solve: abs(solve(v, b[:, 0])).sum())(A.values)
        for solve in solvers(A.pattern)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("flip", [1, -1])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("spare", [0, 40])
def test_growth_that_defeats_partial_pivoting(flip, transpose, spare):
    dense = np.eye(300) - np.tri(300, k=-1) + 1e-200
    dense[:, -1] = 1
    dense = (dense.T if transpose else dense)[::flip, ::flip]
    dense = scipy.linalg.block_diag(dense, np.eye(spare))
    x = normal(np.random.default_rng(0), 300 + spare)
    assert_close(sla.solve(dense, dense @ x), x, epsilons=3000)


def test_a_shuffled_matrix_stays_on_the_fast_path():
    dense = np.eye(30)[np.random.default_rng(0).permutation(30)] @ (
        np.eye(30) + np.eye(30, k=3) / 2
    )
    x, info = sla.solve(dense, np.ones(30), return_info=True)
    assert not info.pivoted
    assert_close(x, dense_solve(dense, np.ones(30)))


@pytest.mark.parametrize("method", ["lu", "ldl"])
@pytest.mark.parametrize("stored_zeros", [False, True])
def test_stokes_flow_stays_on_the_fast_path(method, stored_zeros):
    element = skfem.ElementVector(skfem.ElementTriP2())
    velocity = skfem.Basis(skfem.MeshTri().refined(3), element, intorder=3)
    free = velocity.complement_dofs(velocity.get_dofs())
    viscous = vector_laplace.assemble(velocity)[free][:, free]
    mass = divergence.assemble(velocity, velocity.with_element(skfem.ElementTriP1()))[1:, free]
    corner = 0 * scipy.sparse.eye_array(mass.shape[0], format="csr") if stored_zeros else None
    matrix = scipy.sparse.block_array([[viscous, mass.T], [mass, corner]])
    b = normal(np.random.default_rng(0), matrix.shape[0])
    x, info = sla.solve(matrix, b, method, return_info=True)
    assert not info.pivoted
    assert backward_error(matrix.toarray(), x, b) < 1e-15


def test_a_dense_row_and_column_stay_on_the_fast_path():
    n = 100**2
    border = np.full((n, 1), 0.1)
    matrix = scipy.sparse.block_array([[grid(100), border], [border.T, None]]).tocsr()
    b = matrix @ np.full(n + 1, 0.1)
    x, info = sla.solve(matrix, b, "ldl", return_info=True)
    assert not info.pivoted
    np.testing.assert_allclose(x, 0.1, rtol=1e-9)


def hollow(laplacian, dtype, rng):
    """Random on a mesh, with a diagonal so small that half of the pivots are delayed."""
    matrix = scipy.sparse.coo_array(laplacian)
    tiny = np.where(matrix.row == matrix.col, np.finfo(dtype).eps * 3, 1)
    values = (normal(rng, matrix.nnz, dtype) * tiny).astype(dtype)
    return scipy.sparse.csr_array((values, (matrix.row, matrix.col)))


@pytest.mark.cpu_kernels
@each_pair(dtype=DTYPES, implementation=["sparse", "blocked"], columns=[1, 9])
def test_delayed_pivots_on_a_mesh(dtype, implementation, columns):
    rng = np.random.default_rng(1)
    matrix, b = hollow(cube(8), dtype, rng), normal(rng, (512, columns), dtype)
    F = sla.factor(matrix, sla.LU(implementation=implementation))
    for factor, dense in [(F, matrix.toarray()), (F.T, matrix.toarray().T)]:
        x, info = factor.solve(b, return_info=True)
        # LAPACK's answer alone errs by more than ours, so it is refined in extra precision.
        exact = dense_solve(dense, b.T)
        miss = b - dense.astype(np.result_type(dtype, np.longdouble)) @ exact.T
        assert_accurate(x.T, info, exact + dense_solve(dense, miss.T.astype(exact.dtype)))
        assert backward_error(dense, x[:, 0], b[:, 0]) < 4 * np.finfo(dtype).eps
        np.testing.assert_array_equal(factor.solve(b), x)  # which finds its pivots in the memo


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_fronts_that_threads_share(dtype):
    rng = np.random.default_rng(1)
    matrix, x = hollow(cube(16), dtype, rng), normal(rng, 16**3, dtype)
    found, info = sla.solve(matrix, matrix @ x, "lu", return_info=True)
    assert info.pivoted
    np.testing.assert_allclose(found, x, rtol=0, atol=1e-9)


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_determinant_and_its_gradient_with_delayed_pivots(dtype):
    A = sla.as_sparse(hollow(cube(8), dtype, np.random.default_rng(1)))
    dense = np.asarray(A.todense())
    found, info = sla.factor(A).slogdet(return_info=True)
    assert info.pivoted
    assert_close(found, tuple(np.linalg.slogdet(dense)), epsilons=1e5)
    slope = jax.grad(lambda A: sla.factor(A).slogdet()[1])(A).values
    assert_close(slope, np.linalg.inv(dense).T[A.pattern.row, A.pattern.col], epsilons=1e6)


def test_a_memo_serves_only_its_own_values():
    dense, b = needs_pivoting(), np.ones(40)
    for k in range(5):
        dense[k, 20] += 1
        assert_close(sla.factor(dense).solve(b), dense_solve(dense, b), epsilons=1000)


@pytest.mark.cpu_kernels
@each_pair(method=["lu", "ldl"], dtype=["float32", "float64"], is_kept=[False, True])
def test_a_floating_mesh_is_singular_but_not_one_that_is_barely_held(method, dtype, is_kept):
    rng = np.random.default_rng(0)
    lower = scipy.sparse.tril(cube(8), -1, "csr")
    lower.data = -rng.integers(1, 64, lower.nnz) / 32
    floating = lower + lower.T - scipy.sparse.diags_array((lower + lower.T).sum(1))
    leak = 1024 * np.finfo(dtype).eps
    for held, status in [(0, sla.Status.SINGULAR), (leak, sla.Status.SUCCESS)]:
        A = (floating + held * scipy.sparse.eye_array(512)).astype(dtype)
        solve = sla.factor(A, method).solve if is_kept else partial(sla.solve, A, method=method)
        x, info = solve(np.full(512, leak, dtype), return_info=True)
        assert info.status == status
    assert_accurate(x, info, np.ones(512))


@pytest.mark.cpu_kernels
def test_growth_that_passes_from_chain_to_chain_is_not_singular():
    """Three chains double at each step. A copy and a difference between them hide the next."""
    dense, exponents = np.eye(256), np.zeros(256)
    for first in (0, 57, 114):
        for k in range(first + 1, first + 56):
            dense[k, k - 1], exponents[k] = -2, exponents[k - 1] + 2
        if first < 114:
            dense[[k + 1, k + 2, k + 2], [k, k, k + 1]] = -1, -1, 1
            exponents[k + 1 : k + 3] = exponents[k]
    x, info = sla.solve(dense, dense @ 2**exponents, return_info=True)
    assert info.ok
    np.testing.assert_allclose(x, 2**exponents, rtol=1e-7)


@pytest.mark.cpu_kernels
def test_a_large_matrix_that_is_only_badly_scaled_is_not_singular():
    """Its inverse grows by 2 in each row, but as `D^-1 A D` it is well conditioned."""
    n = 400
    dense = np.eye(n) - 2 * np.eye(n, k=-1) + np.eye(n, k=1) / 64
    x = 2.0 ** np.arange(n)
    found, info = sla.solve(dense, dense @ x, return_info=True)
    assert info.ok
    np.testing.assert_allclose(found, x, rtol=1e-7)
