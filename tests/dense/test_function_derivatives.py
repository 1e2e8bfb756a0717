"""Derivatives against differences of NumPy's functions, and where there are none."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla import dense
from jax_sla._native.backends import NATIVE
from tests.dense.differences import along, assert_gradient, pairing, random_like, weighted
from tests.dense.functions import FUNCTIONS, pseudo_solve
from tests.dense.support import (
    LANE_BATCH,
    all_clear,
    general,
    skip_doubles,
    skip_unless_native,
    wide,
)
from tests.support import assert_close, normal

# Without jit each primitive is compiled once, however many derivatives use it.
primitive_by_primitive = jax.disable_jit

BATCH = (LANE_BATCH,)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_order_in_both_modes(backend, name):
    skip_unless_native(backend)
    function = FUNCTIONS[name]
    arrays = function.arguments(BATCH, "complex128")
    v, w = random_like(arrays, 1), random_like(arrays, 2)
    weights = random_like(function.reference(*arrays), 3)
    ours, reference = weighted(function.ours, weights), weighted(function.reference, weights)

    def forward(f, direction):
        return lambda *arrays: jax.jvp(f, arrays, direction)[1]

    def reverse(f, direction):
        return lambda *arrays: pairing(jax.grad(lambda each: f(*each))(arrays), direction)

    first, second = along(v, reference), along(w, along(v, reference))
    with primitive_by_primitive():
        for inner in (forward, reverse):
            np.testing.assert_allclose(inner(ours, v)(*arrays), first(*arrays), rtol=1e-9)
            for outer in (forward, reverse):
                found = outer(inner(ours, v), w)(*arrays)
                np.testing.assert_allclose(found, second(*arrays), rtol=1e-6)


def test_gradients_are_those_of_jax(backend):
    """In a real dtype, and for one matrix, which goes to LAPACK."""
    a, b = FUNCTIONS["cholesky"].arguments()[0], np.arange(4.0)

    def loss(linalg, a, b):
        total = jnp.sin(linalg.cholesky(a)).sum() + jnp.sin(linalg.qr(a[:, :3])[0]).sum()
        if backend == NATIVE:
            total += (linalg.solve(a, b) ** 2).sum() + linalg.inv(a)[0, 1] + linalg.slogdet(a)[1]
        return total

    ours, theirs = (jax.grad(functools.partial(loss, each), (0, 1)) for each in (dense, jnp.linalg))
    assert_close(jax.jit(ours)(a, b), jax.jit(theirs)(a, b))


def cholesky_solve(a, b, **options):
    c, info = dense.cholesky(a, **options)
    return dense.cho_solve(c, b), info


MASKABLE = {
    "solve": dense.solve,
    "lstsq_tall": lambda a, b, **options: dense.lstsq(a[..., :3], b, **options),
    "lstsq_wide": lambda a, b, **options: dense.lstsq(a[:, :3], b[:, :3], **options),
    "inv": lambda a, b, **options: dense.inv(a, **options),
    "cholesky": lambda a, b, **options: dense.cholesky(a, **options),
    "cholesky_solve": cholesky_solve,
    "slogdet": lambda a, b, **_: (dense.slogdet(a)[1], None),
    "qr": lambda a, b, **_: (dense.qr(a[..., :3])[0], None),
    "rq": lambda a, b, **_: (dense.rq(a[..., :3])[1], None),
}


@pytest.mark.parametrize("name", MASKABLE)
def test_a_failed_member_can_be_masked_and_is_otherwise_nan(backend, name):
    """Member 1 is singular and member 2 holds NaN. A parameter moves every entry of all."""
    skip_unless_native(backend)
    good, b = FUNCTIONS["cho_solve"].arguments(BATCH, "complex128")
    bad = good.copy()
    bad[1], bad[2, 1, 1] = 0.1 * np.outer([1, 2, 3, 7], [1, 2, 3, 7]), np.nan
    is_ok = ~np.isin(np.arange(len(b)), [1, 2])

    def results(a, t):
        return MASKABLE[name](a + t * (np.eye(4) + 1), b + t, return_info=True)[0]

    def masked(a, t):
        x = results(a, t)
        x = jnp.where(is_ok.reshape(-1, *[1] * (x.ndim - 1)), x, 0)
        return (x * x + x).real.sum()

    def derivatives(a):
        first = jax.grad(functools.partial(masked, a))
        return jax.jvp(first, (0.0,), (1.0,)), jax.grad(first)(0.0)

    with primitive_by_primitive():
        assert_close(derivatives(bad), derivatives(good))
        tangent = jax.jvp(functools.partial(results, bad), (0.0,), (1.0,))[1]
        gradient = jax.grad(lambda a: results(a, 0.0).real.sum())(bad)
    for found in (tangent, gradient):
        has_nan = np.isnan(found).reshape(len(b), -1).any(1)
        np.testing.assert_array_equal(has_nan, ~is_ok)
        # What is not NaN does not depend on the matrix.
        assert not np.nan_to_num(found[1:3]).any()


@pytest.mark.parametrize("name", ["qr", "rq"])
def test_only_the_further_part_of_a_complete_q_has_no_derivative(backend, name):
    skip_unless_native(backend)
    function = FUNCTIONS["qr_tall" if name == "qr" else "rq_wide"]
    arrays = function.arguments(BATCH, "complex128")
    complete = functools.partial(function.ours, mode="complete")

    def reduced(a):
        left, right = complete(a)
        return (left[..., :3], right[:, :3]) if name == "qr" else (left[..., 1:], right[:, 1:])

    weights = random_like(function.reference(*arrays), 3)
    with primitive_by_primitive():
        gradient = jax.grad(weighted(reduced, weights))(*arrays)
        left, right = jax.jvp(complete, arrays, arrays)[1]
        assert np.isnan(jax.grad(lambda a: sum(x.sum() for x in complete(a)).real)(*arrays)).all()
    assert_gradient([gradient], weighted(function.reference, weights), arrays)
    dq, dr = (left[..., 3], right[:, 3]) if name == "qr" else (right[:, 0], left[..., 0])
    assert np.isnan(dq).all()
    assert not dr.any()


def test_rank_deficiency_is_found_at_any_scale(backend):
    skip_doubles(backend)
    rng, count = np.random.default_rng(0), 400
    a = normal(rng, (count, 7, 3)) @ normal(rng, (count, 3, 4))
    a[::2] = all_clear(general, (count // 2,), 7, 4)
    a = np.float32(a * np.exp2(rng.integers(-60, 60, (count, 1, 4))))
    dq, _ = jax.jvp(dense.qr, (a,), (a * normal(rng, a.shape, "float32"),))[1]
    assert np.isnan(dq[1::2]).all()
    assert np.isfinite(dq[::2]).all()


def test_the_backward_solve_on_the_saved_factor(backend):
    """It is linear in the cotangent, or NaN. Member 1 is singular, and LU fails on member 2."""
    skip_doubles(backend)
    rng, n = np.random.default_rng(0), 40
    a = all_clear(general, BATCH, n, n, dtype="complex64")
    a[1], a[2] = 1, (np.eye(n) - np.tri(n, k=-1)) * 1j
    a[2, :, -1] = rng.uniform(1, 2, n)
    b = normal(rng, (*BATCH, n), "complex64")
    with primitive_by_primitive():
        solve = functools.partial(dense.solve, on_failure="keep")
        _, pull_back = jax.vjp(solve, 1e-20 * a, 1e-20 * b)
        tiny, zero, huge = (jax.device_get(pull_back(scale * b)) for scale in (1e-20, 0, 1e25))
    is_ok = np.arange(len(a)) != 1
    x, adjoint = (pseudo_solve(wide(each), b)[is_ok] for each in (a, a.mT))
    assert_close([each[is_ok] for each in tiny], [-adjoint[..., None] * x[:, None], adjoint])
    assert all(np.isnan(each[1]).all() for each in tiny)
    assert not any(each.any() for each in zero)
    assert all(np.isnan(each).all() for each in huge)
