"""Batches at which a real device's thread blocks hold several lanes, with some bad members."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla import Status
from jax_sla._native.backends import default_platform
from tests.gpu import doubles
from tests.support import assert_close, dense_solve, dominant, grid, normal

pytestmark = pytest.mark.many_barriers


@pytest.fixture
def h100(vendor):
    """The doubles, with an H100's geometry. On a real GPU it is None."""
    if default_platform() != "cpu":
        yield None
        return
    if vendor != "cuda":
        pytest.skip("the vendors share the kernels")
    double = doubles.load(vendor)
    with double.real_geometry(), double.watching():
        yield double


def batch_with_bad_members(count, method, dtype):
    """The matrices, `b`, and the statuses. Of each 97 members, three neighbours are bad."""
    rng = np.random.default_rng(count)
    dense = dominant(rng, grid(3).toarray() != 0, method, dtype, (count,))
    statuses = np.full(count, Status.SUCCESS)
    dense[5::97, 4, 4], statuses[5::97] = np.nan, Status.NON_FINITE
    if method == "lu":
        dense[6::97, 2], statuses[6::97] = 0, Status.SINGULAR
        # Whichever of these unknowns comes first has a pivot of zero.
        dense[7::97] *= np.eye(9)
        dense[7::97, :2, :2] = [[0, 1], [2, 0]]
    else:
        dense[6::97] *= -1
        dense[7::97, 0, 1] += 1
        statuses[6::97], statuses[7::97] = Status.NOT_POSITIVE_DEFINITE, Status.NOT_SYMMETRIC
    return dense, normal(rng, (count, 9), dtype), statuses


@pytest.mark.parametrize(
    ("count", "method", "dtype", "blocks"),
    [
        (300, "lu", "float64", 150),
        (300, "cholesky", "complex64", 150),
        pytest.param(4300, "lu", "float32", 135, marks=pytest.mark.slow),
        pytest.param(4300, "cholesky", "float64", 135, marks=pytest.mark.slow),
        pytest.param(9000, "lu", "float64", 282, marks=pytest.mark.slow),
        pytest.param(9000, "cholesky", "float32", 282, marks=pytest.mark.slow),
    ],
)
def test_lanes_on_an_h100(h100, count, method, dtype, blocks):
    dense, b, statuses = batch_with_bad_members(count, method, dtype)
    A = sla.as_sparse(dense)
    F = jax.block_until_ready(sla.factor(A, method))
    assert h100 is None or h100.most_blocks == blocks
    results = F.solve(b, return_info=True), sla.solve(A, b, method, return_info=True)
    for x, info in jax.device_get(results):
        np.testing.assert_array_equal(info.status, statuses)
        assert_close(x[info.ok], dense_solve(dense[info.ok], b[info.ok]))
        assert np.isnan(x[~info.ok]).all()
        assert info.pivoted[6::97].all() or method != "lu"


@pytest.mark.parametrize(
    "count", [300, *(pytest.param(count, marks=pytest.mark.slow) for count in (4300, 9000))]
)
def test_a_krylov_method_on_an_h100(h100, count):
    dense, b, _ = batch_with_bad_members(count, "cholesky", "float64")
    dense[6::97], dense[7::97] = 0, dense[0]
    x, info = jax.device_get(sla.solve(dense, b, sla.CG(rtol=1e-12), return_info=True))
    np.testing.assert_array_equal(~info.ok, np.isin(np.arange(count) % 97, [5, 6]))
    np.testing.assert_allclose(x[info.ok], dense_solve(dense[info.ok], b[info.ok]), atol=1e-9)
