"""Triangles whose entries span many decades. Scaled, each is well conditioned. In the given units,
an unknown can hang on digits of the others that no residual holds."""

import functools
from fractions import Fraction

import jax
import numpy as np
import pytest

import jax_sla as sla

ORDER = 4
PATTERN = sla.Pattern(*np.indices((ORDER, ORDER)).reshape(2, -1), (ORDER, ORDER))


def substitute_exactly(a, b):
    x = []
    for i, (row, rest) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        known = sum(Fraction(entry) * each for entry, each in zip(row, x, strict=False))
        x.append((Fraction(rest) - known) / Fraction(row[i]))
    return list(map(float, x))


@functools.cache
def systems():
    rng, shape = np.random.default_rng(0), (4000, ORDER, ORDER)
    decades = rng.choice([8, 12, 20], (shape[0], 1, 1))
    entries = rng.choice([1, 3], shape) * 10.0 ** rng.integers(-decades, decades + 1, shape)
    a = np.tril(entries * ((rng.random(shape) < 0.8) | np.eye(ORDER, dtype=bool))).astype("float32")
    b = a.sum(-1)
    return a, b, np.array(list(map(substitute_exactly, a, b)))


SOLVERS = {
    "dense": lambda a, b: sla.dense.solve(a, b, return_info=True),
    "transposed": lambda a, b: sla.dense.solve_triangular(
        a.mT, b, lower=False, trans="T", return_info=True
    ),
    "sparse": lambda a, b: sla.solve(
        sla.SparseMatrix(PATTERN, a.reshape(len(a), -1)), b, "lu", return_info=True
    ),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_what_is_ok_is_accurate_in_the_given_units(backend, solver):
    a, b, exact = systems()
    x, info = jax.jit(SOLVERS[solver])(a, b)
    errors = abs(np.asarray(x) - exact).max(1) / abs(exact).max(1)
    assert info.ok.mean() > 0.6
    assert errors[np.asarray(info.ok)].max() < 1e-2
