"""Gaussian samples. With a known noise they reveal the matrix `S` in `x = S z`."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from tests.gpu.support import running_on
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    assert_close,
    densify,
    dominant,
    grid,
    normal,
    scrambled,
    system,
    tridiagonal,
    with_gradients,
)

KEY = jax.random.key(0)


def covariance(F, n, dtype):
    """`S S^H`, found from enough samples. A sample may use the conjugate of its noise."""
    x, z = F.sample(KEY, 3 * n), jax.random.normal(KEY, (3 * n, n), dtype)
    both = jnp.linalg.pinv(jnp.c_[z, z.conj()] if np.dtype(dtype).kind == "c" else z) @ x
    return both.T @ both.conj()


def covariances(pattern, dtype, method="cholesky"):
    """Ours and dense JAX's, as functions of one matrix's values."""

    def ours(values):
        F, n = sla.factor(sla.SparseMatrix(pattern, values), method), pattern.shape[0]
        return covariance(F, n, dtype), covariance(F.T, n, dtype)

    def dense(values):
        a = densify(pattern, values)
        inverse = jnp.linalg.inv((a + a.conj().T) / 2)
        return inverse, inverse.T

    return ours, dense


@pytest.mark.cpu_kernels
@each_value(dtype=DTYPES, implementation=["sparse", "blocked", "dense"])
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32), n=st.integers(5, 40))
def test_the_covariance_and_its_gradient(dtype, implementation, seed, n):
    rng = np.random.default_rng(seed)
    A = scrambled(rng, dominant(rng, rng.random((n, n)) < 0.1, "cholesky", dtype, (3,)))
    both = covariances(A.pattern, dtype, sla.Cholesky(implementation=implementation))
    assert_close(*(jax.jit(with_gradients(jax.vmap(f)))(A.values) for f in both))


@pytest.mark.parametrize("is_dense", [False, True])
def test_second_derivatives(is_dense):
    A, _ = system("cholesky", "complex128")
    direction = normal(np.random.default_rng(0), A.nnz, "complex128")

    def derivatives(f):
        both = with_gradients(lambda v: f(v)[0])
        return jax.jit(lambda v: jax.jvp(both, (v,), (direction,)))(A.values)

    with running_on("portable") if is_dense else contextlib.nullcontext():
        assert_close(*map(derivatives, covariances(A.pattern, "complex128")))


def test_members_and_draws_are_independent():
    A = sla.as_sparse(np.array([tridiagonal(3), tridiagonal(3, diagonal=5)]))
    x = sla.factor(A, "cholesky").sample(KEY, (200, 100))
    assert x.shape == (200, 100, 2, 3)
    expected = jax.scipy.linalg.block_diag(*np.linalg.inv(A.todense()))
    np.testing.assert_allclose(np.cov(np.reshape(x, (-1, 6)).T), expected, atol=0.04)


@pytest.mark.cpu_kernels
def test_an_ill_conditioned_matrix_in_single_precision():
    line = tridiagonal(48)
    A = sla.as_sparse((line @ line).astype("float32"))
    found = covariance(sla.factor(A, "cholesky"), 48, "float32")
    assert_close(found, np.linalg.inv(line @ line), epsilons=1000)


def test_a_failed_member_spoils_only_itself():
    A, shifts = sla.as_sparse(grid(3)), np.array([0, -9, np.nan])

    def loss(scale, is_masked):
        F = jax.vmap(lambda s: sla.factor(scale * A + s * sla.eye(9), "cholesky"))(shifts)
        x, info = F.sample(KEY, return_info=True)
        return jnp.where(info.ok | ~is_masked, x.sum(-1), 0).sum(), (x, info)

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    slope, (x, info) = gradient(1.0, np.True_)
    assert info.status.tolist() == [0, Status.NOT_POSITIVE_DEFINITE, Status.NON_FINITE]
    assert np.isnan(x[1:]).all()
    assert_close(slope, -x[0].sum() / 2)
    assert np.isnan(gradient(1.0, np.False_)[0])


def test_only_cholesky_samples():
    assert sla.factor(np.zeros((0, 0)), "cholesky").sample(KEY, 2).shape == (2, 0)
    with pytest.raises(TypeError, match="by 'cholesky'"):
        sla.factor(np.eye(2), "ldl").sample(KEY)
