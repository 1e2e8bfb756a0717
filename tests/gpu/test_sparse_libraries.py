"""Direct solves by cuDSS and rocSOLVER: their checks, the analyses that are kept, and errors."""

import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla import Status
from jax_sla._native import gpu, sparse_libraries
from tests.accuracy import assert_accurate_both_ways, ill_conditioned, weakly_held_graph
from tests.gpu import doubles
from tests.gpu.support import RUN_ERRORS, calls_of, preferring_the_library
from tests.pairs import each_value
from tests.support import (
    METHODS,
    adjoint,
    assert_close,
    backward_error,
    dense_solve,
    implemented,
    needs_pivoting,
    path_laplacian,
    solver_on,
    solvers,
    system,
    tridiagonal,
    with_gradients,
)


@pytest.fixture
def library(vendor):
    """Makes a method use the vendor's library."""
    if reason := sparse_libraries.obstacle(vendor):
        pytest.skip(f"there is no sparse library: {reason}")
    name = "cudss" if vendor == "cuda" else "rocsolver"
    return lambda method="lu": implemented(method, name)


def count(calls, name):
    return sum(call.split()[1:2] == [name] for call in calls)


def compiled(method, n=7, batch=2):
    A, b = system("cholesky", batch=(batch,), n=n)
    solve = jax.jit(lambda A, b: sla.solve(A, b, method)).lower(A, b).compile()
    return lambda: assert_close(solve(A, b), dense_solve(A.todense(), b))


@each_value(method=METHODS, dtype=["float64", "float32", "complex64", "complex128"])
def test_solves_and_their_adjoints(vendor, library, method, dtype):
    A, _ = system(method, dtype, (3,), n=12)
    b = np.arange(72).reshape(3, 12, 2).astype(dtype) * (1j + 2 if "complex" in dtype else 1)

    def both(A, b):
        F = sla.factor(A, library(method))
        return F.solve(b, return_info=True), F.H.solve(b, return_info=True)

    if vendor == "rocm" and "complex" in dtype:
        with pytest.raises(ValueError, match="only real numbers"):
            both(A, b)
        return
    dense = np.asarray(A.todense(), complex if "complex" in dtype else float)
    for matrix, (x, info) in zip([dense, adjoint(dense)], jax.jit(both)(A, b), strict=True):
        assert_close(x, np.linalg.solve(matrix, b))
        assert not info.pivoted.any()
        assert info.iterations.max() <= 1


@pytest.mark.many_barriers
def test_ill_conditioned_systems_are_refined_to_the_target(library):
    A, b, units = ill_conditioned("lu", "float32", count=8)
    assert_accurate_both_ways(A, b, library(), units)
    assert_accurate_both_ways(*weakly_held_graph("float64", count=2), library("cholesky"))


def test_one_round_of_the_probe_clears_a_matrix_only_by_a_margin(library):
    """Their condition numbers are about 1 / (64 eps) and 1 / (8 eps)."""
    dense = np.ones((2, 2, 2)) + np.diag([0, 1]) * np.array([2.0**-44, 2.0**-47])[:, None, None]
    x, info = sla.solve(dense, dense[..., 0], library(), return_info=True)
    assert info.pivoted.tolist() == [False, True]
    assert_close(x, np.array([[1.0, 0], [1, 0]]))


def test_empty_systems(library):
    empty = sla.SparseMatrix(sla.Pattern([], [], (0, 0)), np.zeros(0))
    x, info = sla.solve(empty, np.zeros((0, 2)), library(), return_info=True)
    assert (x.shape, info.ok.tolist()) == ((0, 2), [True, True])


def test_gradients(library):
    A, b = system(batch=(3,))
    found = with_gradients(solver_on(A.pattern, library()))
    assert_close(found(A.values, b), with_gradients(solvers(A.pattern)[1])(A.values, b))


def test_each_member_has_its_own_status(library):
    good, path = tridiagonal(5), path_laplacian(5)
    dense = np.stack([good * np.nan, -good, tridiagonal(5, upper=-0.5), path, good])
    b = np.array([1.0, 0, 0, 0, -1])  # in the range of the singular one
    by_lu, by_cholesky = (
        sla.solve(dense, b, library(method), return_info=True) for method in ("lu", "cholesky")
    )
    names = [[Status(each).name for each in info.status] for _, info in (by_lu, by_cholesky)]
    assert names[0] == ["NON_FINITE", "SUCCESS", "SUCCESS", "SINGULAR", "SUCCESS"]
    assert names[1][:3] == ["NON_FINITE", "NOT_POSITIVE_DEFINITE", "NOT_SYMMETRIC"]
    assert names[1][3] in ("NOT_POSITIVE_DEFINITE", "SINGULAR")
    for x, info in (by_lu, by_cholesky):
        assert np.isnan(x[~info.ok]).all()
        assert_close(x[4], dense_solve(good, b))


def test_a_member_that_needs_pivoting_gets_it(library):
    dense, b = np.stack([np.eye(40), needs_pivoting()]), np.ones((2, 40))
    x, info = sla.solve(dense, b, library(), return_info=True)
    assert info.ok.all()
    assert backward_error(dense, x, b) < 4 * np.finfo(float).eps


