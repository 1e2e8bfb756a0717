"""Matrices, sweeps and LAPACK's acceptance criteria, for the tests of the dense routines."""

import functools
import itertools

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._native.backends import NATIVE, PORTABLE
from tests.dense import reference
from tests.support import DTYPES, adjoint, assert_close, normal

# Enough members for the lane kernels, and no multiple of a lane count.
LANE_BATCH = 19
# The lane kernels work in tiles of 4. Large matrices and tiny batches go to LAPACK.
SQUARES = [
    *((LANE_BATCH, n, n) for n in (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 33, 66)),
    *((batch, n, n) for batch, n in [(16, 127), (1, 1), (1, 6), (2, 37), (3, 150)]),
]
OBLONGS = [
    *((LANE_BATCH, m, n) for m, n in [(5, 1), (7, 4), (13, 8), (40, 5), (67, 30)]),
    *((LANE_BATCH, m, n) for m, n in [(1, 5), (2, 3), (4, 9), (8, 17), (6, 35)]),
    *[(1, 3, 7), (2, 210, 140), (2, 90, 200)],
]
# For the back ends that are slow to compile.
FEW_SQUARES = [(LANE_BATCH, 9, 9), (2, 70, 70)]
FEW_RECTANGLES = [(LANE_BATCH, 9, 5), (2, 37, 70)]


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


