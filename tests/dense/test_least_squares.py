"""`lstsq` and its derivatives on hard problems in single precision. All share one shape."""

import jax
import numpy as np
import pytest

from jax_sla import Status, dense
from tests.dense.accuracy import assert_accurate, relative_errors, solve_augmented, with_condition
from tests.dense.support import skip_unless_native, wide
from tests.support import normal

COUNT, M, N = SHAPE = 200, 40, 5


@pytest.fixture(autouse=True)
def _primitive_by_primitive(backend):
    """Without jit each primitive is compiled once, however many derivatives use it."""
    skip_unless_native(backend)
    with jax.disable_jit():
        yield


def times(a, x):
    return (a @ x[..., None])[..., 0]


def with_pull_back(a, b, cotangent):
    """`x`, `info` and the gradients in `a` and `b`."""
    x, pull_back, info = jax.vjp(
        lambda a, b: dense.lstsq(a, b, return_info=True), a, b, has_aux=True
    )
    return jax.device_get((x, info, *pull_back(cotangent)))


def problems(rng, conditions, residuals):
    """`residuals` is the size of the part of `b` outside the range, relative to the rest."""
    a = with_condition(rng, SHAPE, conditions, "float32")
    q, image = np.linalg.qr(wide(a))[0], times(a, normal(rng, (COUNT, N)))
    outside = normal(rng, (COUNT, M))
    outside -= times(q, times(q.mT, outside))
    sizes = residuals * np.linalg.norm(image, axis=-1) / np.linalg.norm(outside, axis=-1)
    return a, np.float32(image + sizes[:, None] * outside)


def large_residuals(rng):
    return problems(rng, 1e5, 1)


def any_condition_and_residual(rng):
    return problems(rng, np.geomspace(1, 2e5, COUNT), 10 ** rng.uniform(-9, 0.5, COUNT))


def weighted_rows(rng):
    a, b = problems(rng, 10, 10 ** rng.uniform(-9, 0, COUNT))
    weights = 10 ** (rng.uniform(0, 5, (COUNT, 1)) * (rng.random((COUNT, M)) < 0.06))
    return np.float32(a * weights[..., None]), np.float32(b * weights)


@pytest.mark.parametrize("make", [large_residuals, any_condition_and_residual, weighted_rows])
def test_tall_and_wide_problems_and_their_gradients_are_accurate(make):
    """The gradient of each kind in `b` is the solution of the other."""
    rng = np.random.default_rng(0)
    (core, b), g = make(rng), normal(rng, (COUNT, N), "float32")
    r, x = solve_augmented(core, b, 0 * g)
    shortest, z = solve_augmented(core, 0 * b, g)
    gradient = -shortest[..., None] * x[:, None] - r[..., None] * z[:, None]
    scales = np.float32(np.exp2(rng.integers(-8, 8, (COUNT, N))))
    a, g, x, gradient = core * scales[:, None], g * scales, x / scales, gradient / scales[:, None]

    found, info, da, db = with_pull_back(a, b, g)
    assert_accurate(found, x, info)
    assert_accurate(db, shortest)
    assert_accurate(da, gradient)
    found, info, da, db = with_pull_back(a.mT, g, b)
    assert_accurate(found, shortest, info)
    assert_accurate(db, x)
    assert_accurate(da.mT, gradient)


def test_what_cannot_be_found_is_refused():
    rng = np.random.default_rng(0)
    a, b = problems(rng, np.geomspace(3e5, 3e7, COUNT), 1)
    # Two opposite rows with the same b add a huge residual, and leave x as small as it was.
    a[:, -2:] = a[:, :1] * np.float32([[1], [-1]])
    b[:, -2:] = 1e4
    x, info, da, _ = with_pull_back(a, b, np.ones((COUNT, N), "float32"))
    assert set(info.status) == {Status.SUCCESS, Status.ILL_CONDITIONED, Status.SINGULAR}
    errors = relative_errors(x[info.ok], solve_augmented(a, b, np.zeros((COUNT, N)))[1][info.ok])
    assert (errors <= np.minimum(10 * info.error[info.ok], 1e-2)).all()
    assert (info.error[~info.ok] > 1e-2).all()
    assert np.isnan(x[~info.ok]).all()
    assert np.isnan(da[~info.ok]).all()


def padded(a, b):
    """Problems with two unknowns, beside three that stand alone."""
    count, rows = np.shape(b)
    full, sides = np.zeros((count, M, N), "float32"), np.zeros((count, M), "float32")
    full[:, :rows, :2], full[:, -3:, 2:], sides[:, :rows] = a, np.eye(3), b
    return np.resize(full, SHAPE), np.resize(sides, (COUNT, M))


def first_unknown():
    return np.eye(N, dtype="float32")[[0] * COUNT]


def test_a_line_through_35_years():
    t = np.arange(1990, 2025)
    x, *_ = with_pull_back(*padded([np.stack([t**0, t], -1)], [2 * t - 3600]), first_unknown())
    np.testing.assert_allclose(x[0, :2], [-3600, 2], rtol=1e-6)


def test_columns_in_any_units():
    s = np.float32([1e5, 1e11, 1e-20])
    a = np.stack([np.ones((3, 3)), s[:, None] * [1, 2, 3]], -1)
    x, *_ = with_pull_back(*padded(a, 3 * [[3, 4, 5]]), first_unknown())
    np.testing.assert_allclose(x[:3, :2], np.c_[[2, 2, 2], 1 / s], rtol=1e-5)


def test_a_heavy_row_in_any_place():
    a, b = np.float32([[1, 0], [0, 1], [1e6, 1e6]]), np.float32([1, 2, 1e6])
    a, b = (np.stack([np.roll(each, k, 0) for k in range(3)]) for each in (a, b))
    x, *_ = with_pull_back(*padded(a, b), first_unknown())
    np.testing.assert_allclose(x[:3, :2], [[0, 1]] * 3, atol=1e-5)


def test_a_solution_that_cancels_to_zero_is_no_failure():
    t = np.linspace(-1, 1, 30)
    a, b = padded([np.stack([t**0, t**2], -1)], [np.sin(3 * t)])
    x, info, da, _ = with_pull_back(a, b, first_unknown())
    assert info.ok.all()
    assert abs(x).max() < 1e-12
    assert np.isfinite(da).all()


def test_the_residual_term_at_extreme_scales():
    scales = np.float32([1, 1e-30, 1e-19, 1e19, 1e30])[:, None, None]
    a, b = padded(np.float32([[1, 0], [0, 1], [1, 1]]) * scales, [1, 2, 0] * scales[:, 0])
    gradient = with_pull_back(a, b, first_unknown())[2][:5, :3, :2]
    np.testing.assert_allclose(3 * scales * gradient, [[[2, -3], [2, 0], [-2, 0]]] * 5, atol=1e-5)
    direction = a * np.eye(M, N, dtype="float32")
    tangent = jax.jvp(lambda a: dense.lstsq(a, b), (a,), (direction,))[1]
    np.testing.assert_allclose(3 * tangent[:5, :2], [[2, -1]] * 5, atol=1e-5)
