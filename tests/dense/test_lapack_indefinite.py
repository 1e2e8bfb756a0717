"""hetrf and hetrs."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.dense import reference
from tests.dense.support import (
    CLEAR,
    LANE_BATCH,
    all_clear,
    assert_matches,
    assert_only_spoils,
    assert_rebuilds,
    assert_solves,
    choices,
    indefinite,
    middle_batches,
    poisoned,
    right_hand_sides,
    run_together,
    sweep,
    wide,
)
from tests.support import adjoint, each_dtype

TRIANGLES = choices(lower=[True, False])
each_triangle = pytest.mark.parametrize("lower", [True, False])


@reference.batched(2, 1)
def rebuilt(ld, pivots, lower):
    """Undoes the steps, last first."""
    n = len(ld)
    if not lower:
        mirrored = np.flip(np.sign(pivots) * (n + 1) - pivots)
        return np.flip(rebuilt(np.flip(ld), mirrored, lower=True))
    ld, end = wide(ld), n
    a = np.zeros_like(ld)
    while end:
        start = end - (2 if pivots[end - 1] < 0 else 1)
        block = ld[start:end, start:end]
        columns = np.vstack([np.eye(end - start), ld[end:, start:end]])
        a[start:, start:] += columns @ (block + adjoint(np.tril(block, -1))) @ adjoint(columns)
        rows = [end - 1, abs(pivots[end - 1]) - 1]
        a[rows] = a[rows[::-1]]
        a[:, rows] = a[:, rows[::-1]]
        end = start
    return a


@each_dtype
def test_hetrf(backend, dtype):
    rng, plan = np.random.default_rng(0), sweep(backend, dtype, TRIANGLES)
    matrices = [indefinite(rng, shape, dtype) for shape, _ in plan]
    cases = [([poisoned(a, **given)], given) for a, (_, given) in zip(matrices, plan, strict=True)]
    results = run_together(sla.dense.hetrf, cases)
    for a, (_, options, (ld, pivots, info)) in zip(matrices, results, strict=True):
        expected = reference.hetrf(a, **options)
        assert_matches((ld, pivots, info), expected, CLEAR)
        if np.finfo(dtype).bits == 64:  # then no call is close
            assert_matches(pivots, expected[1])
        assert_rebuilds(rebuilt(ld[-4:], pivots[-4:], **options), a[-4:])
        assert not info.any()


@each_dtype
def test_hetrs(backend, dtype):
    def solve(_, *arrays, **options):
        return sla.dense.hetrs(*arrays, **options)

    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, TRIANGLES):
        a, b = indefinite(rng, shape, dtype), right_hand_sides(rng, shape, dtype)
        ld, pivots, _ = reference.hetrf(a, **options)
        cases.append(([a, poisoned(ld, **options), pivots, b], options))
    for (a, *arrays), options, x in run_together(solve, cases):
        assert_matches(x, reference.hetrs(*arrays, **options), CLEAR)
        assert_solves(a, x, arrays[-1])


@each_triangle
def test_ties_zero_pivots_nan_and_scales(backend, lower):
    for batch, n in middle_batches(backend):
        a = all_clear(indefinite, (batch,), n, n)
        a[0] *= 2.0**600
        a[1] *= 2.0**-600
        a[2], a[3] = 0, np.diag(np.where(np.isin(np.arange(n), [1, 4]), 0, 2))
        # Rows 2 and 3 tie in the first column that is eliminated.
        a[4], first = np.diag(np.r_[0, np.full(n - 2, 4), 0]), 0 if lower else -1
        a[4, first, 2:4] = a[4, 2:4, first] = 2, -2
        a[4, -1 - first, -1 - first] = 1
        expected = reference.hetrf(a, lower=lower)
        a[5, first, first] = np.nan
        found = jax.device_get(sla.dense.hetrf(a, lower))
        for member in np.r_[:5, 6:batch]:
            assert_matches(found, expected, member)
        assert found[2][2:6].tolist() == ([1, 2, 0, 1] if lower else [n, 5, 0, n])
        assert found[1][4, first] == 3


def test_the_imaginary_part_of_the_diagonal_is_ignored(backend):
    a = all_clear(indefinite, (LANE_BATCH,), 6, 6, dtype="complex128")
    assert_matches(sla.dense.hetrf(a + 500j * np.eye(6)), reference.hetrf(a))


@each_triangle
def test_invalid_traced_pivots_spoil_their_member(backend, lower):
    solve = jax.jit(sla.dense.hetrs, static_argnums=3)
    for batch, n in middle_batches(backend):
        ld, pivots, _ = reference.hetrf(all_clear(indefinite, (batch + 4,), n, n), lower=lower)
        b, bad = np.ones((batch + 4, n, 2)), pivots.copy()
        bad[2:10] = np.arange(1, n + 1)
        bad[2, 1], bad[3, 0], bad[4, :2], bad[5, 2:4] = 0, n + 1, -n - 1, -(2**31)
        bad[6, 0], bad[7, -1], bad[8, 1:3], bad[9, 1:4] = -1, -n, (-2, -3), -4
        expected = reference.hetrs(ld, pivots, b, lower=lower)
        assert_only_spoils(range(2, 10), solve(ld, bad, b, lower), expected)
