"""An ok solution or inverse is accurate, and a Cholesky factor is kept whenever it is stable."""

import jax
import numpy as np
import pytest

from jax_sla import Status, dense
from jax_sla._native.backends import NATIVE
from tests.dense.accuracy import assert_accurate, condition, refined_solve, with_condition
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


def test_a_kalman_filter_needs_no_symmetrising(backend):
    """Its update lets the asymmetry of the covariance grow far beyond eps."""
    rng = np.random.default_rng(0)
    motion, sensor = np.eye(4) + np.eye(4, k=2), rng.normal(size=(2, 4))
    covariance, innovations = 100 * np.eye(4), []
    for _ in range(100):
        covariance = motion @ covariance @ motion.T + 0.01 * np.eye(4)
        innovations.append(sensor @ covariance @ sensor.T + 0.1 * np.eye(2))
        gain = covariance @ sensor.T @ np.linalg.inv(hermitian_part(innovations[-1]))
        covariance = (np.eye(4) - gain @ sensor) @ covariance
    a = np.array(innovations)
    a[-1, 0, 1] += 1e-9 * np.sqrt(a[-1, 0, 0] * a[-1, 1, 1])
    for lower in (True, False):
        c, info = dense.cholesky(a, lower=lower, return_info=True)
        assert info.ok.all()
        assert_close(c, np.linalg.cholesky(hermitian_part(a), upper=not lower), epsilons=16)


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
