"""Derivatives through a failed system are NaN, unless the caller masks it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import each_value
from tests.support import METHODS, assert_close, densify, path_laplacian, tridiagonal

A = sla.as_sparse(tridiagonal(5))
SINGULAR = sla.as_sparse(path_laplacian(5)).values
B = jnp.arange(1.0, 6)
# Member 1 fails, by its values or by its right-hand side.
FAULTS = {
    "singular": (SINGULAR, B),
    "nan_matrix": (A.values.at[3].set(np.nan), B),
    "nan_b": (A.values, B.at[0].set(np.nan)),
}
each_fault = pytest.mark.parametrize("fault", FAULTS)
SHARED = jnp.zeros(2)


def batch(shared, fault):
    values = jnp.stack([A.values, FAULTS[fault][0], 2 * A.values])
    b = jnp.stack([B, FAULTS[fault][1], B**2])
    return values + shared[0] * (A.pattern.row == A.pattern.col), b + shared[1]


def solve(shared, fault, method="lu", **options):
    values, b = batch(shared, fault)
    matrix = sla.SparseMatrix(A.pattern, values)
    return sla.solve(matrix, b, METHODS[method], return_info=True, **options)


@each_value(method=METHODS, fault=FAULTS)
def test_masking_keeps_all_derivatives_right(method, fault):
    def masked(shared):
        x, info = solve(shared, fault, method)
        return jnp.sum(jnp.where(info.ok[..., None], x, 0) ** 2)

    def without_it(shared):
        values, b = (array[::2] for array in batch(shared, fault))
        return jnp.sum(jnp.linalg.solve(densify(A.pattern, values), b[..., None]) ** 2)

    def derivatives(f):
        return jax.grad(f), jax.jacfwd(f), jax.hessian(f), jax.jacrev(jax.grad(f))

    found, expected = (
        jax.jit(lambda s, f=f: [d(s) for d in derivatives(f)])(SHARED) for f in (masked, without_it)
    )
    assert_close(found, expected)


@each_fault
@pytest.mark.parametrize("on_failure", ["nan", "keep"])
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_without_masking_they_are_nan(fault, on_failure, derivative):
    def total(shared):
        return solve(shared, fault, on_failure=on_failure)[0].sum()

    found = derivative(total)(SHARED)
    assert np.isnan(found[1])
    assert np.isnan(found[0])


@each_fault
def test_each_member_keeps_its_own_gradient(fault):
    def total(values, b):
        return sla.solve(sla.SparseMatrix(A.pattern, values), b).sum()

    for gradient in jax.jit(jax.vmap(jax.grad(total, (0, 1))))(*batch(SHARED, fault)):
        assert np.isnan(gradient[1]).all()
        assert np.isfinite(gradient[::2]).all()


@each_fault
def test_a_zero_cotangent_gives_exactly_zero(fault):
    x, pull_back = jax.vjp(lambda shared: solve(shared, fault)[0], SHARED)
    assert pull_back(jnp.zeros_like(x))[0].tolist() == [0, 0]


@pytest.mark.parametrize("on_failure", ["nan", "keep", "raise"])
def test_a_failed_backward_solve_is_nan(on_failure):
    x, pull_back = jax.vjp(lambda b: sla.solve(1e-300 * A, b, on_failure=on_failure), 1e-300 * B)
    assert np.isfinite(x).all()
    assert np.isnan(pull_back(1e300 * B)[0]).all()