@pytest.mark.parametrize("suffix", ["", "_lu", "_cholesky", "_ldlt"])
def test_the_batch_functions_take_the_names_of_cudss(vendor, library, suffix):
    A, b = system("cholesky", batch=(2,))
    layout = A.pattern.row, A.pattern.col, A.shape
    if vendor == "rocm":
        with pytest.raises(ValueError, match=r"cuDSS|only on the platform 'cuda'"):
            sla.spsolve_batch_same_layout(A.values, *layout, b, f"cudss{suffix}")
        return
    x = sla.spsolve_batch_same_layout(A.values, *layout, b, f"cudss{suffix}")
    assert_close(x, dense_solve(A.todense(), b))
    mixed = [(A.values[0], *layout), (np.array([4.0]), [0], [0], (1, 1))]
    found = sla.spsolve_batch_different_layout(mixed, [b[0], np.ones(1)], f"cudss{suffix}")
    assert_close(found, [x[0], np.array([0.25])])


def test_a_factor_meant_for_the_library_serves_our_kernel_too(library):
    A, b = system(batch=(3,), n=9)
    with preferring_the_library():
        F = sla.factor(A)
    x, info = F.solve(b, return_info=True)
    assert not info.pivoted.any()
    assert_close(x, dense_solve(A.todense(), b))


@pytest.mark.parametrize("method", ["lu", "cholesky"])
def test_only_lu_without_a_transposed_solve_factors_twice(double, library, method):
    can_transpose = double.platform == "cuda"
    calls = calls_of(double, compiled(library(method), batch=1))
    assert count(calls, "factorisation") == (2 if method == "lu" and not can_transpose else 1)


def test_a_few_analyses_are_kept_for_each_device(double, library):
    runs = [compiled(library(), n) for n in range(5, 11)]

    def analyses(run, device=11):
        return count(calls_of(double, run, device=device), "analysis")

    assert [analyses(run) for run in runs] == [1] * 6
    live = double.live_objects
    assert [analyses(run) for run in runs[::-1]] == [0, 0, 0, 0, 1, 1]
    assert double.live_objects == live
    assert count(calls_of(double, runs[0], device=11, stream=1), "analysis") == 1


def test_kept_analyses_make_room_for_a_new_one(double, library):
    if double.platform != "cuda":
        pytest.skip("only cuDSS keeps its factors")
    first, second = (calls_of(double, compiled(library(), n), device=99) for n in (7, 8))
    assert (count(first, "analysis"), count(second, "analysis")) == (1, 2)


def test_threads_never_share_an_analysis(library):
    runs, start = [compiled(library(), n) for n in (7, 8)], threading.Barrier(4)

    def work(thread):
        start.wait()
        for _ in range(20):
            runs[thread % 2]()
        return thread

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 1, 2, 3]


@pytest.mark.many_barriers
def test_every_call_may_fail(double, library):
    """Each failure is a Python error with the vendor's status, and leaks nothing."""
    run, first = compiled(library("cholesky"), batch=1), 1000
    before = double.live_objects
    calls = calls_of(double, run, device=first)
    of_an_analysis = double.live_objects - before
    status = r"CUDSS_STATUS_INTERNAL_ERROR \(6\)|rocblas_status_\w+ \(6\)|LaunchFailure \(719\)"
    assert count(calls, "analysis") == 1
    for position, call in enumerate(calls, 1):
        before = double.live_objects
        cause = "no room for a workspace of" if call.startswith("scratch") else status
        with pytest.raises(RUN_ERRORS, match=f"jax_sla: .*({cause})"):
            calls_of(double, run, device=first + position, failing_call=position)
        calls_of(double, run, device=first + position)
        assert double.live_objects == before + of_an_analysis


@pytest.mark.many_barriers
@pytest.mark.slow
def test_a_batch_past_65535(vendor, library):
    if vendor != "cuda":
        pytest.skip("rocSOLVER takes members one by one")
    scales = np.arange(1.0, 65538)[:, None]
    A = sla.SparseMatrix(sla.Pattern([0], [0], (1, 1)), scales)
    np.testing.assert_allclose(sla.solve(A, [1], library("cholesky")) * scales, 1, rtol=1e-15)


@pytest.mark.parametrize("unknown", ["0.7", "0.8", "1.1"])
def test_an_unknown_version_of_cudss_is_refused(double, unknown):
    assert doubles.load("cuda").use_cudss(unknown) == f"it is version {unknown}, not 1.0"


def test_the_reason_why_cudss_does_not_load(monkeypatch, tmp_path):
    def refuse(handle):
        raise ValueError("it is version 1.1, not 1.0")

    def attach(use_cudss):
        extension = types.SimpleNamespace(use_cudss=use_cudss)
        return sparse_libraries.attach_cudss(gpu.RUNTIMES[1], extension)

    monkeypatch.setattr(gpu, "wheel_library", lambda *_: None)
    monkeypatch.setattr(sparse_libraries, "_CUDSS", str(tmp_path / "missing.so"))
    assert attach(refuse).startswith('it is not installed; `pip install "nvidia-cudss-cu12==1.0.*"')
    monkeypatch.setattr(sparse_libraries, "_CUDSS", np._core._multiarray_umath.__file__)
    assert "does not load: it is version 1.1" in attach(refuse)
    assert attach(lambda handle: "1.0") is None
