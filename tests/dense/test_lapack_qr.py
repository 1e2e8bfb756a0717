"""geqrf, orgqr, ormqr, gerqf and ormrq."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.dense import reference
from tests.dense.support import (
    CLEAR,
    assert_matches,
    assert_ratio,
    assert_rebuilds,
    choices,
    general,
    middle_batches,
    norm,
    right_hand_sides,
    run_together,
    sweep,
    wide,
)
from tests.support import adjoint, each_dtype, normal

each_factorisation = pytest.mark.parametrize("name", ["geqrf", "gerqf"])


def matrices(name, rng, shape, dtype):
    """The large entries of `CLEAR` members are those whose signs decide the reflectors."""
    a = general(rng, shape, dtype, shuffle=False)
    return a if name == "geqrf" else np.flip(a, (-2, -1))


def assert_unitary(q, dtype):
    assert_ratio(adjoint(wide(q)) @ q - np.eye(q.shape[-1]), q.shape[-2], dtype)


def assert_factors(name, a, factor, tau, scales=1):
    """`a` has columns (for RQ, rows) of these scales, and each must be reproduced at its own."""
    m, n = a.shape[-2:]
    if name == "geqrf":
        q = reference.orgqr(wide(factor), wide(tau), mode="complete")
        product = q @ (np.triu(factor) / scales)
    else:
        q = reference.orgrq(wide(factor), wide(tau))
        product = (np.triu(factor, n - m) / scales) @ q
    assert_rebuilds(product, (a / scales).astype(a.dtype))
    assert_unitary(q, a.dtype)


@each_dtype
@each_factorisation
def test_factorisations(backend, name, dtype):
    rng, plan = np.random.default_rng(0), sweep(backend, dtype, square=False)
    cases = [([matrices(name, rng, shape, dtype)], {}) for shape, _ in plan]
    for (a,), _, found in run_together(getattr(sla.dense, name), cases):
        assert_matches(found, getattr(reference, name)(a), CLEAR)
        assert_factors(name, a, *found)


@each_dtype
def test_orgqr(backend, dtype):
    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, choices(mode=["reduced", "complete"]), False):
        qr, tau = reference.geqrf(normal(rng, shape, dtype))
        if len(cases) % 3 == 0:
            tau = tau[:, : 1 + tau.shape[1] // 2]
        is_read = np.tri(*shape[1:], k=-1, dtype=bool) & (np.arange(shape[2]) < tau.shape[1])
        cases.append(([np.where(is_read, qr, np.nan), tau], options))
    for (qr, tau), options, q in run_together(sla.dense.orgqr, cases):
        assert_matches(q, reference.orgqr(np.nan_to_num(qr), tau, **options))
        assert_unitary(q, dtype)


@each_dtype
@pytest.mark.parametrize("name", ["ormqr", "ormrq"])
def test_products_with_q(backend, name, dtype):
    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, choices(trans="NTC", side="LR"), square=False):
        batch, m, n = shape
        if name == "ormqr":
            factor, tau = reference.geqrf(normal(rng, shape, dtype))
            is_read = np.tri(m, n, -1, dtype=bool)
        else:
            factor, tau = reference.gerqf(normal(rng, (batch, n, m), dtype))
            is_read = np.tri(n, m, m - n - 1, dtype=bool)
        c = right_hand_sides(rng, shape, dtype)
        arrays = np.where(is_read, factor, np.nan), tau, c if options["side"] == "L" else c.mT
        cases.append((arrays, options))
    for (factor, tau, c), options, found in run_together(getattr(sla.dense, name), cases):
        expected = getattr(reference, name)(wide(np.nan_to_num(factor)), wide(tau), c, **options)
        assert (found.shape, found.dtype) == (c.shape, c.dtype)
        assert_ratio(
            found - expected, c.shape[-2 if options["side"] == "L" else -1] * norm(c), dtype
        )


@each_dtype
@each_factorisation
def test_entries_whose_squares_overflow_or_underflow(backend, name, dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    small, huge = float(limits.tiny / limits.eps / 4), float(limits.max) / 256
    extremes = [small, 1 / small, huge, float(limits.tiny) ** 0.5, float(limits.max) ** 0.5]
    for batch, n in middle_batches(backend):
        # Five members have one scale each; the rest mix them column by column.
        scales = rng.choice([1, *extremes], (batch, 1, n))
        scales[:5] = np.reshape(extremes, (5, 1, 1))
        a = (normal(rng, (batch, n + 3, n), dtype) * scales).astype(dtype)
        if name == "gerqf":
            a, scales = a.mT, scales.mT
        assert_factors(name, a, *jax.device_get(getattr(sla.dense, name)(a)), scales)


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@each_factorisation
def test_members_with_nothing_to_reflect_and_one_with_nan(backend, name, dtype):
    for batch, n in middle_batches(backend):
        a = matrices("geqrf", np.random.default_rng(0), (2 * batch, n + 3, n), dtype)[CLEAR]
        a[2], a[3], a[4, :, 0] = 0, np.triu(a[3]), 0
        a = a if name == "geqrf" else np.flip(a.mT, (1, 2))
        expected = getattr(reference, name)(a)
        a[5, 1, 1] = np.nan
        factor, tau = jax.device_get(getattr(sla.dense, name)(a))
        assert_matches((factor, tau), expected, np.r_[:4, 6:batch])
        assert_factors(name, a[4], factor[4], tau[4])
        assert not tau[2].any()
        assert np.isnan(factor[5]).any()


def test_the_complex_names_are_the_same_functions():
    dense = sla.dense
    assert (dense.ungqr, dense.unmqr, dense.unmrq) == (dense.orgqr, dense.ormqr, dense.ormrq)
