"""Statuses, failure policies, scaling and pivot growth. Tests share shapes, and so programs."""

import math

import jax
import numpy as np
import pytest

from jax_sla import SolveError, SolveWarning, Status, dense
from jax_sla._native.backends import NATIVE
from tests.dense.functions import pseudo_solve
from tests.dense.support import (
    LANE_BATCH,
    all_clear,
    assert_only_spoils,
    assert_rebuilds,
    embedded,
    general,
    hermitian_part,
    in_batches,
    positive_definite,
    skip_doubles,
    skip_unless_native,
    wide,
)
from tests.support import (
    assert_close,
    backward_error,
    dense_solve,
    grid,
    normal,
    path_laplacian,
    tridiagonal,
)

CHECKED = {"return_info": True}


@pytest.fixture(autouse=True)
def _once_for_the_composed_forms(backend):
    skip_doubles(backend)


def setups(backend, large=False):
    """`(batch, n, dtype)` for the lane kernels and for LAPACK, or just one."""
    if backend != NATIVE:
        return [(7, 100, "float32")]
    some = [(LANE_BATCH, 100, "float32"), (LANE_BATCH, 100, "float64"), (7, 144, "float64")]
    return some if large else [(LANE_BATCH, 6, "float64"), *some[::2]]


def singular_matrices(n):
    path = path_laplacian(5)
    return [embedded(path, n), embedded(np.arange(1, 10).reshape(3, 3) / 10, n), np.zeros((n, n))]


def with_members(a, members):
    """These replace the members from 2 on."""
    a = a.copy()
    a[2 : 2 + len(members)] = members
    return a, list(range(2, 2 + len(members)))


def assert_statuses(info, *statuses):
    expected = np.zeros(len(info), int)
    expected[2 : 2 + len(statuses)] = statuses
    np.testing.assert_array_equal(info.status, expected)


def test_failures_of_solve_and_inv(backend):
    for batch, n, dtype in setups(backend):
        good, b = (
            all_clear(general, (batch,), n, n, dtype=dtype),
            np.eye(n, dtype=dtype)[[0] * batch],
        )
        a, spoilt = with_members(good, [*singular_matrices(n), embedded([[1, np.inf], [0, 1]], n)])
        statuses = [Status.SINGULAR] * 3 + [Status.NON_FINITE]
        inverse, info = dense.inv(a, **CHECKED)
        assert_statuses(info, *statuses)
        assert_only_spoils(spoilt, inverse, np.linalg.inv(good))

        expected = dense_solve(good, b).astype(dtype)
        b[3], b[6, -1] = 0, np.nan  # a matrix is singular whatever b is
        x, info = dense.solve(a, b, **CHECKED)
        assert_statuses(info, *statuses, Status.NON_FINITE)
        assert_only_spoils([*spoilt, 6], x, expected)


def test_failures_of_cholesky(backend):
    for batch, n, dtype in setups(backend):
        eps = np.finfo(dtype).eps
        faults = [
            ([[1, 2], [2, 1]], Status.NOT_POSITIVE_DEFINITE),
            ([[2, 1], [1 + 64 * eps**0.5, 2]], Status.NOT_SYMMETRIC),
            ([[1, np.nan], [0, 1]], Status.NON_FINITE),
            ([[1, 1], [1, 1]], Status.NOT_POSITIVE_DEFINITE),
        ]
        good = all_clear(positive_definite, (batch,), n, n, dtype=dtype)
        a, spoilt = with_members(good, [embedded(block, n) for block, _ in faults])
        a[0, 1, 0] *= 1 + 2 * eps  # as finite element assembly leaves it
        for lower in (True, False):
            c, info = dense.cholesky(a, lower=lower, **CHECKED)
            assert_statuses(info, *(status for _, status in faults))
            assert_only_spoils(spoilt, c, np.linalg.cholesky(good, upper=not lower))


def test_cholesky_wants_a_hermitian_matrix(backend):
    a = np.array([[[2, 1j], [-1j, 2]], [[2, 1j], [1j, 2]], [[2 + 1e-3j, 0], [0, 2]]], np.complex64)
    assert dense.cholesky(a, **CHECKED)[1].status.tolist() == [0, *[Status.NOT_SYMMETRIC] * 2]


@pytest.mark.parametrize("is_wide", [False, True])
def test_failures_and_scales_of_lstsq(backend, is_wide):
    skip_unless_native(backend)
    rng, shape = np.random.default_rng(0), (500, 6, 3)
    core = all_clear(general, shape[:1], *shape[1:])
    a, spoilt = with_members(core, normal(rng, (400, 6, 2)) @ normal(rng, (400, 2, 3)))
    a[2, :, 1], a[3, :, 0], a[3, :, 2], a[4, 5, 0] = 0, 0.1, 0.7, np.nan
    scales = np.exp2(rng.integers(-400, 400, (len(a), 3)))
    a = a * scales[:, None]
    b = normal(rng, (len(a), 3 if is_wide else 6))
    if is_wide:
        (x, info), core = dense.lstsq(a.mT, b * scales, **CHECKED), core.mT
    else:
        x, info = dense.lstsq(a, b, **CHECKED)
        x = x * scales
    assert_statuses(info, *[Status.SINGULAR] * 2, Status.NON_FINITE, *[Status.SINGULAR] * 397)
    assert_only_spoils(spoilt, x, pseudo_solve(core, b))


