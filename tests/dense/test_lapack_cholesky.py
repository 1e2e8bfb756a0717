"""potrf, potrs and trtrs."""

import numpy as np
import pytest

import jax_sla as sla
from tests.dense import reference
from tests.dense.support import (
    CLEAR,
    all_clear,
    assert_matches,
    assert_only_spoils,
    assert_rebuilds,
    assert_solves,
    choices,
    general,
    middle_batches,
    poisoned,
    positive_definite,
    right_hand_sides,
    run_together,
    sweep,
    wide,
)
from tests.support import adjoint, each_dtype

TRIANGLES = choices(lower=[True, False])


def rebuilt(c, lower):
    return wide(c) @ adjoint(c) if lower else adjoint(c) @ wide(c)


@each_dtype
def test_potrf(backend, dtype):
    rng, plan = np.random.default_rng(0), sweep(backend, dtype, TRIANGLES)
    matrices = [positive_definite(rng, shape, dtype) for shape, _ in plan]
    cases = [([poisoned(a, **given)], given) for a, (_, given) in zip(matrices, plan, strict=True)]
    results = run_together(sla.dense.potrf, cases)
    for a, (_, options, (c, info)) in zip(matrices, results, strict=True):
        assert_matches((c, info), reference.potrf(a, **options), CLEAR)
        assert_rebuilds(rebuilt(c, **options), a)
        np.testing.assert_array_equal(c, reference.triangle(c, **options))
        assert not info.any()


@each_dtype
def test_potrs(backend, dtype):
    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, TRIANGLES):
        c, _ = reference.potrf(positive_definite(rng, shape, dtype), **options)
        cases.append(([poisoned(c, **options), right_hand_sides(rng, shape, dtype)], options))
    for (c, b), options, x in run_together(sla.dense.potrs, cases):
        assert_matches(x, reference.potrs(c, b, **options), CLEAR)
        assert_solves(rebuilt(reference.triangle(c, **options), **options), x, b)


@each_dtype
def test_trtrs(backend, dtype):
    every = choices(unit_diagonal=[False, True], lower=[True, False], trans="NTC")
    rng, cases = np.random.default_rng(0), []
    for shape, options in sweep(backend, dtype, every):
        # A Gaussian triangle's inverse grows exponentially; that of an LU factor does not.
        lu, *_ = reference.getrf(general(rng, shape, dtype))
        a = lu if options["lower"] == options["unit_diagonal"] else lu.mT
        a = poisoned(a, options["lower"], options["unit_diagonal"])
        cases.append(([a, right_hand_sides(rng, shape, dtype)], options))
    for (a, b), options, (x, info) in run_together(sla.dense.trtrs, cases):
        assert_matches((x, info), reference.trtrs(a, b, **options), CLEAR)
        matrix = np.nan_to_num(a) + options["unit_diagonal"] * np.eye(a.shape[-1])
        assert_solves(reference.transposed(matrix, options["trans"]), x, b)
        assert not info.any()


@pytest.mark.parametrize("copies", [1, 7])
def test_an_indefinite_and_a_nan_member(backend, copies):
    a = np.tile([np.eye(2), [[1, 2], [2, 1]], [[np.nan, 0], [0, 1]]], (copies, 1, 1))
    c, info = sla.dense.potrf(a)
    assert info.tolist() == [0, 2, 1] * copies
    np.testing.assert_array_equal(c[::3], a[::3])


@pytest.mark.parametrize(("dtype", "lower"), [("float32", True), ("complex128", False)])
def test_potrf_names_the_first_bad_pivot(backend, dtype, lower):
    for batch, n in [*middle_batches(backend), (7, 70)]:
        a = all_clear(positive_definite, (batch,), n, n, dtype=dtype)
        expected, _ = reference.potrf(a, lower=lower)
        a[2, -1, -1] = a[3, 4, 4] = a[3, 1, 1] = -1
        a[4, -2, 0] = a[4, 0, -2] = np.nan
        a[5, 2] = a[5, :, 2] = 0
        c, info = sla.dense.potrf(a, lower)
        assert info.tolist() == [0, 0, n, 2, n - 1, 3] + [0] * (batch - 6)
        assert_only_spoils([2, 3, 4, 5], c, expected)


def test_potrf_ignores_the_imaginary_part_of_the_diagonal(backend):
    for batch, n in middle_batches(backend):
        a = all_clear(positive_definite, (batch,), n, n, dtype="complex128")
        assert_matches(sla.dense.potrf(a + 5j * np.eye(n), False), reference.potrf(a, lower=False))


@pytest.mark.parametrize("options", [{"lower": True}, {"lower": False, "trans": "C"}], ids=str)
def test_trtrs_names_the_first_zero_on_the_diagonal(backend, options):
    for batch, n in middle_batches(backend):
        a, b = all_clear(positive_definite, (batch,), n, n), np.ones((batch, n, 3))
        a[2, -1, -1] = a[3, 4, 4] = a[3, 1, 1] = 0
        x, info = sla.dense.trtrs(a, b, **options)
        assert info.tolist() == [0, 0, n, 2] + [0] * (batch - 4)
        assert_only_spoils([2, 3], x, reference.trtrs(a, b, **options)[0])


def test_a_unit_diagonal_is_never_singular(backend):
    x, info = sla.dense.trtrs([[0.0, 0], [2, 0]], [1.0, 1], lower=True, unit_diagonal=True)
    assert (x.tolist(), info) == ([1, -1], 0)
