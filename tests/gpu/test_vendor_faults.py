"""The faults that the vendors' libraries are known for. The doubles show them all on request."""

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla import dense
from jax_sla._dense.portable.lu import getrf_by_columns
from jax_sla._native.backends import BACKENDS, PORTABLE
from jax_sla._native.gpu import target_name
from tests.dense import reference
from tests.dense.support import (
    all_clear,
    assert_matches,
    assert_only_spoils,
    example,
    general,
    positive_definite,
)
from tests.gpu.support import preferring_the_library
from tests.support import assert_close, dense_solve, each_dtype, implemented, system


@pytest.fixture
def faulty(double):
    """Runs a function to its end on faulty libraries. Returns its results, and the calls made."""

    def run(function, *arrays):
        with double.watching(faulty=True) as calls:
            results = jax.device_get(function(*arrays))
        return results, [call.split()[0] for call in calls]

    return run


@each_dtype
@pytest.mark.parametrize("name", ["getrf", "getri", "potrf"])
def test_rocsolvers_races_never_reach_a_result(double, faulty, name, dtype):
    ours, theirs, arrays = example(name, (3,), n=9, dtype=dtype)
    found, calls = faulty(ours, *arrays)
    assert_matches(found, theirs(*arrays))
    assert double.platform == "cuda" or name not in calls


def test_without_the_extension_lu_avoids_rocsolver_too(monkeypatch):
    monkeypatch.setitem(BACKENDS, "rocm", PORTABLE)
    jax.clear_caches()
    traced = jax.jit(dense.getrf).trace(np.ones((2, 3, 3)))
    assert "getrf_ffi" not in traced.lower(lowering_platforms=("rocm",)).as_text()
    jax.clear_caches()
    for shape, dtype in [((6, 6), "complex64"), ((7, 4), "float64"), ((4, 7), "float32")]:
        a = all_clear(general, (3,), *shape, dtype=dtype)
        a[1, :, min(shape) - 1] = 0
        assert_matches(tuple(jax.jit(getrf_by_columns)(a)), reference.getrf(a))


@pytest.mark.parametrize("entry", [np.nan, -1.0, 0.0])
def test_our_stand_in_for_potrf_names_the_first_bad_pivot(faulty, entry):
    a = all_clear(positive_definite, (2,), 6, 6)
    expected, _ = reference.potrf(a)
    a[1, 3, 3], a[1, 5, 5] = entry, -1
    (c, info), _ = faulty(dense.potrf, a)
    assert info.tolist() == [0, 4]
    assert_only_spoils([1], c, expected)


def test_an_inverse_by_solves_keeps_to_the_limit_on_columns(faulty):
    a = np.eye(1030, dtype="float32") + np.eye(1030, k=1027, dtype="float32")
    pivots = np.tile(np.arange(1030, dtype="int32"), (2, 1))
    (inverse, _), _ = faulty(dense.getri, np.stack([a, a]), pivots)
    np.testing.assert_array_equal(inverse[1], 2 * np.eye(1030) - a)


@pytest.mark.parametrize(("batch", "n"), [(3, 5), (2, 70)])
def test_a_factor_of_nan_is_never_finite(double, faulty, batch, n):
    a = all_clear(general, (batch,), n, n)
    expected = reference.getrf(a)[0]
    a[1, 2, 3] = np.nan
    assert_only_spoils([1], faulty(dense.getrf, a)[0][0], expected)

    shapes = [(n * n, "f8"), (n, "i4"), (1, "i4")]
    types = [jax.ShapeDtypeStruct((batch, size), dtype) for size, dtype in shapes]
    handler = jax.ffi.ffi_call(target_name(double.platform, "getrf"), types)
    raw, _ = faulty(lambda: handler(a.reshape(batch, -1), rows=np.int64(n), columns=np.int64(n)))
    assert np.isfinite(raw[0]).all() == (double.platform == "cuda")


@pytest.fixture
def by_cudss(double):
    if double.platform != "cuda":
        pytest.skip("is about cuDSS")
    return implemented("lu", "cudss")


def test_cudss_gets_a_cleared_solution(faulty, by_cudss):
    A, _ = system(batch=(17,))
    b = np.random.default_rng(0).normal(size=(17, 7, 5))
    (x, info), _ = faulty(lambda: sla.solve(A, b, by_cudss, return_info=True))
    assert_close(x, np.linalg.solve(A.todense(), b))
    assert not info.pivoted.any()
    assert info.iterations.max() <= 1


def test_a_member_that_stops_cudss_spoils_no_other(faulty, by_cudss):
    a = np.array([[[1.0, 1, 0], [1, 1, 0], [0, 0, 0]], *[[[4, 1, 0], [1, 3, 1], [0, 1, 5]]] * 2])
    (x, info), _ = faulty(lambda: sla.solve(a, np.ones(3), by_cudss, return_info=True))
    assert info.ok.tolist() == [False, True, True]
    assert_close(x[1:], dense_solve(a[1:], np.ones((2, 3))))


def test_csrrf_is_chosen_only_where_it_is_implemented(double, faulty):
    if double.platform != "rocm":
        pytest.skip("is about rocSOLVER")
    A, b = system(batch=(2,))
    with preferring_the_library():
        x, calls = faulty(sla.solve, A, b)
    assert_close(x, dense_solve(A.todense(), b))
    assert "csrrf" not in calls
    with pytest.raises(ValueError, match="has not found rocSPARSE; use method='lu'"):
        faulty(sla.solve, A, b, implemented("lu", "rocsolver"))
