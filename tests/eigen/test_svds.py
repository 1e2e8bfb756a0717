"""`svds` against NumPy and dense JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.eigen.support import bounds, compiled, stored, wide
from tests.public_matrices import needs_matrices, read
from tests.support import adjoint, normal

slow = pytest.mark.slow
PARTS = {"LM": slice(3), "SM": slice(-3, None)}


def with_values(rng, shape, values, dtype="float64"):
    u, v = (np.linalg.qr(normal(rng, (size, len(values)), dtype))[0] for size in shape)
    return ((u * values) @ adjoint(v)).astype(dtype)


def assert_triplets(found, a, which):
    (u, s, vh), info = found
    assert info.ok, sla.Status(int(info.status))
    exact = np.linalg.svd(wide(a), compute_uv=False)
    slack = bounds(s.dtype)[0] * exact[PARTS[which]].max() + 64 * np.finfo(s.dtype).eps * exact[0]
    np.testing.assert_allclose(s, exact[PARTS[which]], rtol=0, atol=slack)
    for left, matrix, right in ((u, a, adjoint(vh)), (adjoint(vh), adjoint(a), u)):
        np.testing.assert_allclose(adjoint(left) @ left, np.eye(3), atol=1e-5)
        np.testing.assert_allclose(matrix @ right, left * s, atol=bounds(s.dtype)[0] * exact[0])


@pytest.mark.parametrize(
    ("which", "shape", "dtype"),
    [
        ("LM", (20, 14), "float64"),
        ("SM", (20, 14), "float64"),
        pytest.param("SM", (14, 20), "complex128", marks=slow),
        pytest.param("SM", (14, 14), "float32", marks=slow),
        pytest.param("LM", (14, 20), "complex64", marks=slow),
    ],
    ids=str,
)
def test_spectra_with_repeats_zeros_and_a_wide_range(which, shape, dtype):
    rng, digits = np.random.default_rng(0), 10 if np.finfo(dtype).bits == 64 else 3
    for values in (
        rng.uniform(1, 2, 14),
        np.repeat(np.arange(1.0, 8), 2),
        np.logspace(0, -digits, 14),
        np.r_[0, 0, rng.uniform(1, 2, 12)],
        np.r_[1, np.zeros(13)],
        1e20 * rng.uniform(1, 2, 14),
    ):
        a = with_values(rng, shape, values, dtype)
        assert_triplets(compiled(sla.svds, 3, which=which)(stored(a)), a, which)


@pytest.mark.parametrize(
    ("which", "dtype", "derivative"),
    [
        ("LM", "float64", jax.grad),
        pytest.param("LM", "complex128", jax.hessian, marks=slow),
        pytest.param("SM", "complex128", jax.hessian, marks=slow),
    ],
)
def test_derivatives(which, dtype, derivative):
    a, da, weights = normal(np.random.default_rng(0), (3, 9, 6), dtype)

    def dense(a):
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return u[:, PARTS[which]], s[PARTS[which]], vh[PARTS[which]]

    def slope(find):
        def loss(t):
            u, s, vh = find(a + t * da)
            return (weights * ((u * jnp.cos(s)) @ vh)).real.sum()

        return jax.jit(derivative(loss))(0.0)

    np.testing.assert_allclose(slope(lambda a: sla.svds(stored(a), 3, which)), slope(dense), 1e-6)


def test_derivatives_at_small_values_that_are_repeated_or_tiny():
    rng = np.random.default_rng(0)
    da, weights = normal(rng, (2, 9, 6))

    def losses(u, s, vh):
        return jnp.stack([(weights * (u @ vh)).sum(), s[-1]])

    @jax.jit
    def slopes(a):
        def along(t):
            return losses(*sla.svds(stored(a + t * da), 3, "SM"))

        return jax.jacrev(along)(0.0), jax.jacfwd(along)(0.0)

    a, h = with_values(rng, (9, 6), [5, 4, 3, 2, 1, 1]), 1e-6
    near = [np.linalg.svd(a + t * da, full_matrices=False) for t in (-h, h)]
    change = np.diff([losses(u[:, 3:], s, vh[3:])[0] for u, s, vh in near])[0]
    np.testing.assert_allclose(slopes(a)[0], [change / (2 * h), np.nan], rtol=1e-6)
    # Their squares cannot be told apart.
    assert np.isnan(slopes(with_values(rng, (9, 6), [5, 4, 3, 0.2, 2e-10, 1e-10]))).all()


@slow
@needs_matrices
@pytest.mark.parametrize(
    ("name", "which"), [("well1850", "SM"), ("lp_e226", "LM"), ("west0479", "SM")]
)
def test_public_matrices(name, which):
    a = read(f"{name}.mtx")
    assert_triplets(sla.svds(a, 3, which, return_info=True), a.toarray(), which)
