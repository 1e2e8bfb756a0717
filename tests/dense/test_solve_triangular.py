"""The checked solve with one triangle: its values, its accuracy and its failures."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from jax_sla import Status, dense
from tests.dense.accuracy import WORST_ERROR, assert_accurate, relative_errors
from tests.dense.support import (
    LANE_BATCH,
    choices,
    poisoned,
    run_together,
    sampled,
    skip_doubles,
    skip_unless_native,
    wide,
)
from tests.support import DTYPES, assert_close, normal

solve = functools.partial(dense.solve_triangular, return_info=True)
solve_lower = jax.jit(functools.partial(solve, lower=True))


def dominant(rng, batch, n, dtype):
    return normal(rng, (batch, n, n), dtype) + 3 * (n**0.5 + 2) * np.eye(n, dtype=dtype)


def by_scipy(a, b, **options):
    pairs = zip(wide(a), wide(b), strict=True)
    return np.stack(
        [scipy.linalg.solve_triangular(*each, check_finite=False, **options) for each in pairs]
    )


def exactly(a, b):
    """Forward substitution in rational numbers, for one real system."""
    x = []
    for row, entry in zip(a.tolist(), b.tolist(), strict=True):
        known = sum(Fraction(t) * each for t, each in zip(row, x, strict=False))
        x.append((Fraction(entry) - known) / Fraction(row[len(x)]))
    return np.array(x, float)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_triangle_and_transposition_in_each_kernel(backend, dtype):
    """The lanes hold members, columns or one row. The other triangle is NaN."""
    rng, options = np.random.default_rng(0), choices(lower=[True, False], trans="NTC")
    shapes = [(LANE_BATCH, 1, 1), (LANE_BATCH, 7, 1), (32, 5, 3), (2, 137, 41), (1, 150, 1)]
    cases = []
    for batch, n, k in sampled(backend, shapes, (2, 9, 3)):
        for each in sampled(backend, options, options[2 + DTYPES.index(dtype)]):
            a = poisoned(dominant(rng, batch, n, dtype), each["lower"])
            cases.append(((a, normal(rng, (batch, n, k), dtype)), each))
    for (a, b), each, (x, info) in run_together(solve, cases):
        assert (x.dtype, info.ok.shape) == (dtype, (len(b), b.shape[2]))
        assert_close(x, by_scipy(a, b, **each).astype(dtype))
        assert info.ok.all()
        assert not info.pivoted.any()
        assert info.residual.max() < 30 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(seed=st.integers(0, 2**16), smallness=st.floats(0, 0.3), spread=st.floats(0, 0.2))
def test_what_is_ok_is_accurate_at_any_condition_and_scale(backend, dtype, seed, smallness, spread):
    """The solution is moderate, so the sums cancel, and small pivots magnify what they lose."""
    skip_doubles(backend)
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    a = np.tril(rng.standard_normal((LANE_BATCH, 9, 9)))
    a[:, range(9), range(9)] *= limits.eps ** rng.uniform(0, smallness, (LANE_BATCH, 9))
    rows, columns = float(limits.max) ** rng.uniform(-spread, spread, (2, LANE_BATCH, 9))
    b = (rows * (a @ rng.standard_normal(9))).astype(dtype)
    a = (rows[..., None] * a * columns[:, None]).astype(dtype)
    x, info = jax.device_get(solve_lower(a, b))
    expected = np.stack(list(map(exactly, a, b)))
    errors, scaled = (relative_errors(x * units, expected * units) for units in (1, columns))
    assert np.isnan(x[~info.ok]).all()
    assert (errors[info.ok] <= WORST_ERROR[limits.bits]).all()
    assert (errors <= 10 * info.error + 16 * limits.eps)[info.ok].all()
    # What is well conditioned in the scaled units is solved, and is accurate in those too.
    is_easy = np.linalg.cond(a / rows[..., None] / columns[:, None]) * limits.eps < 1e-3
    assert (scaled[is_easy] <= WORST_ERROR[limits.bits]).all()


def test_it_is_accurate_where_a_plain_substitution_is_not(backend):
    skip_doubles(backend)
    n = 17
    a = (np.eye(n) - np.tri(n, k=-1) * 1.1).astype("float32")
    b = (a @ np.random.default_rng(0).random((LANE_BATCH, n, 1)))[..., 0].astype("float32")
    expected = np.stack([exactly(a, each) for each in b])
    plain = scipy.linalg.solve_triangular(a, b.T, lower=True).T
    assert relative_errors(plain, expected).max() > 1e-3
    x, info = solve_lower(a[None], b)
    assert_accurate(x, expected, info)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_columns_get_extra_precision_where_they_need_it(backend, dtype):
    """The inverses grow from member to member, and the last ones have extreme rows or columns."""
    skip_unless_native(backend)
    rng, n, limits = np.random.default_rng(0), 17, np.finfo(dtype)
    growth = np.linspace(1, limits.eps ** (-0.9 / n), 12)
    a = np.eye(n) - np.tri(n, k=-1) * (growth - 1)[:, None, None]
    extreme = 2.0 ** (limits.maxexp * rng.uniform(-0.4, 0.4, n))
    a = np.concatenate([a, [a[1] * extreme, a[1] * extreme[:, None]]]).astype(dtype)
    b = (a @ rng.random((n, 9))).astype(dtype)
    x, info = jax.device_get(solve_lower(a, b))
    for j in (0, 8):
        expected = np.stack(list(map(exactly, a, b[..., j])))
        assert_accurate(x[..., j], expected, jax.tree.map(lambda field, j=j: field[:, j], info))
    misses = np.linalg.norm(b - np.longdouble(a) @ x, axis=1) / np.linalg.norm(wide(b), axis=1)
    assert (misses <= 2 * info.residual + limits.eps).all()


def test_an_odd_column_changes_no_other(backend):
    skip_unless_native(backend)
    rng = np.random.default_rng(0)
    a, b = dominant(rng, 14, 17, "float32"), normal(rng, (14, 17, 9), "float32")
    usual = np.asarray(solve_lower(a, b)[0])
    factors = np.float32([1, 0, 1, 2**-100, 2**120, 1, np.nan, 1, 1])
    x, info = jax.device_get(solve_lower(a, b * factors))
    np.testing.assert_array_equal(x[..., factors == 1], usual[..., factors == 1])
    assert_close(x[..., 3:5] / factors[3:5], usual[..., 3:5])
    assert not x[..., 1].any()
    assert (info.status == np.where(np.isnan(factors), Status.NON_FINITE, 0)).all()


def test_roundings_that_all_lean_one_way_are_within_the_estimate(backend):
    """Equal terms are rounded alike, so the error of their sum grows with its length."""
    skip_unless_native(backend)
    n, a = 600, np.eye(600, dtype="float32")
    a[-1, :-1] = 1 / n
    b = np.ones((n, 1), "float32") * np.linspace(1, 2, 64, dtype="float32")
    x, info = solve_lower(a, b)
    assert_accurate(x.T, by_scipy(a[None], b[None], lower=True)[0].T, info)


@pytest.mark.parametrize("trans", "NT")
def test_scales_at_the_ends_of_the_range(backend, trans):
    skip_unless_native(backend)
    rng = np.random.default_rng(0)
    of_a, of_b = 10.0 ** np.array([[36, 36], [-36, -36], [0, -35], [30, -3], [-30, 5], [0, 37]]).T
    a = poisoned(dominant(rng, 6, 5, "float64") * of_a[:, None, None], False).astype("float32")
    b = (rng.uniform(1, 2, (6, 5)) * of_b[:, None]).astype("float32")
    x, info = solve(a, b, lower=False, trans=trans)
    assert_accurate(x, by_scipy(a, b, lower=False, trans=trans), info)


def test_a_failed_member_has_a_status_and_can_be_masked(backend):
    skip_doubles(backend)
    rng = np.random.default_rng(0)
    good, b = dominant(rng, LANE_BATCH, 6, "float64"), normal(rng, (LANE_BATCH, 6))
    a = poisoned(good, True)
    a[1, 3, 3], a[2, 4, 1], a[3, 0, 0], b[4, 5], b[5] = 0, np.nan, np.inf, np.inf, 0

    def loss(scale, a):
        x, info = solve_lower(a, scale * jnp.nan_to_num(b, posinf=0) + np.where(np.isinf(b), b, 0))
        return jnp.where(info.ok[:, None], x, 0).sum(), (x, info)

    (by_scale, by_a), (x, info) = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(1.0, a)
    assert info.status[1:5].tolist() == [Status.SINGULAR, *3 * [Status.NON_FINITE]]
    assert np.isnan(x[1:5]).all()
    ok = np.r_[0, 5:LANE_BATCH]
    expected = by_scipy(good[ok], b[ok], lower=True)
    assert_close((x[ok], by_scale), (expected, expected.sum()))
    multipliers = by_scipy(good[ok], np.ones_like(expected), lower=True, trans="T")
    assert_close(by_a[ok], np.tril(-multipliers[..., None] * expected[:, None]))
    assert not by_a[1:5].any()
    assert not np.triu(by_a, 1).any()


def test_the_other_policies_and_an_overflow(backend):
    a, b = np.array([[[1, 7], [1, 1]], [[1, 7], [1, 0]], [[1e-200, 7], [1, 1e-200]]]), np.ones(2)
    x, info = solve(a, b, lower=True, on_failure="keep")
    assert x[:2].tolist() == [[1, 0], [0, 0]]
    assert info.ok.tolist() == [True, False, False]
    with pytest.raises(Exception, match=r"(?s)\b1\b.*SINGULAR"):
        solve(a, b, lower=True, on_failure="raise")


@pytest.mark.slow
def test_the_adjoints_derivatives_with_columns_are_those_of_jax(backend):
    skip_unless_native(backend)
    rng = np.random.default_rng(0)
    a, b = dominant(rng, 2, 3, "complex128"), normal(rng, (2, 3, 2), "complex128")

    def derivatives(function):
        def loss(a, b):
            return jnp.sin(function(a, b, lower=True, trans="C")).real.sum()

        return jax.jit(lambda *at: jax.jvp(jax.grad(loss, (0, 1)), at, (a.mT, b * b)))(a, b)

    assert_close(*map(derivatives, (dense.solve_triangular, jax.scipy.linalg.solve_triangular)))


def test_empty_systems(backend):
    for a, b in [((0, 3, 3), (0, 3)), ((2, 0, 0), (2, 0)), ((1, 1), (1, 0))]:
        x, info = solve(np.ones(a), np.ones(b), lower=True)
        assert x.shape == b
        assert info.ok.all()


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((2, 3), {"lower": True}, ValueError, "pass square matrices"),
        ((3, 3), {"lower": True}, ValueError, r"b has shape \(2,\)"),
        ((2, 2), {"lower": "L"}, TypeError, "lower must be"),
        ((2, 2), {"lower": True, "trans": "H"}, ValueError, "trans is 'H'"),
    ],
)
def test_bad_arguments_are_named(shape, options, error, message):
    with pytest.raises(error, match=message):
        dense.solve_triangular(np.ones(shape), np.ones(2), **options)
