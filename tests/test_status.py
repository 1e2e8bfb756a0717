"""No wrong answer is silent, and one bad system spoils only itself."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import skfem
from skfem.models.elasticity import linear_elasticity

import jax_sla as sla
from jax_sla import Status
from tests.pairs import each_pair, each_value
from tests.support import (
    DTYPES,
    METHODS,
    adjoint,
    assert_close,
    backward_error,
    dense_solve,
    each_dtype,
    each_method,
    grid,
    normal,
    path_laplacian,
    system,
    tridiagonal,
)

PATH = path_laplacian(5)
GOOD_BAD_GOOD = sla.as_sparse(np.stack([tridiagonal(5), PATH, 2 * tridiagonal(5)]))
E0 = np.eye(5)[0]


def status(A, b, method="lu"):
    return np.asarray(sla.solve(A, b, method, return_info=True)[1].status)


@each_method
def test_a_singular_member_spoils_only_itself(method):
    x, info = sla.solve(GOOD_BAD_GOOD, E0, METHODS[method], return_info=True)
    assert info.ok.tolist() == [True, False, True]
    assert np.isnan(x[1]).all()
    assert_close(x[::2], dense_solve(GOOD_BAD_GOOD.todense()[::2], E0))


@each_dtype
def test_singular_up_to_rounding(dtype):
    dense = (np.arange(1, 10).reshape(3, 3) / 10).astype(dtype)
    assert status(dense, np.eye(3, dtype=dtype)[0]) == Status.SINGULAR


@pytest.mark.many_barriers
@each_value(dtype=DTYPES, n=[40, 2, 5])
def test_rank_deficiency_is_found_even_for_a_consistent_b(dtype, n):
    rng = np.random.default_rng(n)
    tall = normal(rng, (300, n, n - 1), dtype)
    dense = tall @ normal(rng, (300, n - 1, n), dtype)
    assert (status(dense, dense.sum(-1)) == Status.SINGULAR).all()
    gram = tall @ adjoint(tall)
    assert (status(gram, gram.sum(-1), "ldl") == Status.SINGULAR).all()
    assert (status(gram, gram.sum(-1), "cholesky") > Status.PRECISION_LIMIT).all()


@pytest.mark.many_barriers
@each_value(method=METHODS, dtype=["float32", "float64"])
def test_a_missing_boundary_condition_is_found(method, dtype):
    rng = np.random.default_rng(0)
    weights = np.triu(grid(20).toarray() < 0) * rng.uniform(0.5, 2, (9, 400, 400))
    weights += adjoint(weights)
    dense = (weights.sum(-1)[..., None] * np.eye(400) - weights).astype(dtype)
    b = normal(rng, 400, dtype)
    assert (status(dense, b - b.mean(), METHODS[method]) > Status.PRECISION_LIMIT).all()


@pytest.mark.parametrize(
    "dense",
    [np.zeros((2, 2)), [[1, 1], [0, 0]], [[1, 0], [1, 0]], [[1, 1, 1], [1, 0, 0], [1, 0, 0]]],
)
def test_structurally_singular(dense):
    assert status(dense, np.zeros(len(dense))) == Status.SINGULAR


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("dtype", "stored_zeros"),
    [
        ("float32", True),
        ("float64", True),
        ("float32", False),
        pytest.param("float64", False, marks=pytest.mark.slow),
    ],
)
def test_every_3x3_matrix_of_small_integers(dtype, stored_zeros):
    dense = (np.indices((3,) * 9).reshape(3, 3, -1).transpose(2, 0, 1) - 1).astype(dtype)
    # Without stored zeros each pattern has its own pivots, so take a sample of the patterns.
    masks = np.unique(dense != 0, axis=0)[::5]
    batches = [dense] if stored_zeros else [dense[((dense != 0) == m).all((1, 2))] for m in masks]
    for batch in batches:
        singular = abs(np.linalg.det(batch)) < 0.5
        assert (status(batch, np.zeros(3, dtype)) == singular * Status.SINGULAR).all()


@each_method
def test_ill_conditioned_is_not_singular(method):
    dense = scipy.linalg.hilbert(10)
    x = sla.solve(dense, dense.sum(1), METHODS[method])
    assert backward_error(dense, x, dense.sum(1)) < 1e-15


@each_dtype
def test_cholesky_refuses_an_indefinite_matrix(dtype):
    dense = np.array([[[2, 1], [1, 2]], [[1, 2], [2, 1]], [[-1, 0], [0, -1]], [[0, 1], [1, 0]]])
    found = status(dense.astype(dtype), np.ones(2, dtype), "cholesky")
    assert found.tolist() == [Status.SUCCESS] + 3 * [Status.NOT_POSITIVE_DEFINITE]


@pytest.mark.parametrize("method", ["cholesky", "ldl"])
@pytest.mark.parametrize(
    "dense",
    [
        tridiagonal(3, -1, 4, -2),
        tridiagonal(3, -1, 4, -1 + 1e-7),
        tridiagonal(3, 1j, 4, 1j),
        tridiagonal(3, -1, 4 + 1j, -1),
        tridiagonal(3, -1, 4, -1) + np.eye(3, k=2),
        np.array([[1e20, 0, 0], [0, 4, 1], [0, 2, 4]]),
    ],
)
def test_asymmetry_is_reported(method, dense):
    assert status(dense, np.ones(3), method) == Status.NOT_SYMMETRIC


def test_a_hermitian_matrix_is_not_complex_symmetric():
    dense = tridiagonal(3, 1j, 4, -1j)
    assert status(dense, np.ones(3), sla.LDL(hermitian=False)) == Status.NOT_SYMMETRIC


def test_asymmetry_from_assembly_is_accepted():
    basis = skfem.Basis(skfem.MeshTri.init_circle(2), skfem.ElementVector(skfem.ElementTriP2()))
    free = basis.complement_dofs(basis.get_dofs())
    matrix = linear_elasticity(1.3e9, 0.7e9).assemble(basis)[free][:, free]
    assert (matrix != matrix.T).nnz > 0
    b = np.ones(len(free))
    assert backward_error(matrix.toarray(), sla.solve(matrix, b, "cholesky"), b) < 1e-15


@each_pair(method=METHODS, dtype=["float32", "complex128"], bad=[np.nan, np.inf])
def test_non_finite_input_anywhere(method, dtype, bad):
    A, b = system(method, dtype)
    count = A.pattern.nnz + len(b)
    inputs = np.tile(np.r_[A.values, b], (count + 1, 1))
    inputs[np.arange(count), np.arange(count)] = bad
    values, bs = np.split(inputs, [A.pattern.nnz], axis=1)
    x, info = sla.solve(sla.SparseMatrix(A.pattern, values), bs, METHODS[method], return_info=True)
    assert info.status.tolist() == count * [Status.NON_FINITE] + [Status.SUCCESS]
    assert np.isnan(x[:-1]).all()
    assert_close(x[-1], dense_solve(A.todense(), b))


def test_a_solution_that_overflows():
    assert status([[1e-300]], [1e300]) == Status.NON_FINITE


def test_a_bad_column_spoils_only_itself():
    A, _ = system()
    b = jnp.ones((7, 20)).at[2, 11].set(np.nan)
    x, info = sla.solve(A, b, return_info=True)
    assert np.flatnonzero(~info.ok).tolist() == np.flatnonzero(np.isnan(x).any(0)).tolist() == [11]


def test_the_residual_is_the_true_one():
    # So ill-conditioned that the residual stands far above the rounding in computing it.
    dense = np.diag([1, 1e3, 1e-3]) @ (np.arange(1, 10).reshape(3, 3) / 10)
    x, info = sla.solve(dense, [1.0, 0, 0], on_failure="keep", return_info=True)
    assert info.status == Status.SINGULAR
    assert np.isfinite(x).all()
    assert info.residual > 0.1

    matrix, b = grid(30).astype("float32"), np.ones(900, "float32")
    x, info = sla.solve(matrix, b, return_info=True)
    true = np.linalg.norm(b - matrix.astype(float) @ np.asarray(x, float)) / np.linalg.norm(b)
    assert 0.5 * true < info.residual < 2 * true


def test_keep_gives_zero_where_there_is_no_iterate():
    x, info = sla.solve([[1, 2], [2, 1]], [1, 1], "cholesky", on_failure="keep", return_info=True)
    assert (x.tolist(), info.residual) == ([0, 0], 1)


TRANSFORMS = {
    "plain": lambda solve: solve,
    "vmap": jax.vmap,
    "grad": lambda solve: jax.grad(lambda A: solve(A).sum()),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_raise_names_the_system_and_the_cause(transform):
    solve = TRANSFORMS[transform](lambda A: sla.solve(A, E0, on_failure="raise"))
    with pytest.raises(sla.SolveError, match="system 1 failed with SINGULAR"):
        solve(GOOD_BAD_GOOD)
    with pytest.raises(RuntimeError, match="system 1 failed with SINGULAR"):
        jax.block_until_ready(jax.jit(solve)(GOOD_BAD_GOOD))
    good = jax.tree.map(lambda values: values[::2], GOOD_BAD_GOOD)
    assert_close(jax.jit(solve)(good), TRANSFORMS[transform](lambda A: sla.solve(A, E0))(good))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_failure_outside_jit_warns_at_the_callers_line(transform):
    with pytest.warns(sla.SolveWarning, match="system 1.*SINGULAR.*boundary condition") as caught:
        TRANSFORMS[transform](lambda A: sla.solve(A, E0))(GOOD_BAD_GOOD)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_other_calls_do_not_warn():
    assert np.isnan(jax.jit(sla.solve)(GOOD_BAD_GOOD, E0)[1]).all()
    assert np.isfinite(sla.solve(GOOD_BAD_GOOD, E0, on_failure="keep")).all()


def test_a_report_prints_as_a_summary():
    status = jnp.array([Status.SUCCESS, Status.SINGULAR, Status.SUCCESS])
    residual, error = jnp.array([1e-16, np.nan, 0]), jnp.array([1e-15, np.inf, 0])
    info = sla.SolveInfo(status, jnp.array([1, 0, 2]), residual, status > 0, error)
    assert repr(info) == (
        "SolveInfo(shape (3,): 2 SUCCESS, 1 SINGULAR; iterations <= 2, residual <= 1.0e-16, "
        "error <= inf, 1 pivoted)"
    )
    assert repr(jax.device_get(info)[1]) == (
        "SolveInfo(shape (): 1 SINGULAR; iterations <= 0, residual <= nan, error <= inf, 1 pivoted)"
    )
    without_numbers = [repr(info[:0]), repr(jax.tree.map(np.shape, info))]
    jax.eval_shape(lambda traced: without_numbers.append(repr(traced)), info)
    assert [text.startswith("SolveInfo(status=") for text in without_numbers] == [True] * 3
