"""What the differentiable functions return, against NumPy and SciPy."""

import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from jax_sla import Status, dense
from jax_sla._native.backends import NATIVE
from tests.dense.functions import dominant_corners, scipy_rq
from tests.dense.support import (
    CLEAR,
    LANE_BATCH,
    OBLONGS,
    SQUARES,
    assert_matches,
    assert_ratio,
    assert_rebuilds,
    assert_solves,
    general,
    norm,
    poisoned,
    positive_definite,
    right_hand_sides,
    run_together,
    sampled,
    skip_doubles,
    skip_unless_native,
    wide,
)
from tests.support import DTYPES, adjoint, assert_close, backward_error, normal

CHECKED = {"return_info": True}


def shapes_and_dtypes(backend, shapes, *few):
    """Each dtype meets every other shape on the native back end."""
    if backend != NATIVE:
        return few
    return [(s, dtype) for k, dtype in enumerate(DTYPES) for s in shapes[(k + k // 2) % 2 :: 2]]


def test_solve(backend):
    rng = np.random.default_rng(0)
    cases = [
        ((general(rng, *each), right_hand_sides(rng, *each)), CHECKED)
        for each in shapes_and_dtypes(backend, SQUARES)
    ]
    many = general(rng, (3, 9, 9), "complex64"), normal(rng, (3, 9, 1025), "complex64")
    cases.append((many, CHECKED))
    for (a, b), _, (x, info) in run_together(dense.solve, cases):
        assert (x.dtype, info.status.shape) == (a.dtype, (len(a), b.shape[-1]))
        assert info.ok.all()
        assert_close(x[CLEAR], np.linalg.solve(wide(a), b)[CLEAR])
        # The test's own residual has rounding errors too.
        assert backward_error(wide(a)[:, None], x.mT, b.mT) < 5 * np.finfo(a.dtype).eps
        assert info.residual[CLEAR].max() < 50 * np.finfo(a.dtype).eps


def test_inv(backend):
    skip_doubles(backend)
    rng = np.random.default_rng(0)
    shapes = shapes_and_dtypes(backend, SQUARES, ((3, 9, 9), "complex64"))
    cases = [((general(rng, *each),), CHECKED) for each in shapes]
    for (a,), _, (inverse, info) in run_together(dense.inv, cases):
        n = a.shape[-1]
        assert info.ok.tolist() == [True] * len(a)
        assert_matches(inverse, np.linalg.inv(a), CLEAR)
        assert_ratio(np.eye(n) - wide(a) @ inverse, n * norm(a) * norm(inverse), a.dtype)
        assert info.residual[CLEAR].max() < 50 * np.finfo(a.dtype).eps


def test_cholesky_and_cho_solve(backend):
    def both(a, b, lower):
        c, info = dense.cholesky(a, lower=lower, return_info=True)
        return (
            c,
            info,
            dense.cho_solve(c + poisoned(np.zeros(a.shape, a.dtype), lower), b, lower=lower),
        )

    rng, cases = np.random.default_rng(0), []
    few = [((3, 9, 9), "complex64")]
    for k, (shape, dtype) in enumerate(shapes_and_dtypes(backend, SQUARES, *few)):
        arrays = positive_definite(rng, shape, dtype), right_hand_sides(rng, shape, dtype)
        cases.append((arrays, {"lower": k % 3 == 0}))
    for (a, b), options, (c, info, x) in run_together(both, cases):
        assert info.ok.tolist() == [True] * len(a)
        assert_matches(c, np.linalg.cholesky(a, upper=not options["lower"]), CLEAR)
        c = wide(c if options["lower"] else adjoint(c))
        assert not np.triu(c, 1).any()
        assert_rebuilds(c @ adjoint(c), a)
        assert_solves(a, x, b)
        assert info.residual[CLEAR].max() < 50 * np.finfo(a.dtype).eps


@pytest.mark.parametrize("name", ["qr", "rq"])
def test_qr_and_rq(backend, name):
    rng, cases = np.random.default_rng(0), []
    few = [((3, 9, 5), "complex64"), ((2, 4, 7), "float64")]
    for k, each in enumerate(shapes_and_dtypes(backend, SQUARES[::2] + OBLONGS, *few)):
        a = dominant_corners(rng, *each)
        a[1::2] = normal(rng, a[1::2].shape, a.dtype)
        cases.append(((a,), {"mode": "reduced" if k % 3 else "complete"}))
    for (a,), options, found in run_together(getattr(dense, name), cases):
        if name == "qr":
            (q, r), expected = found, np.linalg.qr(a, options["mode"])
            assert not np.tril(r, -1).any()
        else:
            expected = scipy_rq(a, "full" if options["mode"] == "complete" else "economic")
            r, q = found[0], found[1].mT
            assert not np.tril(r, r.shape[-1] - r.shape[-2] - 1).any()
        assert_matches(found, expected, CLEAR)
        assert_rebuilds(wide(found[0]) @ found[1], a)
        assert_ratio(adjoint(wide(q)) @ q - np.eye(q.shape[-1]), q.shape[-2], a.dtype)


def test_lstsq(backend):
    skip_doubles(backend)
    rng = np.random.default_rng(0)
    shapes = [
        ((LANE_BATCH, 13, 8), "complex64"),
        ((LANE_BATCH, 6, 35), "float32"),
    ]
    cases = [
        ((general(rng, *each), right_hand_sides(rng, *each)), CHECKED)
        for each in sampled(backend, shapes, shapes[1])
    ]
    for (a, b), _, (x, info) in run_together(dense.lstsq, cases):
        expected = [scipy.linalg.lstsq(*pair)[0] for pair in zip(wide(a), b, strict=True)]
        assert x.dtype == a.dtype
        assert_close(x, np.stack(expected))
        residual = np.linalg.norm(b - wide(a) @ x, axis=-2) / np.linalg.norm(b, axis=-2)
        np.testing.assert_allclose(info.residual, residual, atol=50 * np.finfo(a.dtype).eps)


@pytest.mark.slow
def test_a_long_fit_in_single_precision(backend):
    skip_unless_native(backend)
    t = np.linspace(0, 1, 100_000)
    a, b = np.float32(t[:, None] ** np.arange(3)), np.float32(np.sign(np.sin(9 * t)))
    assert_close(dense.lstsq(a, b), scipy.linalg.lstsq(wide(a), b)[0])


def test_65537_systems(backend):
    skip_doubles(backend)
    k = np.arange(1, 65_538, dtype=np.float32)[:, None, None]
    a, identity = k * np.eye(2, dtype=np.float32), np.broadcast_to(np.eye(2), (len(k), 2, 2))
    assert_close(dense.solve(a, np.ones(2, np.float32)) * k[:, 0], np.ones((len(k), 2)), 4)
    assert_close(dense.cholesky(a) / np.sqrt(k), identity, 4)
    if backend == NATIVE:
        assert_close(dense.inv(a) * k, identity, 4)
    assert_close(np.matmul(*jax.device_get(dense.qr(a))) / k, identity, 4)


def test_1025_right_hand_sides(backend):
    skip_unless_native(backend)
    rng = np.random.default_rng(0)
    for shape in [(LANE_BATCH, 5, 5), (1, 140, 140)]:
        a, b = positive_definite(rng, shape, "float64"), normal(rng, (*shape[:-1], 1025))
        assert_solves(a, dense.solve(a, b), b)
        assert_solves(a, dense.cho_solve(dense.cholesky(a), b), b)


def test_empty_sizes(backend):
    skip_doubles(backend)

    def each_function(a, b):
        m, n = a.shape[-2:]
        results = [dense.lstsq(a, b), dense.qr(a, mode="complete"), dense.rq(a)]
        if m == n:
            results += [dense.inv(a), dense.cholesky(a), dense.slogdet(a), dense.cho_solve(a, b)]
        return results

    shapes = [(2, 0, 0, 1), (0, 3, 3, 1), (2, 3, 3, 0), (2, 3, 0, 1), (2, 0, 3, 1)]
    cases = [
        ((np.zeros((z, m, n)) + np.eye(m, n), np.ones((z, m, k))), {}) for z, m, n, k in shapes
    ]
    for (a, b), _, found in run_together(each_function, sampled(backend, cases, cases[0])):
        (z, m, n), k = a.shape, min(a.shape[1:])
        x = np.zeros((z, n, b.shape[-1]))
        expected = [x, np.zeros((z, m, m)) + np.eye(m), a, a[..., :k], a[:, :k]]
        if m == n:
            expected += [a, a, np.ones(z), np.zeros(z), x]
        assert_matches(found, expected)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), density=st.floats(0.2, 1), decades=st.floats(0, 30))
def test_a_random_matrix_is_solved_or_is_singular(backend, seed, density, decades):
    """Small integers make the determinant exact, and scaling changes nothing."""
    skip_doubles(backend)
    rng, shape = np.random.default_rng(seed), (67, 5, 5)
    core = rng.integers(-2, 3, shape) * (rng.random(shape) < density)
    rows, columns = np.exp2(np.round(decades * 3.3 * rng.uniform(-1, 1, (2, *shape[:-1]))))
    b = normal(rng, shape[:-1])
    x, info = dense.solve(rows[..., None] * core * columns[:, None], rows * b, return_info=True)
    is_regular = abs(np.linalg.det(core)) > 0.5
    np.testing.assert_array_equal(info.status, np.where(is_regular, 0, Status.SINGULAR))
    if is_regular.any():
        x = (np.asarray(x) * columns)[is_regular]
        # The componentwise backward error is at most 1024 eps.
        assert backward_error(core[is_regular], x, b[is_regular]) < 1024 * np.finfo(float).eps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiny_systems_easy_and_hard_side_by_side(backend, dtype):
    """Orders 2 to 4 have a kernel of their own, which leaves hard members to the general one."""
    skip_unless_native(backend)
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    for n in (2, 3, 4):
        core = rng.integers(-3, 4, (20_003, n, n)) * (rng.random((20_003, n, n)) < 0.8)
        b = normal(rng, (len(core), n), dtype)
        b[:, 1:] *= rng.random((len(core), n - 1)) < 0.9
        reach = rng.choice([0, 0, 4, limits.maxexp // 3], (2, len(core), 1))
        rows, columns = np.exp2(np.round(reach * rng.uniform(-1, 1, (2, len(core), n))))
        a, b = (rows[..., None] * core * columns[:, None]).astype(dtype), (rows * b).astype(dtype)
        x, info = jax.device_get(dense.solve(a, b, return_info=True))
        ok = abs(np.linalg.det(core)) > 0.5
        expected = np.where(ok, 0, Status.SINGULAR)
        for k in np.flatnonzero(ok & (info.status == Status.ILL_CONDITIONED)):
            # An unknown that should be 0 may have units in which even eps**2 of the others counts.
            sizes = abs(np.linalg.solve(core[k], b[k] / rows[k]))
            sizes[sizes < 100 * limits.eps * sizes.max()] = 0
            assert (
                limits.eps**2 * sizes.max() / columns[k].min() > 1e-2 * (sizes / columns[k]).max()
            )
            expected[k], ok[k] = Status.ILL_CONDITIONED, False
        np.testing.assert_array_equal(info.status, expected)
        assert np.isnan(x[~ok]).all()
        assert backward_error(core[ok], (x * columns)[ok], (b / rows)[ok]) < 1024 * limits.eps
        is_plain = ok & (reach == 0).all((0, 2))
        assert backward_error(core[is_plain], x[is_plain], b[is_plain]) < 5 * limits.eps
        assert info.residual[is_plain].max() < 1000 * limits.eps

        a[::3], b[1::9] = np.nan, np.inf
        y, spoilt = jax.device_get(dense.solve(a, b, return_info=True))
        is_kept = np.isfinite(a).all((1, 2)) & np.isfinite(b).all(1)
        np.testing.assert_array_equal(y[is_kept], x[is_kept])
        assert (spoilt.status[~is_kept] == Status.NON_FINITE).all()


@pytest.mark.parametrize(("dtype", "lower"), [("float32", True), ("float64", False)])
def test_tiny_cholesky_easy_and_hard_side_by_side(backend, dtype, lower):
    """Likewise for orders 2 to 8."""
    skip_unless_native(backend)
    rng, count = np.random.default_rng(0), 2001
    kinds = rng.choice(5, count, p=[0.9, 0.025, 0.025, 0.025, 0.025])
    for n in range(2, 9):
        g = rng.integers(-3, 4, (count, n, n - 1))
        core = g @ g.mT + np.eye(n) * (kinds != 1)[:, None, None]
        core[kinds == 2, -1, -1] = -1
        core[kinds == 3, 0, -1] += 0.1
        core[kinds == 4, 0, -1] = np.inf
        scales = np.exp2(rng.integers(-50, 50, (count, n, 1)) * (rng.random((count, 1, 1)) < 0.1))
        a = (scales * core * scales.mT).astype(dtype)
        c, info = jax.device_get(dense.cholesky(a, lower=lower, return_info=True))
        # Rounding decides the sign of a singular matrix's last pivot. Any factor must be stable.
        np.testing.assert_array_equal(info.ok[kinds != 1], kinds[kinds != 1] == 0)
        assert set(info.status[kinds == 1]) <= {Status.SUCCESS, Status.NOT_POSITIVE_DEFINITE}
        assert np.isnan(c[~info.ok]).all()
        c = ((c if lower else c.mT) / scales).astype(dtype)[info.ok]
        assert not np.triu(c, 1).any()
        assert_rebuilds(wide(c) @ c.mT, core[info.ok].astype(dtype))
