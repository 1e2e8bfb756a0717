"""Sums and products in twice the precision, against exact fractions."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla._checks.extra_precision import sums_of_runs, two_product, two_sum
from jax_sla._checks.products import times_precisely
from tests.support import normal


def exact(*arrays):
    """Their sum."""
    return sum(np.vectorize(lambda x: Fraction(float(x)), "O")(np.asarray(a)) for a in arrays)


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_compiler_cannot_lose_the_rounding_errors(dtype):
    """It would fuse a product into a sum, and combine constants."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    a, b, c = (normal(rng, (3, 5, 50)) * np.exp2(rng.integers(-9, 9, (3, 5, 50)))).astype(dtype)
    tenth = np.array(0.1, dtype)

    @jax.jit
    def results(a, b, c):
        constant = jnp.asarray(tenth)
        sums = two_sum(a * b, c), two_sum(a, constant)
        products = two_product(a, b), two_product(a * constant, constant)
        return (*sums, *products), times_precisely(a, b[0])

    with jax.enable_x64(dtype == "float64"):
        pairs, image = jax.device_get(results(a, b, c))
    sums = exact(a * b, c), exact(a, tenth)
    products = exact(a) * exact(b), exact(a * tenth) * exact(tenth)
    for pair, expected in zip(pairs, (*sums, *products), strict=True):
        np.testing.assert_array_equal(exact(*pair), expected)
    errors = abs(exact(*image) - exact(a) @ exact(b[0])).astype(float)
    assert (errors < 4 * limits.eps**2 * (abs(a) @ abs(b[0]))).all()


def test_complex_products():
    a, x = normal(np.random.default_rng(0), (2, 7, 3), "complex64")
    wide_a, wide_x = a.astype(complex), x.astype(complex)
    results = jax.jit(lambda a, x: (two_product(a, x), times_precisely(a, x[0])))(a, x)
    for pair, expected in zip(results, (wide_a * wide_x, wide_a @ wide_x[0]), strict=True):
        np.testing.assert_allclose(np.array(pair, complex).sum(0), expected, rtol=0, atol=1e-12)


def test_sums_of_runs():
    keys, values = np.repeat([0, 3, 4, 9], [3, 1, 1000, 2]), np.full(1006, 0.1, "float32")
    values[:3] = 1e8, 1, -1e8
    sums = jax.jit(sums_of_runs)(keys, values)[np.array([0, 3, 4, 1004])]
    np.testing.assert_array_equal(sums, np.float32([1, 0.1, 100, 0.2]))
