"""Matrices that defeat static pivots, and ones that should not."""

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import skfem
from skfem.models.general import divergence
from skfem.models.poisson import vector_laplace

import jax_sla as sla
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    assert_close,
    backward_error,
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
