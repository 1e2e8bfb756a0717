"""getrf, getrs and getri."""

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
    assert_ratio,
    assert_rebuilds,
    assert_solves,
    choices,
    general,
    middle_batches,
    norm,
    right_hand_sides,
    run_together,
    sweep,
    wide,
)
from tests.support import each_dtype, normal


def rebuilt(lu, pivots):
    (m, n), count = lu.shape[-2:], pivots.shape[-1]
    product = (np.tril(wide(lu), -1) + np.eye(m, n))[..., :count] @ np.triu(lu)[..., :count, :]
    members = np.arange(len(lu))
    for i in reversed(range(count)):
        other = members, pivots[:, i]
        product[:, i], product[other] = product[other], product[:, i].copy()
    return product


@each_dtype
def test_getrf(backend, dtype):
    rng = np.random.default_rng(0)
    cases = [([general(rng, s, dtype)], {}) for s, _ in sweep(backend, dtype, square=False)]
    for (a,), _, (lu, pivots, info) in run_together(sla.dense.getrf, cases):
        assert_matches((lu, pivots, info), reference.getrf(a), CLEAR)
        assert_rebuilds(rebuilt(lu, pivots), a)
        # Pivots are chosen by |re| + |im|, which is within sqrt(2) of the modulus.
        assert abs(np.tril(lu, -1)).max() <= (2**0.5 if a.dtype.kind == "c" else 1)
        assert not info.any()


@each_dtype
def test_getrs(backend, dtype):
    def solve(_, *arrays, **options):
        return sla.dense.getrs(*arrays, **options)

    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, choices(trans="NTC")):
        a = general(rng, shape, dtype)
        cases.append(([a, *reference.getrf(a)[:2], right_hand_sides(rng, shape, dtype)], options))
    for (a, *arrays), options, x in run_together(solve, cases):
        assert_matches(x, reference.getrs(*arrays, **options), CLEAR)
        assert_solves(reference.transposed(a, **options), x, arrays[-1])


@each_dtype
def test_getri(backend, dtype):
    rng = np.random.default_rng(0)
    matrices = [general(rng, shape, dtype) for shape, _ in sweep(backend, dtype)]
    results = run_together(sla.dense.getri, [(reference.getrf(a)[:2], {}) for a in matrices])
    for a, (factor, _, (inverse, info)) in zip(matrices, results, strict=True):
        assert_matches((inverse, info), reference.getri(*factor), CLEAR)
        n = a.shape[-1]
        assert_ratio(wide(inverse) @ a - np.eye(n), n * norm(a) * norm(inverse), dtype)
        assert not info.any()


@pytest.mark.parametrize("batch", [1, LANE_BATCH])
def test_a_tie_goes_to_the_first_row(backend, batch):
    a = np.array([[0.5, 0, 0, 1], [-2, 1, 0, 0], [2, 3, 1, 0], [2, -5, 0, 1]])
    # The second pivot is a tie between 4 and -4. Complex sizes are |re| + |im|: 7 beats 6.
    z = np.array([[6, 1, 0], [3 + 4j, 0, 1], [-4 + 3j, 0, 0]])
    for matrix, first_pivots in [(a, [1, 2]), (z, [1])]:
        pivots = sla.dense.getrf(np.tile(matrix, (batch, 1, 1)))[1]
        np.testing.assert_array_equal(pivots[:, : len(first_pivots)], [first_pivots] * batch)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_singular_member_is_still_factored_and_has_no_inverse(backend, dtype):
    for batch, n in middle_batches(backend):
        a = all_clear(general, (batch,), n, n, dtype=dtype)
        a[2, :, [3, 5]], a[3], a[5, :, -1] = 0, 0, 0
        lu, pivots, info = jax.device_get(sla.dense.getrf(a))
        assert info.tolist() == [0, 0, 4, 1, 0, n] + [0] * (batch - 6)
        assert_rebuilds(np.delete(rebuilt(lu, pivots), 3, 0), np.delete(a, 3, 0))
        assert_matches((lu[3], pivots[3]), (a[3], np.arange(n)))
        inverse, inverse_info = sla.dense.getri(lu, pivots)
        assert_matches(inverse_info, info)
        assert_only_spoils([2, 3, 5], inverse, reference.getri(lu, pivots)[0])


def test_nan_and_infinity_stay_in_their_member(backend):
    for batch, n in middle_batches(backend):
        a = all_clear(general, (batch,), n, n)
        expected = reference.getrf(a)
        a[2, 1, 1], a[3], a[4, :, 0] = np.nan, np.nan, np.inf
        lu, pivots, info = jax.device_get(sla.dense.getrf(a))
        assert_matches((lu, pivots, info), expected, np.r_[:2, 5:batch])
        assert not np.isfinite(lu[2:5]).all((1, 2)).any()
        assert ((pivots >= 0) & (pivots < n)).all()


@pytest.mark.parametrize("trans", ["N", "T"])
def test_pivots_may_point_backwards(backend, trans):
    rng = np.random.default_rng(0)
    for batch, n in middle_batches(backend):
        lu = reference.getrf(all_clear(general, (batch,), n, n))[0]
        arrays = lu, rng.integers(n, size=(batch, n), dtype="i4"), normal(rng, (batch, n, 2))
        assert_matches(sla.dense.getrs(*arrays, trans), reference.getrs(*arrays, trans=trans))


def test_invalid_traced_pivots_spoil_their_member(backend):
    @jax.jit
    def use(lu, pivots, b):
        return sla.dense.getrs(lu, pivots, b), sla.dense.getri(lu, pivots)

    for batch, n in middle_batches(backend):
        lu, pivots, _ = reference.getrf(all_clear(general, (batch,), n, n))
        b, bad = np.ones((batch, n, 2)), pivots.copy()
        bad[2, 0], bad[3, -1], bad[4, 1], bad[5, 2] = -1, n, 2**31 - 1, -(2**31)
        x, (inverse, info) = use(lu, bad, b)
        assert_only_spoils([2, 3, 4, 5], x, reference.getrs(lu, pivots, b))
        assert_only_spoils([2, 3, 4, 5], inverse, reference.getri(lu, pivots)[0])
        assert info.tolist() == [0, 0, -2, -2, -2, -2] + [0] * (batch - 6)
