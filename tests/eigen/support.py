"""Eigenproblems that share a compiled program, and their dense references."""

import functools

import jax
import numpy as np
import scipy.linalg

import jax_sla as sla
from tests.support import adjoint, grid, normal

# Large enough for the CPU's own iteration.
SIDE = 11
GRID = grid(SIDE).toarray()


def bounds(dtype):
    """The target and the worst error of an ok answer."""
    return (1e-7, 1e-4) if np.finfo(dtype).bits == 64 else (1e-4, 1e-2)


@functools.cache
def _pattern(shape, mask):
    return sla.Pattern(*np.nonzero(np.frombuffer(mask, bool).reshape(shape)), shape)


def stored(dense, mask=None):
    """Matrices on one pattern. By default it is the grid's for that size, and else full."""
    shape = dense.shape[-2:]
    if mask is None:
        mask = GRID if shape == GRID.shape else np.ones(shape)
    pattern = _pattern(shape, (mask != 0).tobytes())
    return sla.SparseMatrix(pattern, dense[..., pattern.row, pattern.col])


@functools.cache
def compiled(function, k, **options):
    return jax.jit(functools.partial(function, k=k, return_info=True, **options))


def random_on_grid(rng, dtype="float64", batch=()):
    return normal(rng, (*batch, *GRID.shape), dtype) * (GRID != 0)


def hermitian_on_grid(rng, dtype="float64", batch=()):
    a = random_on_grid(rng, dtype, batch)
    return a + adjoint(a)


def mass_on_grid(rng, dtype="float64", batch=()):
    m = hermitian_on_grid(rng, dtype, batch)
    return m + (1 + abs(m).sum(-1))[..., None] * 2 * np.eye(len(GRID), dtype=dtype)


def with_spectrum(rng, values, dtype="float64"):
    q = np.linalg.qr(normal(rng, (len(values), len(values)), dtype))[0]
    a = (q * values) @ adjoint(q)
    return ((a + adjoint(a)) / 2).astype(dtype)


def wide(array):
    return np.asarray(array, np.result_type(array.dtype, np.float64))


def ranks(w, which="LM", sigma=None):
    if sigma is not None:
        return abs(w - sigma)
    signs = {"S": 1, "L": -1}
    return signs[which[0]] * (abs(w) if which[1] == "M" else w.real)


def assert_pairs(found, a, m=None, worst=None, **wanted):
    """The values are the wanted ones, and each vector lies in the space of its cluster."""
    (w, v), info = found
    target, limit = bounds(w.dtype)
    assert info.ok, sla.Status(int(info.status))
    error = worst or (target if info.status == sla.Status.SUCCESS else limit)
    w, v, m = wide(w), wide(v), np.eye(len(a)) if m is None else wide(m)
    exact, vectors = scipy.linalg.eigh(wide(a), m)
    chosen = np.sort(exact[np.argsort(ranks(exact, **wanted), kind="stable")[: len(w)]])
    floor = 8 * np.finfo(found[0][0].dtype).eps * abs(exact).max()
    slack = error * abs(chosen).max() + floor
    np.testing.assert_allclose(w, chosen, rtol=0, atol=slack)
    np.testing.assert_allclose(adjoint(v) @ m @ v, np.eye(len(w)), atol=error)
    is_far = abs(exact[:, None] - w) > max(slack, floor / error)
    assert np.linalg.norm(is_far * (adjoint(vectors) @ m @ v), axis=0).max() <= 2 * error


def members(found):
    count = len(found[1].status)
    return [jax.tree.map(lambda each, i=i: np.asarray(each)[i], found) for i in range(count)]