def test_qr_of_a_matrix_that_is_not_finite(backend):
    for batch, n, dtype in setups(backend):
        good = all_clear(general, (batch,), n, n, dtype=dtype)
        a, spoilt = with_members(good, [np.eye(n) + np.diag([x], n - 1) for x in (np.nan, np.inf)])
        for function in (dense.qr, dense.rq):
            for found, expected in zip(function(a), function(good), strict=True):
                assert_only_spoils(spoilt, found, np.asarray(expected))


def checked(function, batch, *arrays):
    return in_batches(function, batch, *arrays, **CHECKED)


def test_where_singular_starts(backend):
    rng = np.random.default_rng(0)
    for batch, n, dtype in setups(backend, large=True):
        q = np.linalg.qr(normal(rng, (4, n, n)))[0]
        spectrum = np.ones((4, 1, n))
        spectrum[:, 0, 0] = np.finfo(dtype).eps * np.array([1000, 1000, 0.01, 0.01])
        a, b = hermitian_part(q * spectrum @ q.mT).astype(dtype), normal(rng, (4, n), dtype)
        for function, arrays in [(dense.solve, (a, b)), (dense.inv, (a,))]:
            info = checked(function, batch, *arrays)[1]
            assert info.status.tolist() == [0, 0, Status.SINGULAR, Status.SINGULAR]
        c, info = checked(dense.cholesky, batch, a)
        assert info.ok[:2].all()
        assert set(info.status[2:]) <= {Status.SUCCESS, Status.NOT_POSITIVE_DEFINITE}
        assert_rebuilds((wide(c) @ c.mT)[info.ok], a[info.ok])


def test_pivot_growth(backend):
    """Partial pivoting doubles the last column at each step. The condition number is near n."""
    rng = np.random.default_rng(0)
    for batch, n, dtype in setups(backend, large=True):
        a = np.tile(np.eye(n, dtype=dtype) - np.tri(n, k=-1, dtype=dtype), (3, 1, 1))
        a[..., -1] = 1, *rng.uniform(1, 2, n - 1)
        a[1], a[2, :, -1] = a[0].T, 1
        b = normal(rng, (3, n), dtype)
        x, info = checked(dense.solve, batch, a, b)
        assert info.ok.all()
        assert backward_error(wide(a), x, b) < 5 * np.finfo(dtype).eps
        inverse, info = checked(dense.inv, batch, a)
        assert info.ok.all()
        assert_close(inverse, np.linalg.pinv(wide(a)), epsilons=10 * n)


def test_wildly_scaled_rows_and_columns(backend):
    rng = np.random.default_rng(0)
    for batch, n, dtype in setups(backend, large=True):
        bits = {"float32": 40, "float64": 330}[dtype]
        spreads = [np.tile(np.linspace(-1, 1, n), (2, 1)), rng.uniform(-1, 1, (2, n))]
        cases = [
            (core, *scales)
            for core in (tridiagonal(n), grid(math.isqrt(n)).toarray())
            for u, v in np.exp2(np.round(bits * np.array(spreads)))
            for scales in [(u, u**0), (u**0, u), (u, v), (u, u)]
        ]
        core, rows, columns = map(np.array, zip(*cases, strict=True))
        a, b = (rows[..., None] * core * columns[:, None]).astype(dtype), normal(rng, rows.shape)
        condition = np.linalg.cond(tridiagonal(n))
        x, _ = checked(dense.solve, batch, a, (rows * b).astype(dtype))
        assert_close((x * columns).astype(dtype), dense_solve(core, b), epsilons=condition)
        inverse = checked(dense.inv, batch, a)[0] * columns[..., None] * rows[:, None]
        assert_close(inverse.astype(dtype), np.linalg.inv(core), epsilons=condition)
        c = checked(dense.cholesky, batch, a[3::4])[0] / rows[3::4, :, None]
        assert_close(c.astype(dtype), np.linalg.cholesky(core[3::4]))


def test_uniform_scales_over_the_whole_range(backend):
    for batch, n, dtype in setups(backend):
        core, top = (
            all_clear(positive_definite, (), n, n, dtype=dtype) / n**2,
            np.finfo(dtype).maxexp - 30,
        )
        b = normal(np.random.default_rng(0), n, dtype)
        powers = [(0, 0), (top, top), (-top, -top), (0, top), (0, -top), (top, 0), (-top, 0)]
        a_scale, b_scale = np.exp2(powers).astype(dtype).T[..., None]
        a, ones = core * a_scale[..., None], np.ones((7, 1, 1))
        x, info = checked(dense.solve, batch, a, b * b_scale)
        assert_close(x * (a_scale / b_scale), ones[:, 0] * dense_solve(core, b))
        assert info.residual.max() < 50 * np.finfo(dtype).eps
        inverse = checked(dense.inv, batch, a)[0]
        assert_close(inverse * a_scale[..., None], ones * np.linalg.inv(core))
        c = checked(dense.cholesky, batch, a)[0]
        assert_close(c / np.sqrt(a_scale[..., None]), ones * np.linalg.cholesky(core))


