"""Random shapes and sparse, badly scaled entries, judged by backward error alone."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla._native.backends import NATIVE
from tests.dense.support import assert_rebuilds, assert_solves, hermitian_part, wide
from tests.support import DTYPES, adjoint, normal


@jax.jit
def solve_each_way(general, indefinite, definite, b):
    dense = sla.dense
    return (
        dense.getrs(*dense.getrf(general)[:2], b),
        dense.hetrs(*dense.hetrf(indefinite)[:2], b),
        dense.potrs(dense.potrf(definite)[0], b),
    )


@jax.jit
def rebuild_each_way(a):
    dense, (m, n) = sla.dense, a.shape[-2:]
    (qr, left), (rq, right) = dense.geqrf(a), dense.gerqf(a)
    return (
        dense.ormqr(qr, left, jax.numpy.triu(qr)),
        dense.ormrq(rq, right, jax.numpy.triu(rq, n - m), "R"),
    )


@pytest.fixture(scope="module")
def shapes(backend):
    """`(dtype, batch, n, k)`. Only the native back end compiles quickly enough for many."""
    if backend != NATIVE:
        return st.just(("complex64", 5, 7, 3))
    return st.tuples(*map(st.sampled_from, (DTYPES, range(1, 50), range(1, 41), range(1, 12))))


@settings(max_examples=25)
@given(st.data(), st.integers(0, 2**32), st.floats(0.1, 1), st.integers(0, 6))
def test_factors_are_backward_stable(shapes, data, seed, density, decades):
    dtype, batch, n, k = data.draw(shapes)
    rng, shape = np.random.default_rng(seed), (batch, n, n)
    entries = normal(rng, shape, dtype) * (rng.random(shape) < density)
    # A hidden permutation keeps the matrix regular.
    entries += normal(rng, shape, dtype) * rng.permutation(np.eye(n, dtype=bool))
    gram = wide(entries) @ adjoint(entries) + np.eye(n)
    scales = 10 ** rng.uniform(-decades / 2, decades / 2, (batch, n, 1))
    matrices = [
        entries * scales,
        *(hermitian_part(a * scales * scales.mT) for a in (entries, gram)),
    ]
    matrices, b = [a.astype(dtype) for a in matrices], normal(rng, (batch, n, k), dtype)
    for a, x in zip(matrices, jax.device_get(solve_each_way(*matrices, b)), strict=True):
        assert_solves(a, x, b)
    oblong = (b * scales).astype(dtype)
    for product in jax.device_get(rebuild_each_way(oblong)):
        assert_rebuilds(product, oblong)
