"""An ok solution or inverse is accurate, and a Cholesky factor is kept whenever it is stable."""

import jax
import numpy as np
import pytest
import scipy.linalg

from jax_sla import Status, dense
from jax_sla._native.backends import NATIVE
from tests.dense.accuracy import (
    TARGET_ERROR,
    assert_accurate,
    condition,
    refined_solve,
    with_condition,
)
from tests.dense.support import assert_rebuilds, hermitian_part, skip_doubles, wide
from tests.support import adjoint, assert_close, normal

COUNT, ORDER = 300, 12


@pytest.fixture(params=["float32", "complex128"])
def dtype(request, backend):
    if backend != NATIVE and request.param != "float32":
        pytest.skip("the other back ends are slow to compile")
    return request.param


def hard_matrices(rng, dtype):
    """Dense ones up to a condition of 0.01 / eps, and sparse ones with scaled rows and columns.

    Returns them unscaled, with the scales of the rows and of the columns.
    """
    shape, eps = (COUNT, ORDER, ORDER), np.finfo(dtype).eps
    core = with_condition(rng, shape, np.geomspace(1, 0.01 / eps, COUNT), dtype)
    sparse = normal(rng, shape, dtype) * (rng.random(shape) < 0.2) + np.eye(ORDER, dtype=dtype)
    is_sparse = (np.arange(COUNT) % 2 == 0) & (condition(sparse) < 1000)
    core[is_sparse] = sparse[is_sparse]
    reach = np.where(is_sparse, 25, 3)[:, None]
    scales = np.exp2(np.round(reach * rng.uniform(-1, 1, (2, COUNT, ORDER))))
    return core, *scales.astype(eps.dtype)


def test_solutions_are_accurate_in_both_units(backend, dtype):
    rng = np.random.default_rng(0)
    core, rows, columns = hard_matrices(rng, dtype)
    b = normal(rng, (COUNT, ORDER), dtype)
    b[::3] = core[::3, :, 1:].sum(-1)  # one unknown is tiny, unless its column is too
    a = rows[..., None] * core * columns[:, None]
    x, info = jax.device_get(dense.solve(a, rows * b, return_info=True))
    expected = refined_solve(core, b[..., None])[..., 0]
    assert_accurate(x * columns, expected)
    is_clear = abs(expected[:, 0]) > 1e-12  # to the reference's own precision
    assert_accurate(x[is_clear], (expected / columns)[is_clear], take(info, is_clear))
    assert info.ok.all()


def test_inverses_are_accurate_in_both_units(backend, dtype):
    skip_doubles(backend)
    core, rows, columns = hard_matrices(np.random.default_rng(1), dtype)
    a = rows[..., None] * core * columns[:, None]
    inverse, info = jax.device_get(dense.inv(a, return_info=True))
    expected = refined_solve(core, np.ones_like(core) * np.eye(ORDER))
    expected[abs(expected) < 1e-25] = 0
    scales = columns[..., None] * rows[:, None]
    assert_accurate(inverse * scales, expected)
    assert_accurate(inverse, expected / scales, info)


def take(info, members):
    return jax.tree.map(lambda field: field[members], info)


def test_a_kalman_filter_needs_no_symmetrising(backend, dtype):
    """Its update lets the asymmetry of the covariance grow far beyond eps."""
    rng, real = np.random.default_rng(0), np.finfo(dtype).dtype
    motion = np.eye(4, dtype=real) + np.eye(4, k=2, dtype=real) / 10
    sensor, readings = normal(rng, (2, 4), real), normal(rng, (100, 2, 1), real)

    def likelihood(cholesky, dtype):
        """And the largest asymmetry that `cholesky` has met."""
        state, covariance = np.zeros((4, 1), dtype), 10 * np.eye(4, dtype=dtype)
        total = asymmetry = 0
        for reading in readings:
            state = motion @ state
            covariance = motion @ covariance @ motion.T + np.eye(4, dtype=dtype) / 100
            s, miss = (
                sensor @ covariance @ sensor.T + np.eye(2, dtype=dtype) / 10,
                reading - sensor @ state,
            )
            c, asymmetry = np.asarray(cholesky(s)), max(asymmetry, abs(s - s.T).max() / s.max())
            gain = scipy.linalg.cho_solve((c, True), sensor @ covariance).T
            state, covariance = state + gain @ miss, covariance - gain @ sensor @ covariance
            total -= (np.linalg.solve(c, miss) ** 2).sum() / 2 + np.log(np.diag(c)).sum()
        return total, asymmetry

    found, asymmetry = likelihood(dense.cholesky, real)
    assert asymmetry > 32 * np.finfo(real).eps
    expected, _ = likelihood(lambda s: np.linalg.cholesky(hermitian_part(s)), float)
    np.testing.assert_allclose(found, expected, rtol=TARGET_ERROR[np.finfo(real).bits])


@pytest.mark.parametrize("n", [2, 9])
def test_cholesky_takes_asymmetry_up_to_the_target_error(backend, dtype, n):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    root, gap = normal(rng, (50, n, n), dtype), {32: 4e-4, 64: 1e-7}[limits.bits]
    a = hermitian_part(root @ adjoint(root)) + np.eye(n, dtype=dtype)
    a[:, 0, 1] += gap * np.sqrt(a[:, 0, 0] * a[:, 1, 1])
    lower = n == 2
    c, info = dense.cholesky(a, lower=lower, return_info=True)
    assert info.ok.all()
    assert_close(c, np.linalg.cholesky(hermitian_part(a), upper=not lower))


@pytest.mark.parametrize("n", [40, 200])
def test_a_gaussian_kernel_has_a_factor_whatever_its_condition(backend, n):
    x = np.linspace(0, 5, n)
    jitters = np.array([1e-5, 1e-3, -1e-3])[:, None, None]
    a = np.float32(np.exp(-((x[:, None] - x) ** 2) / 2) + jitters * np.eye(n))
    c, info = jax.device_get(dense.cholesky(a, return_info=True))
    assert info.status.tolist() == [0, 0, Status.NOT_POSITIVE_DEFINITE]
    assert_rebuilds(wide(c[:2]) @ adjoint(c[:2]), a[:2])
    log_size = 2 * np.log(wide(c[:2]).diagonal(0, 1, 2)).sum(-1)
    np.testing.assert_allclose(log_size, np.linalg.slogdet(wide(a[:2]))[1], rtol=1e-3)
    assert (info.error[:2] < 16 * np.finfo("float32").eps).all()
    assert info.error[2] == np.inf