def choices(**values):
    """Every combination of these keyword arguments."""
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def sweep(backend, dtype, options=({},), square=True):
    """Pairs of a shape `(batch, m, n)` and options, which differ from one dtype to the next.

    The native back end gets every shape, and the small ones twice.
    """
    turn, count = DTYPES.index(dtype), len(options)
    if backend != NATIVE:
        shapes = FEW_SQUARES if square else FEW_RECTANGLES
        return [(s, options[(turn + i * count // 2) % count]) for i, s in enumerate(shapes)]
    return [
        (shape, options[(turn + i + j * count // 2) % count])
        for i, shape in enumerate(SQUARES if square else SQUARES + OBLONGS)
        for j in range(1 if count == 1 or shape[1] * shape[2] > 2000 else 2)
    ]


def right_hand_sides(rng, shape, dtype):
    """Columns for matrices of this shape: one, a few, or more than a tile."""
    return normal(rng, (*shape[:-1], rng.choice([1, 1, 2, 3, 4, 5, 9, 21])), dtype)


def run_together(function, cases):
    """Yields `(arrays, options, function(*arrays, **options))` for each case, from one program."""
    operands, options = zip(*cases, strict=True)

    def program(operands):
        return [function(*each, **given) for each, given in zip(operands, options, strict=True)]

    return zip(operands, options, jax.device_get(jax.jit(program)(operands)), strict=True)


def general(rng, shape, dtype, shuffle=True):
    """Odd members are Gaussian. Even ones are `CLEAR`: well conditioned, with no close calls.

    Rounding cannot change a pivot or a sign in those, so their factors can be compared.
    """
    a, (m, n) = normal(rng, shape, dtype), shape[-2:]
    for member in a.reshape(-1, m, n)[CLEAR]:
        member += (m + n + 8) * np.eye(m, n) * rng.choice([-1, 1], n)
        if shuffle:
            rng.shuffle(member)
    return a


CLEAR = slice(None, None, 2)


def positive_definite(rng, shape, dtype):
    root = general(rng, shape, dtype)
    return hermitian_part(root @ adjoint(root) + np.eye(shape[-1], dtype=dtype))


def indefinite(rng, shape, dtype):
    """The `CLEAR` members hide large blocks that call for each kind of pivot."""
    a, n = normal(rng, shape, dtype), shape[-1]
    for member in a.reshape(-1, n, n)[CLEAR]:
        rows = list(rng.permutation(n))
        while rows:
            i, size = rows.pop(), rng.choice([-8, 8]) * (n + 4)
            j = rows.pop() if rows and rng.random() < 0.7 else i
            member[j, j] += size * rng.integers(2)
            member[i, j] += 2 * size
    return hermitian_part(a)


def hermitian_part(a):
    return (a + adjoint(a)) / 2


def poisoned(a, lower, diagonal=False):
    """`a` with NaN where a routine that is told `lower` must not read."""
    is_read = np.tri(a.shape[-1], k=-diagonal, dtype=bool)
    return np.where(is_read if lower else is_read.T, a, np.nan)


def wide(a):
    return np.asarray(a, np.result_type(a.dtype, np.float64))


def norm(a):
    """The 1-norm of each member."""
    return abs(wide(a)).sum(-2).max(-1)


def assert_ratio(residual, scale, dtype):
    """The criterion of LAPACK's test suite: under 30 unit roundoffs of the scale."""
    ratio = norm(residual) / scale / (np.finfo(dtype).eps / 2)
    assert (ratio < 30).all(), f"ratios {ratio} for a residual of shape {residual.shape}"


def assert_rebuilds(product, a):
    assert_ratio(product - a, max(a.shape[-2:]) * norm(a), a.dtype)


def assert_solves(a, x, b):
    """Column by column."""
    assert (x.shape, x.dtype) == (b.shape, b.dtype)
    residual, x = (each.mT[..., None] for each in (b - wide(a) @ x, x))
    assert_ratio(residual, norm(a)[..., None] * norm(x), b.dtype)


def assert_matches(found, expected, members=...):
    """Integers are equal int32, and numbers agree to rounding."""
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if theirs.dtype.kind == "i":
            np.testing.assert_array_equal(ours[members], theirs[members].astype("i4"), strict=True)
        else:
            assert ours.dtype == theirs.dtype
            assert_close(ours[members], theirs[members])


def assert_only_spoils(members, found, expected):
    """These members are all NaN, and the rest are as expected."""
    is_spoilt = np.isin(np.arange(len(expected)), members)
    assert np.isnan(np.asarray(found)[is_spoilt]).all()
    assert_matches(found, expected, ~is_spoilt)


def middle_batches(backend):
    """`(batch, n)` for tests that spoil members from 2 on: one for each kind of kernel."""
    return [(LANE_BATCH, 6), (LANE_BATCH, 21), (7, 150)] if backend == NATIVE else [(7, 6)]


def all_clear(make, batch, *shape, dtype="float64", seed=0):
    """`CLEAR` matrices only."""
    return make(np.random.default_rng(seed), (*batch, 2, *shape), dtype)[..., 0, :, :]


# The source of each routine's matrix, and the factorisation that comes between.
_SOURCES = {
    "getrf": (general, None),
    "getrs": (general, reference.getrf),
    "getri": (general, reference.getrf),
    "potrf": (positive_definite, None),
    "potrs": (positive_definite, reference.potrf),
    "trtrs": (positive_definite, None),
    "hetrf": (indefinite, None),
    "hetrs": (indefinite, reference.hetrf),
    "geqrf": (general, None),
    "orgqr": (general, reference.geqrf),
    "ormqr": (general, reference.geqrf),
    "gerqf": (general, None),
    "ormrq": (general, reference.gerqf),
}
ROUTINES = list(_SOURCES)
WITH_RIGHT_HAND_SIDE = ["getrs", "potrs", "trtrs", "hetrs", "ormqr", "ormrq"]


def example(name, batch=(), b_batch=None, n=5, k=2, dtype="float64"):
    """Ours, the reference, and arguments for both."""
    make, factor = _SOURCES[name]
    arrays = [all_clear(make, batch, n, n, dtype=dtype)]
    if factor:
        arrays = list(factor(*arrays)[: 1 if name == "potrs" else 2])
    options = {"lower": False} if name == "trtrs" else {}
    if name in WITH_RIGHT_HAND_SIDE:
        shape = (*(batch if b_batch is None else b_batch), n, k)
        arrays.append(normal(np.random.default_rng(1), shape, dtype))
    ours, theirs = getattr(sla.dense, name), getattr(reference, name)
    if options:
        ours, theirs = functools.partial(ours, **options), functools.partial(theirs, **options)
    return ours, theirs, arrays


def embedded(block, n):
    """In the corner of an identity matrix, so that small cases can share one compiled shape."""
    block = np.asarray(block)
    a = np.tile(np.eye(n), (*block.shape[:-2], 1, 1))
    a[..., : block.shape[-2], : block.shape[-1]] = block
    return a


def in_batches(function, batch, *arrays, **options):
    """Calls with one batch size, which decides the kernel, until all members are done."""
    count = len(arrays[0])
    picks = np.resize(np.arange(count), (-(-count // batch), batch))
    results = jax.device_get([function(*(a[pick] for a in arrays), **options) for pick in picks])
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
