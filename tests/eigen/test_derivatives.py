"""Derivatives of `eigsh` against those of dense JAX, and what becomes of them at repeats."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.linalg import solve_triangular

import jax_sla as sla
from tests.eigen.support import GRID, hermitian_on_grid, mass_on_grid, stored, with_spectrum
from tests.support import adjoint, normal

slow = pytest.mark.slow


def ours(a, m, k=3, **options):
    return sla.eigsh(stored(a), k, None if m is None else stored(m), **({"which": "SA"} | options))


def dense(a, m, chosen=slice(3)):
    g = jnp.linalg.cholesky(m)
    w, y = jnp.linalg.eigh(
        solve_triangular(g, adjoint(solve_triangular(g, a, lower=True)), lower=True)
    )
    return w[chosen], solve_triangular(adjoint(g), y)[:, chosen]


def along_directions(find, dtype):
    """A loss of three parameters that uses values and vectors, but not the phases."""
    rng = np.random.default_rng(0)
    a, m = GRID + hermitian_on_grid(rng, dtype) / 8, mass_on_grid(rng, dtype) / 16
    da, dm = hermitian_on_grid(rng, dtype, (2, 3)) / 8
    b = normal(rng, len(a), dtype)

    def loss(t):
        w, v = find(a + jnp.tensordot(t, da, 1), m + jnp.tensordot(t, dm, 1))
        return (jnp.cos(w) + (1 + w) * abs(b @ v) ** 2).sum()

    return loss


def both_modes(loss):
    return lambda t: (jax.grad(loss)(t), jax.jacfwd(loss)(t))


@pytest.mark.parametrize(
    ("dtype", "derivative", "options", "chosen"),
    [
        ("float64", jax.hessian, {}, slice(3)),
        ("complex128", both_modes, {}, slice(3)),
        pytest.param("complex128", lambda f: jax.jacrev(jax.grad(f)), {}, slice(3), marks=slow),
        pytest.param("float64", both_modes, {"which": "LM"}, slice(-3, None), marks=slow),
        pytest.param("float64", jax.grad, {"which": "LM", "sigma": 0.0}, slice(3), marks=slow),
        pytest.param("float64", jax.grad, {"method": "lobpcg"}, slice(3), marks=slow),
    ],
)
def test_derivatives_in_both_matrices(dtype, derivative, options, chosen):
    found, expected = (
        np.asarray(jax.jit(derivative(along_directions(find, dtype)))(np.zeros(3)))
        for find in (functools.partial(ours, **options), functools.partial(dense, chosen=chosen))
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6 * abs(expected).max())


def coupling(i, j, n=4):
    return np.outer(np.eye(n)[i], np.eye(n)[j]) + np.outer(np.eye(n)[j], np.eye(n)[i])


@jax.jit
def _slopes(a, da):
    """Of some losses on the two lowest pairs: in reverse mode, and then in forward mode."""

    def losses(t):
        w, v = ours(a + t * da, None, 2)
        return {
            "first value": w[0],
            "first vector": v[0, 0] * v[1, 0],
            "sum": w.sum(),
            "projector": v[0] @ v[2],
            "second value": w[1],
        }

    return jax.jacrev(losses)(0.0), jax.jacfwd(losses)(0.0)


def slopes(values, da):
    return _slopes(np.diag(values).astype(float), da)


def test_a_simple_pair_ignores_repeats_elsewhere():
    for found in slopes([1, 3, 3, 6], coupling(0, 1) + coupling(1, 2) + coupling(0, 0)):
        np.testing.assert_allclose([found["first vector"], found["first value"]], [-1 / 2, 2])
        assert np.isnan(found["second value"])  # its cluster goes on beyond k


def test_a_loss_that_ignores_the_basis_of_a_cluster_has_a_gradient():
    for found in slopes([1, 1, 4, 6], coupling(0, 2)):
        np.testing.assert_allclose(found["projector"], -1 / 3)
    reverse, forward = slopes([1, 1, 4, 6], coupling(0, 2) + coupling(0, 1) + coupling(0, 0))
    np.testing.assert_allclose([reverse["projector"], reverse["sum"]], [-1 / 3, 2])
    for found in (reverse, forward):
        assert np.isnan([found["first value"], found["first vector"]]).all()


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5])
def test_the_gradient_of_a_projector_is_right_as_a_pair_closes(gap):
    rng = np.random.default_rng(1)
    a, da = with_spectrum(rng, [1, 1 + gap, 4, 6]), with_spectrum(rng, [1, -2, 3, 0])
    w, v = np.linalg.eigh(a)
    half = v[:, 2:] @ (v[:, 2:].T @ da @ v[:, :2] / (w[:2] - w[2:, None])) @ v[:, :2].T
    found = _slopes(a, da)[0]
    np.testing.assert_allclose(found["projector"], half[0, 2] + half[2, 0], atol=1e-5)
    np.testing.assert_allclose(found["sum"], np.trace(v[:, :2].T @ da @ v[:, :2]), atol=1e-12)


def test_a_second_derivative_is_right_or_nan_as_a_pair_closes():
    rng = np.random.default_rng(0)
    da, c = with_spectrum(rng, [1, -2, 3, 0]), with_spectrum(rng, [1, 2, -1, 0])

    def loss(v):
        return (v * (c @ v)).sum()

    second = jax.jit(jax.hessian(lambda t, a: loss(ours(a + t * da, None, 2)[1])))
    for gap in 10.0 ** -np.arange(12):
        a, h = with_spectrum(rng, [1, 1 + gap, 4, 6]), 2e-4
        near = [loss(np.linalg.eigh(a + t * da)[1][:, :2]) for t in (-h, 0, h)]
        if gap >= 1e-3 or not np.isnan(second(0.0, a)):
            np.testing.assert_allclose(second(0.0, a), np.diff(near, 2)[0] / h**2, atol=1e-4)


@slow
def test_the_second_derivative_of_a_clusters_sum():
    da = coupling(0, 2) + coupling(0, 1)
    total = lambda t: ours(np.diag([1.0, 1, 4, 6]) + t * da, None, 2)[0].sum()  # noqa: E731
    np.testing.assert_allclose(jax.jit(jax.grad(jax.grad(total)))(0.0), -2 / 3)


def test_values_take_no_solve_and_a_failed_member_can_be_masked():
    def loss(scale):
        members = stored(jnp.stack([GRID * scale, GRID * scale + np.eye(len(GRID), k=1)]))
        (w, _), info = sla.eigsh(members, 1, which="SA", return_info=True)
        return jnp.where(info.ok, w[:, 0], 0).sum()

    gradient = jax.jit(jax.grad(loss))
    np.testing.assert_allclose(gradient(2.0), np.linalg.eigvalsh(GRID)[0])
    counts = [jax.jit(f).lower(2.0).as_text().count("stablehlo.while") for f in (loss, gradient)]
    assert counts[0] == counts[1]
