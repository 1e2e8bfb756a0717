"""The differentiable functions with references in NumPy, and derivatives by differences."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pytest
import scipy.linalg

from jax_sla import dense
from jax_sla._native.backends import NATIVE, PORTABLE
from tests.dense.support import all_clear, general, hermitian_part, positive_definite
from tests.support import adjoint, normal


def sampled(backend, cases, *few):
    """Every case on the native back end, and a few on those that are slow to compile."""
    return list(cases if backend == NATIVE else few)


def skip_doubles(backend):
    """The vendors' test doubles would compile the same composed forms as the portable back end."""
    if backend not in (NATIVE, PORTABLE) and jax.default_backend() == "cpu":
        pytest.skip("covered by the portable back end")


def skip_unless_native(backend):
    if backend != NATIVE:
        pytest.skip("covered by the native back end, which is the fastest to compile")


def pseudo_solve(a, b):
    return (np.linalg.pinv(a) @ b[..., None])[..., 0]


def _cholesky(a, lower):
    return np.linalg.cholesky(hermitian_part(a), upper=not lower)


def _cho_solve(c, b, lower):
    c = np.tril(c) if lower else adjoint(np.triu(c))
    return pseudo_solve(c @ adjoint(c), b)


def scipy_rq(a, mode="economic"):
    pairs = [scipy.linalg.rq(member, mode=mode) for member in a.reshape(-1, *a.shape[-2:])]
    return tuple(np.reshape(x, (*a.shape[:-2], *x[0].shape)) for x in zip(*pairs, strict=True))


def dominant_corners(rng, shape, dtype):
    """The first and the last square are well conditioned, and no reflector's sign is in doubt."""
    a, (m, n) = normal(rng, shape, dtype), shape[-2:]
    return a + (m + n + 8) * (np.eye(m, n) + np.eye(m, n, n - m) / 2).astype(dtype)


class Function(NamedTuple):
    ours: Callable
    reference: Callable
    shape: tuple[int, int] = (4, 4)
    b_shape: tuple[int, ...] | None = None
    make: Callable = general

    def arguments(self, batch=(), dtype="float64"):
        arrays = [all_clear(self.make, batch, *self.shape, dtype=dtype)]
        if self.b_shape:
            arrays.append(normal(np.random.default_rng(1), (*batch, *self.b_shape), dtype))
        return tuple(arrays)


def _on_a_triangle(ours, reference, lower, **details):
    both = (functools.partial(each, lower=lower) for each in (ours, reference))
    return Function(*both, make=positive_definite, **details)


FUNCTIONS = {
    "solve": Function(dense.solve, pseudo_solve, b_shape=(4,)),
    "solve_columns": Function(dense.solve, np.linalg.solve, b_shape=(4, 2)),
    "lstsq_tall": Function(dense.lstsq, pseudo_solve, (4, 3), (4,)),
    "lstsq_wide": Function(dense.lstsq, pseudo_solve, (3, 4), (3,)),
    "inv": Function(dense.inv, np.linalg.inv),
    "slogdet": Function(dense.slogdet, np.linalg.slogdet),
    "cholesky": _on_a_triangle(dense.cholesky, _cholesky, True),
    "cholesky_upper": _on_a_triangle(dense.cholesky, _cholesky, False),
    "cho_solve": _on_a_triangle(dense.cho_solve, _cho_solve, True, b_shape=(4,)),
    "cho_solve_upper": _on_a_triangle(dense.cho_solve, _cho_solve, False, b_shape=(4,)),
    "qr_tall": Function(dense.qr, np.linalg.qr, (4, 3), make=dominant_corners),
    "qr_wide": Function(dense.qr, np.linalg.qr, (3, 4), make=dominant_corners),
    "rq_tall": Function(dense.rq, scipy_rq, (4, 3), make=dominant_corners),
    "rq_wide": Function(dense.rq, scipy_rq, (3, 4), make=dominant_corners),
}


def random_like(tree, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: normal(rng, leaf.shape, leaf.dtype), tree)


def pairing(cotangents, tangents):
    """JAX's convention for complex numbers: the real part, with no conjugate."""
    pairs = zip(jax.tree.leaves(cotangents), jax.tree.leaves(tangents), strict=True)
    return sum((x * y).real.sum() for x, y in pairs)


def along(direction, function, step=2.0**-9):
    """The derivative of a scalar function of arrays, by differences of sixth order."""

    def derivative(*arrays):
        def at(t):
            return function(*(a + t * step * d for a, d in zip(arrays, direction, strict=True)))

        return sum(c * (at(t) - at(-t)) for t, c in [(1, 45), (2, -9), (3, 1)]) / (60 * step)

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