def test_the_ends_of_the_range(backend):
    for batch, n, dtype in setups(backend):
        top = float(np.finfo(dtype).max) / 2
        cases = [
            ([[top**-0.7, 0], [0, top**0.7]], [top**0.7, top**-0.7]),
            ([[top, 0], [0, top]], [1, 0.5]),
            ([[0, top**-0.4], [top**-0.4, top**0.4]], [top**0.8, 1]),
            ([[top**-0.55, 0], [top**0.55, top**-0.55]], [top**-0.3, top**0.8]),
        ]
        a = np.array([embedded(block, n) for block, _ in cases], dtype)
        expected = np.array([np.pad(x, (0, n - 2)) for _, x in cases])
        x, _ = checked(dense.solve, batch, a, (a @ expected[..., None])[..., 0].astype(dtype))
        np.testing.assert_allclose(x, expected, rtol=20 * np.finfo(dtype).eps)


def test_overflow_is_a_failure_and_underflow_shows_in_the_residual(backend):
    for batch, n, dtype in setups(backend):
        large, tiny = float(np.finfo(dtype).max) ** 0.6, float(np.finfo(dtype).tiny)
        a, b = np.array([np.eye(n) / large, np.eye(n) * large], dtype), np.zeros((2, n), dtype)
        b[:, :2] = [large, 1], [large * tiny * 4, large * tiny / 4]
        x, info = checked(dense.solve, batch, a, b)
        assert info.status.tolist() == [Status.NON_FINITE, Status.SUCCESS]
        # A GPU keeps the subnormal entry that a CPU loses.
        expected = 1 / np.hypot(16, 1) if x[1, 1] == 0 else 0
        np.testing.assert_allclose(info.residual[1], expected, atol=8 * np.finfo(dtype).eps)


def test_an_eager_failure_warns_or_raises(backend):
    batch, n, dtype = setups(backend)[0]
    good = all_clear(positive_definite, (batch,), n, n, dtype=dtype)
    a, _ = with_members(good, [np.ones((n, n))])
    b = np.ones((batch, n), dtype)
    for function, arrays in [(dense.cholesky, (a,)), (dense.solve, (a, b)), (dense.inv, (a,))]:
        with pytest.warns(SolveWarning, match="system 2 .*(SINGULAR|DEFINITE)") as caught:
            assert np.isnan(function(*arrays)[2]).all()
        assert caught[0].filename == __file__
        with pytest.raises(SolveError, match="system 2"):
            function(*arrays, on_failure="raise")


def test_the_policy_under_transformations(backend):
    batch = setups(backend)[0][0]
    function, a = dense.cholesky, with_members(np.tile(np.eye(2), (batch, 1, 1)), [-np.eye(2)])[0]

    def strict(a):
        return function(a, on_failure="raise")

    with pytest.warns(SolveWarning, match="system 2"):
        jax.vmap(function, 1)(a.swapaxes(0, 1))
    with pytest.raises(SolveError, match="system 2"):
        jax.jvp(strict, (a,), (a,))
    assert np.isnan(jax.jit(function)(a)[2]).all()
    for failing in (jax.vmap(strict), jax.grad(lambda a: strict(a).sum()), lambda _: strict(a)):
        with pytest.raises(RuntimeError, match="system 2"):
            jax.jit(failing)(a).block_until_ready()
    assert_close(jax.jit(strict)(a[:2]), np.linalg.cholesky(a[:2]))


def test_keep_gives_the_last_iterate_or_zero(backend):
    batch, n, dtype = setups(backend)[0]
    eps = np.finfo(dtype).eps
    # At a distance of one eps, QR may round its pivot to zero and so have no iterate.
    members = [embedded([[1, 1], [1, 1 + 2 * eps]], n), np.full((n, n), np.nan), np.zeros((n, n))]
    a = with_members(all_clear(positive_definite, (batch,), n, n, dtype=dtype), members)[0]
    b = np.ones((batch, n), dtype)
    c = dense.cholesky(a, on_failure="keep")
    assert_close(c[2] @ c[2].T, a[2])
    assert not c[3:5].any()
    # The composed `solve` is slower to compile than `lstsq`, and fills in by the same code.
    function, a = (dense.solve, a) if backend == NATIVE else (dense.lstsq, a[..., :3])
    b[:, 3:] = 0
    x, info = function(a, b, on_failure="keep", **CHECKED)
    assert_statuses(info, Status.SINGULAR, Status.NON_FINITE, Status.SINGULAR)
    assert backward_error(a[2], x[2], b[2]) < 4 * eps
    assert not x[3:5].any()
    np.testing.assert_array_equal(info.residual[3:5], [np.nan, 1])
