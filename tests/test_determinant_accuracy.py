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
from tests.support import implemented, tridiagonal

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


@pytest.mark.parametrize("method", ["lu", "cholesky", "ldl"])
def test_double_precision_refuses_only_what_it_cannot_reach(method):
    error, info = errors_of(ill_conditioned(method, "float64")[0], implemented(method, "sparse"))
    assert info.ok[:28].all()
    assert set(info.status) == {Status.SUCCESS, Status.ILL_CONDITIONED}
    assert error[info.ok].max() <= WORST[64]
    assert (info.error >= error / 10)[info.ok].all()


def test_a_bound_that_is_too_high_refuses_nothing():
    """Its condition is 1e13, but its determinant is the product of its diagonal."""
    A = sla.as_sparse(tridiagonal(27, 0, 1.1, -3.3)[None])
    assert_accurate(A, implemented("lu", "sparse"))


def test_keep_gives_a_determinant_that_is_not_accurate_enough():
    F = sla.factor(scipy.linalg.hilbert(11), sla.Cholesky(implementation="sparse"))
    (sign, log_size), info = F.slogdet(on_failure="keep", return_info=True)
    assert (info.status, sign) == (Status.ILL_CONDITIONED, 1)
    np.testing.assert_allclose(log_size, -148.56, atol=0.02)


def test_duplicates_count_with_their_exact_sums():
    assert_accurate(weakly_held_graph("float32")[0], implemented("cholesky", "sparse"))


def test_asymmetry_from_rounding_counts_too():
    dense = np.float32(tridiagonal(60, upper=-1 + 1e-6))[None]
    assert_accurate(sla.as_sparse(dense), implemented("cholesky", "sparse"))
