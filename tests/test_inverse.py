"""The inverse on the diagonal and on the pattern, against dense JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    METHODS,
    assert_close,
    custom_calls,
    densify,
    dominant,
    grid,
    normal,
    scrambled,
    system,
    tridiagonal,
    with_gradients,
)


def selected(pattern, method):
    """Ours and dense JAX's, as functions of one matrix's values."""
    is_entry = np.asarray(densify(pattern, jnp.ones(pattern.nnz))) > 0

    def ours(values):
        F = sla.factor(sla.SparseMatrix(pattern, values), method)
        return (
            F.inverse_diagonal(),
            F.inverse_on_pattern().todense(),
            F.H.inverse_on_pattern().todense(),
        )

    def dense(values):
        inverse = jnp.linalg.inv(densify(pattern, values))
        return inverse.diagonal(), inverse * is_entry, (inverse * is_entry).conj().T

    return ours, dense


@each_value(method=METHODS, dtype=DTYPES)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32), n=st.integers(3, 25))
def test_entries_and_gradients(method, dtype, seed, n):
    rng = np.random.default_rng(seed)
    A = scrambled(rng, dominant(rng, rng.random((n, n)) < 0.15, method, dtype, (3,)))
    found, expected = (
        jax.jit(with_gradients(jax.vmap(f)))(A.values) for f in selected(A.pattern, METHODS[method])
    )
    assert_close(found, expected)


@pytest.mark.parametrize(("method", "dtype"), [("lu", "complex128"), ("cholesky", "float64")])
def test_second_derivatives(method, dtype):
    A, _ = system(method, dtype)
    direction = normal(np.random.default_rng(0), A.nnz, dtype)
    found, expected = (
        jax.jit(lambda v, f=f: jax.jvp(with_gradients(lambda v: f(v)[0]), (v,), (direction,)))(
            A.values
        )
        for f in selected(A.pattern, method)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("method", ["lu", "ldl"])
def test_a_saddle_point_has_an_inverse_where_it_has_no_diagonal(method):
    B = np.eye(3, 8) - np.eye(3, 8, 4)
    A = sla.as_sparse(np.block([[tridiagonal(8), B.T], [B, np.zeros((3, 3))]]))
    assert_close(*(jax.jit(with_gradients(f))(A.values) for f in selected(A.pattern, method)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_variances_and_their_slopes_in_wild_units(dtype):
    units = np.exp2(np.random.default_rng(0).integers(-24, 24, 36))
    A = sla.as_sparse((units[:, None] * grid(6).toarray() * units).astype(dtype))
    variances, slopes = jax.jvp(lambda A: sla.factor(A, "cholesky").inverse_diagonal(), (A,), (A,))
    expected = np.linalg.inv(grid(6).toarray()).diagonal() / units**2
    np.testing.assert_allclose(
        [variances, -slopes], [expected, expected], rtol=200 * np.finfo(dtype).eps
    )


def test_a_failed_member_spoils_only_itself():
    A, shifts = sla.as_sparse(tridiagonal(6)), np.array([0, -3, np.nan])

    def loss(scale, is_masked):
        F = jax.vmap(lambda s: sla.factor(scale * A + s * sla.eye(6), "cholesky"))(shifts)
        variances, info = F.inverse_diagonal(return_info=True)
        return jnp.where(info.ok | ~is_masked, variances.sum(-1), 0).sum(), (variances, info)

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    slope, (variances, info) = gradient(1.0, np.True_)
    assert info.status.tolist() == [0, Status.NOT_POSITIVE_DEFINITE, Status.NON_FINITE]
    assert np.isnan(variances[1:]).all()
    assert_close(slope, -np.linalg.inv(tridiagonal(6)).trace())
    assert np.isnan(gradient(1.0, np.False_)[0])


@pytest.mark.cpu_kernels
def test_a_gradient_takes_no_solves():
    gradient = jax.grad(lambda A: sla.factor(A, "cholesky").inverse_diagonal().sum())
    assert "jax_sla_direct_solve" not in custom_calls(gradient, sla.as_sparse(grid(4)))


def test_an_empty_matrix_and_a_krylov_factor():
    assert sla.factor(np.zeros((2, 0, 0))).inverse_diagonal().shape == (2, 0)
    with pytest.raises(TypeError, match="by 'lu', 'cholesky' or 'ldl'"):
        sla.factor(np.eye(2), "cg").inverse_diagonal()
