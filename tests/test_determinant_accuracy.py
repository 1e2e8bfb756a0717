"""An ok determinant is accurate, and so is its gradient, whatever the scales."""

import jax
import numpy as np
import pytest
import scipy.linalg

import jax_sla as sla
from jax_sla import Status
from tests.accuracy import TARGET, WORST, ill_conditioned, weakly_held_graph
from tests.campaign import reference
from tests.campaign.systems import Matrices, Systems
from tests.pairs import each_pair
from tests.support import grid, implemented, tridiagonal

pytestmark = pytest.mark.cpu_kernels


def errors_of(A, method):
    """The true error of each determinant and its gradient, and the report on them."""

    def total(A):
        (sign, log_size), info = sla.factor(A, method).slogdet(return_info=True)
        return log_size.sum(), (sign, log_size, info)

    gradient, (sign, log_size, info) = jax.device_get(jax.jit(jax.grad(total, has_aux=True))(A))
    matrices = Matrices(A.pattern.row, A.pattern.col, A.shape, np.asarray(A.values))
    right = reference.determinants(Systems.of(np.random.default_rng(0), matrices))
    assert (sign == right[0])[info.ok].all()
    rounding = np.finfo(A.dtype).eps * abs(right[1])
    error = abs(log_size - right[1]) - rounding
    return np.maximum(error, reference.distance(gradient.values, right[2])), info


def assert_accurate(A, method):
    error, info = errors_of(A, method)
    assert info.ok.all()
    assert error.max() <= TARGET[np.finfo(A.dtype).bits]
    assert (info.error >= error / 10).all()


@pytest.mark.parametrize("kernels", ["sparse", "blocked"])
@pytest.mark.parametrize("method", ["lu", "ldl"])
def test_a_saddle_point_in_any_units(method, kernels):
    core = np.array([[8, -3, -4, 2], [-3, 9, -6, 6], [-4, -6, 0, 0], [2, 6, 0, 0]])
    random = 10 ** np.random.default_rng(0).uniform(-1, 1, (300, 4))
    units = np.r_[np.ones((1, 4)), random] * [1e4, 1e3, 1e-2, 1e-4]
    A = sla.as_sparse(np.float32(units[:, None] * units[..., None] * core))
    assert_accurate(A, implemented(method, kernels))
    first = jax.tree.map(lambda values: values[0], A)
    found = sla.factor(first, implemented(method, kernels)).slogdet()
    np.testing.assert_allclose(found, (1, 9.575), atol=1e-3)


@each_pair(method=["lu", "cholesky", "ldl"], kernels=["sparse", "blocked", "dense"])
def test_single_precision_is_accurate_at_any_condition(method, kernels):
    assert_accurate(ill_conditioned(method, "float32")[0], implemented(method, kernels))


@each_pair(method=["lu", "cholesky", "ldl"], kernels=["sparse", "blocked"])
def test_double_precision_refuses_nothing_that_is_regular(method, kernels):
    error, info = errors_of(ill_conditioned(method, "float64")[0], implemented(method, kernels))
    assert info.ok.all()
    assert error.max() <= WORST[64]
    assert (info.error >= error / 10).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_twice_the_precision_pivots_and_fills_in(dtype):
    """`D B E` has an empty diagonal, and `B` a Laplacian's exact sums with 2^-40 on one of them."""
    rng, n = np.random.default_rng(0), 36
    laplacian = grid(6).toarray() * (1 - np.eye(n))
    laplacian -= np.diag(laplacian.sum(1) - 2.0**-40 * np.eye(n)[0])
    turns = [1, -1, 1j, -1j] if dtype == "complex128" else [1, -1]
    rows, columns = rng.choice(turns, (2, 8, n)) * np.exp2(rng.integers(-30, 30, (2, 8, n)))
    order = np.roll(np.arange(n), 3)
    A = sla.as_sparse((rows[..., None] * laplacian * columns[:, None])[:, order])

    def total(A):
        (sign, log_size), info = sla.factor(A, implemented("lu", "sparse")).slogdet(
            return_info=True
        )
        return log_size.sum(), (sign, log_size, info)

    gradient, (sign, log_size, info) = jax.jit(jax.grad(total, has_aux=True))(A)
    # By Kirchhoff's theorem the determinant is the tie to the ground times any principal minor.
    scales = (rows * columns).prod(-1) * np.linalg.det(np.eye(n)[order])
    expected = scales * 2.0**-40 * np.linalg.det(laplacian[1:, 1:])
    np.testing.assert_allclose(sign * np.exp(log_size), expected, rtol=1e-12)
    inverse = 2.0**40 + np.pad(np.linalg.inv(laplacian[1:, 1:]), (1, 0))
    slopes = (inverse / rows[..., None] / columns[:, None])[:, order]
    np.testing.assert_allclose(gradient.values, slopes[:, A.pattern.row, A.pattern.col], rtol=1e-13)
    assert (info.error < 1e-12).all()


def test_a_bound_that_is_too_high_refuses_nothing():
    """Its condition is 1e13, but its determinant is the product of its diagonal."""
    A = sla.as_sparse(tridiagonal(27, 0, 1.1, -3.3)[None])
    assert_accurate(A, implemented("lu", "sparse"))


def test_a_gradient_that_is_lost_in_rounding_is_refused_and_may_be_kept():
    """One cofactor is exactly zero, and its entry's units magnify any rounding by 2^200."""
    core = np.random.default_rng(0).integers(1, 99, (50, 3, 3)) + np.diag([999.0, 0, 0])
    core[:, 2, 1:] = 7 * core[:, 1, 1:]
    units = np.r_[2.0**-200, 1, 1]
    A, method = sla.as_sparse(units[:, None] * core * units), implemented("lu", "sparse")

    def total(A):
        (_, log_size), info = sla.factor(A, method).slogdet(on_failure="keep", return_info=True)
        return log_size.sum(), (log_size, info)

    gradient, (log_size, info) = jax.device_get(jax.jit(jax.grad(total, has_aux=True))(A))
    assert Status.ILL_CONDITIONED in info.status
    np.testing.assert_allclose(log_size, np.linalg.slogdet(core)[1] - 400 * np.log(2), rtol=1e-12)
    expected = np.linalg.inv(core).mT
    expected[:, 0, 0] = 0
    expected = (expected / units[:, None] / units).reshape(-1, 9)
    assert reference.distance(gradient.values, expected)[info.ok].max(initial=0) <= WORST[64]
    assert np.isnan(gradient.values[~info.ok]).all()


def test_the_hilbert_matrix():
    assert_accurate(
        sla.as_sparse(scipy.linalg.hilbert(11)[None]), implemented("cholesky", "sparse")
    )


def test_duplicates_count_with_their_exact_sums():
    assert_accurate(weakly_held_graph("float32")[0], implemented("cholesky", "sparse"))


def test_asymmetry_from_rounding_counts_too():
    dense = np.float32(tridiagonal(60, upper=-1 + 1e-6))[None]
    assert_accurate(sla.as_sparse(dense), implemented("cholesky", "sparse"))
