"""`slogdet`, whatever the scales, the condition and the growth of the pivots."""

import jax
import numpy as np
import pytest

from jax_sla import dense
from jax_sla._native.backends import NATIVE
from tests.dense.accuracy import assert_accurate, with_condition
from tests.dense.support import (
    all_clear,
    assert_matches,
    embedded,
    general,
    in_batches,
    skip_doubles,
    skip_unless_native,
    wide,
)
from tests.support import normal

COUNT, ORDER = 500, 5


@pytest.fixture(autouse=True)
def _once_for_the_composed_forms(backend):
    skip_doubles(backend)


def small_slogdet(a):
    """In one compiled shape."""
    return in_batches(dense.slogdet, COUNT, np.float32(embedded(a, ORDER)))


def assert_determinants(found, expected):
    np.testing.assert_allclose(found[0], expected[0], rtol=0, atol=2e-4)
    np.testing.assert_allclose(found[1], expected[1], rtol=2e-7, atol=2e-4)


def test_easy_matrices():
    a = all_clear(general, (COUNT,), ORDER, ORDER, dtype="float32")
    assert_matches(small_slogdet(a), np.linalg.slogdet(a))


def test_order_1(backend):
    skip_unless_native(backend)
    a = normal(np.random.default_rng(0), (19, 1, 1), "complex128")
    assert_matches(dense.slogdet(a), np.linalg.slogdet(a))


def test_swamped_singular_and_broken_matrices(backend):
    skip_unless_native(backend)
    swamping = [[1, 1e30, 1e30], [1, 1, 2], [1, 3, 1]]
    broken = [np.eye(3) + np.diag([bad], 2) for bad in (np.nan, np.inf)]
    a = [swamping, -1e300 * np.eye(3), np.ones((3, 3)), np.zeros((3, 3)), *broken]
    sign, log_size = dense.slogdet(np.array(a))
    np.testing.assert_array_equal(sign, [1, -1, 0, 0, np.nan, np.nan])
    expected = [np.log(3e30), 900 * np.log(10), -np.inf, -np.inf, np.nan, np.nan]
    np.testing.assert_allclose(log_size, expected, rtol=1e-14)


def test_a_saddle_point_matrix_in_any_units(backend):
    core = np.array([[8, -3, -4, 2], [-3, 9, -6, 6], [-4, -6, 0, 0], [2, 6, 0, 0]])
    scales = 10 ** np.random.default_rng(0).uniform(-8, 8, (COUNT, 4, 1))
    scales[0, :, 0] = 1e4, 1e3, 1e-2, 1e-4
    a = np.float32(scales * core * scales.mT)
    unscaled = a / (scales * scales.mT)
    sign, log_size = np.linalg.slogdet(unscaled)
    found = small_slogdet(a)
    assert_determinants(found, (sign, log_size + 2 * np.log(scales).sum((1, 2))))
    np.testing.assert_allclose([each[0] for each in found], [1, 9.575], atol=1e-3)
    if backend == NATIVE:
        with jax.disable_jit():
            gradient = jax.grad(lambda a: dense.slogdet(a)[1].sum())(np.float32(embedded(a, ORDER)))
        in_units = np.float32(gradient[:, :4, :4] * (scales * scales.mT))
        assert_accurate(in_units, np.linalg.inv(unscaled).mT)


def test_badly_scaled_integer_matrices():
    """Their determinants are exact, so those that are singular are known."""
    rng, shape = np.random.default_rng(0), (20_000, ORDER, ORDER)
    core = rng.integers(-3, 4, shape) * (rng.random(shape) < 0.6)
    rows, columns = 30 * (rng.random((2, len(core), ORDER, 1)) < 0.3)
    rows[::2] = 0
    determinant = np.round(np.linalg.det(core))
    with np.errstate(divide="ignore"):
        log_size = np.log(abs(determinant)) + np.log(2) * (rows + columns).sum((1, 2))
    found = small_slogdet(core * 2.0 ** (rows + columns.mT))
    assert_determinants(found, (np.sign(determinant), log_size))


def test_any_condition():
    shape, conditions = (COUNT, ORDER, ORDER), np.geomspace(1, 1e8, COUNT)
    a = with_condition(np.random.default_rng(0), shape, conditions, "float32")
    assert_determinants(small_slogdet(a), np.linalg.slogdet(wide(a)))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_slogdet_survives_pivot_growth(backend, dtype):
    if dtype != "float32":
        skip_unless_native(backend)
    a = np.stack([np.eye(140)] * 5)
    for member, n in zip(a, [1, 18, 24, 26, 140], strict=True):
        member[:n, :n] -= np.tri(n, k=-1)
        member[:n, n - 1] = 1
        member[:n, max(n - 2, 0)] = 1 + np.arange(n) % 3 / 4
    a = (a if dtype == "float32" else a * np.exp(1j * np.arange(140))).astype(dtype)
    assert_matches(dense.slogdet(a), np.linalg.slogdet(a.mT))  # whose LU does not grow
    a = all_clear(general, (5,), 140, 140, dtype=dtype)
    assert_matches(dense.slogdet(a), np.linalg.slogdet(a))


def test_triangles_whose_inverses_overflow():
    a = np.triu(4 * normal(np.random.default_rng(0), (5, 140, 140), "float32"), 1)
    diagonals = np.float32(np.random.default_rng(1).uniform(0.5, 1, (5, 140)))
    a += diagonals[..., None] * np.eye(140, dtype="float32")
    a[::2] = a[::2].mT
    assert_determinants(dense.slogdet(a), (np.ones(5), np.log(wide(diagonals)).sum(-1)))
