"""Solves with many columns, which a CPU reads where they lie, several in the lanes at once."""

import jax
import numpy as np
import pytest

from jax_sla import Status, dense
from tests.dense.support import LANE_BATCH, general, wide
from tests.support import assert_close, normal

N, COLUMNS = 12, 37


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("batches", [(LANE_BATCH, LANE_BATCH), (1, LANE_BATCH), (2, 2)])
def test_values_and_gradients_match_numpy(dtype, batches):
    rng = np.random.default_rng(0)
    a, b = general(rng, (batches[0], N, N), dtype), normal(rng, (batches[1], N, COLUMNS), dtype)
    x, pull_back = jax.vjp(dense.solve, a, b)
    assert_close(x, np.linalg.solve(wide(a), wide(b)))
    assert_close(pull_back(b)[1], np.linalg.solve(wide(a).mT, wide(b)))


def test_a_failure_spoils_only_its_own_columns():
    rng = np.random.default_rng(1)
    a = general(rng, (LANE_BATCH, N, N), "float64")
    b = normal(rng, (LANE_BATCH, N, COLUMNS), "float64")
    expected, statuses = np.linalg.solve(a, b), np.zeros((LANE_BATCH, COLUMNS))
    a[3], b[5, 2, 30] = 1, np.nan
    expected[3], expected[5, :, 30] = np.nan, np.nan
    statuses[3], statuses[5, 30] = Status.SINGULAR, Status.NON_FINITE
    x, info = dense.solve(a, b, return_info=True)
    np.testing.assert_array_equal(info.status, statuses)
    np.testing.assert_allclose(x, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_sizes_give_the_same_digits(dtype):
    """Moderate columns are scaled in a cheaper way than the others."""
    rng = np.random.default_rng(4)
    a, b = general(rng, (LANE_BATCH, N, N), dtype), normal(rng, (LANE_BATCH, N, COLUMNS), dtype)
    powers = np.linspace(-0.7, 0.7, COLUMNS) * np.finfo(dtype).maxexp
    sizes = (2 ** powers.round()).astype(dtype)
    (x, info), (y, other) = (dense.solve(a, each, return_info=True) for each in (b, b * sizes))
    assert info.ok.all()
    np.testing.assert_array_equal(y / sizes, x)
    np.testing.assert_array_equal(other.iterations, info.iterations)
    np.testing.assert_allclose([other.residual, other.error], [info.residual, info.error], 1e-5)


def test_columns_survive_pivot_growth():
    n, rng = 70, np.random.default_rng(2)
    a = np.eye(n) - np.tri(n, k=-1)
    a[:, -1] = rng.uniform(0.5, 1, n)
    b = rng.standard_normal((LANE_BATCH, n, COLUMNS))
    x = dense.solve(np.broadcast_to(a, (LANE_BATCH, n, n)), b)
    np.testing.assert_allclose(x, np.linalg.pinv(a) @ b, atol=1e-9)


def test_a_large_unknown_hides_no_error_in_a_small_row():
    """Elimination mixes large unknowns into rows that lack them. No normwise test sees that."""
    rng, half = np.random.default_rng(3), N // 2
    a, x = normal(rng, (LANE_BATCH, N, N)), normal(rng, (LANE_BATCH, N, COLUMNS))
    a[:, 1::2, half:] = 0
    x[:, :half] *= 1e-9
    b = a @ x
    found, info = dense.solve(a, b, return_info=True)
    assert info.ok.all()
    assert info.iterations.mean() > 0.5
    found = np.longdouble(found)
    errors = abs(b - a @ found) / (abs(b) + abs(a) @ abs(found))
    assert errors.max() < 1100 * np.finfo("float64").eps
