"""Derivatives by finite differences, as a reference for JAX's."""

import jax
import numpy as np

from tests.support import normal

_STEP = 2.0**-8


def random_like(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: normal(rng, leaf.shape, leaf.dtype), tree)


def pairing(cotangents, tangents):
    """JAX's convention for complex numbers: the real part, with no conjugate."""
    pairs = zip(jax.tree.leaves(cotangents), jax.tree.leaves(tangents), strict=True)
    return sum((x * y).real.sum() for x, y in pairs)


def along(direction, function):
    """The derivative of a scalar function of arrays, by differences of sixth order."""

    def derivative(*arrays):
        def at(t):
            return function(*(a + t * _STEP * d for a, d in zip(arrays, direction, strict=True)))

        return sum(c * (at(t) - at(-t)) for t, c in [(1, 45), (2, -9), (3, 1)]) / (60 * _STEP)

    return derivative


def weighted(function, weights):
    return lambda *arrays: pairing(weights, function(*arrays))


def assert_gradient(gradients, scalar, arrays):
    """In a random direction for each array."""
    for k, gradient in enumerate(jax.device_get(gradients)):
        assert (gradient.shape, gradient.dtype) == (arrays[k].shape, arrays[k].dtype)
        direction = [d * (i == k) for i, d in enumerate(random_like(arrays, 7))]
        expected = along(direction, scalar)(*arrays)
        np.testing.assert_allclose(pairing(gradient, direction[k]), expected, rtol=1e-8, atol=1e-10)
