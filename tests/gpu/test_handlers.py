"""What the handlers ask of the vendors' libraries, seen by test doubles of those."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from jax_sla._native.gpu import target_name
from tests.dense.support import assert_matches, example
from tests.gpu.support import RUN_ERRORS, calls_of

# For each routine, what NVIDIA is asked for 67 small matrices, and for 2 large ones.
NVIDIA_CALLS = {
    "getrf": (["getrfBatched 67"], ["getrf 1"] * 2),
    "getrs": (["getrsBatched 67"], ["getrs 1"] * 2),
    "getri": (["getriBatched 67"], ["getrs 1"] * 2),
    "potrf": (["potrfBatched 67"], ["potrf 1"] * 2),
    "potrs": (["trsmBatched 67"] * 2, ["trsm 1"] * 4),
    "trtrs": (["trsmBatched 67"], ["trsm 1"] * 2),
    "geqrf": (["geqrfBatched 67"], ["geqrf 1"] * 2),
    "gerqf": (["geqrfBatched 67"], ["geqrf 1"] * 2),
    "orgqr": ([], ["orgqr 1"] * 2),
    "ormqr": ([], ["ormqr 1"] * 2),
}
each_routine = pytest.mark.parametrize("name", NVIDIA_CALLS)


def compiled_example(name, batch, b_batch=None, **sizes):
    """A function without arguments that runs the routine, and what it should give."""
    ours, theirs, arrays = example(name, batch, b_batch, **sizes)
    compiled = jax.jit(ours).lower(*arrays).compile()
    return lambda: jax.device_get(compiled(*arrays)), theirs(*arrays)


def solver_calls(double, run):
    return [each for each in calls_of(double, run) if each.startswith(("trsm", *NVIDIA_CALLS))]


@each_routine
def test_the_routines_that_are_called(double, name):
    expected = NVIDIA_CALLS[name]
    if double.platform == "rocm" and not name.startswith("or"):
        theirs = "trsm" if name == "trtrs" else name
        expected = [f"{theirs} 67"], [f"{theirs} 2"]
    sizes = (67, 5), (2, 520 if name == "potrf" else 130)
    for (batch, n), calls in zip(sizes, expected, strict=True):
        assert solver_calls(double, compiled_example(name, (batch,), n=n)[0]) == calls


def test_a_shared_matrix_is_one_member_with_many_columns(double):
    run, expected = compiled_example("getrs", (1,), (5000,), k=1)
    assert solver_calls(double, run) == ["getrs 1"]
    assert_matches(run(), expected)


@pytest.mark.parametrize(
    ("batch", "k", "members"), [(65537, 1, [65535, 2]), (3, 1025, [3, 3]), (2, 65537, [1] * 4)]
)
def test_calls_are_split_at_the_limits(double, batch, k, members):
    ours, _, _ = example("trtrs")
    a, b = np.arange(1.0, batch + 1)[:, None, None], np.ones((batch, 1, k))
    with double.watching() as calls:
        np.testing.assert_array_equal(ours(a, a * b)[0].round(12), b)
    assert [int(each.split()[1]) for each in calls if each.startswith("trsm")] == members


def test_pieces_reuse_their_scratch(double):
    def blocks(k):
        calls = calls_of(double, compiled_example("getrs", (9,), n=2, k=k)[0])
        return [each for each in calls if each.startswith("scratch")]

    assert blocks(1) == blocks(5000) != []


@each_routine
@pytest.mark.parametrize(("batch", "n"), [(3, 4), (1, 70)])
def test_every_call_may_fail(double, name, batch, n):
    """Each failure is a Python error that leaks nothing, and the next run is sound."""
    run, expected = compiled_example(name, (batch,), n=n)
    run()
    handles = double.handles_created
    status = r"(CUBLAS|CUSOLVER)_STATUS_\w+ \(\d+\)|rocblas_status_\w+ \(6\)|LaunchFailure \(719\)"
    calls = calls_of(double, run)
    assert calls
    for position, call in enumerate(calls, 1):
        cause = "no room for a workspace of" if call.startswith("scratch") else status
        with pytest.raises(RUN_ERRORS, match=f"jax_sla: .*({cause})"):
            calls_of(double, run, failing_call=position)
        assert_matches(run(), expected)
    assert double.handles_created == handles


def test_each_device_and_stream_has_its_own_handle(double):
    run, expected = compiled_example("potrf", (3,))
    before = double.handles_created
    for _ in range(2):
        for device, stream in [(5, 0), (6, 0), (6, 1)]:
            with double.watching(device=device, stream=stream):
                assert_matches(run(), expected)
    assert double.handles_created == before + 3


def test_a_handle_that_cannot_be_made_or_attached(double):
    run, expected = compiled_example("potrf", (3,))
    before = double.handles_created
    for failing_call, cause in [(2, "[cC]reate"), (3, "[sS]et_?[sS]tream")]:
        with pytest.raises(RUN_ERRORS, match=f"{cause}.* failed with"):
            calls_of(double, run, device=7, failing_call=failing_call)
    with double.watching(device=7):
        assert_matches(run(), expected)
    assert double.handles_created == before + 1


def test_threads_share_the_pool(double):
    run, expected = compiled_example("geqrf", (40,), n=12)
    start, before = threading.Barrier(4), double.handles_created

    def work(_):
        start.wait()
        return [run() for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(work, range(4)):
            assert_matches(results, [expected] * 50)
    assert double.handles_created <= before + 4


def call_directly(double, handler, operands, results, **attributes):
    """Each operand and result is a shape and a dtype. The operands are never filled."""
    name = target_name(double.platform, handler)
    types = [jax.ShapeDtypeStruct(*each) for each in results]
    aliases = {0: 0} if operands[0] == results[0] else {}
    attributes = {key: np.int64(x) if type(x) is int else x for key, x in attributes.items()}

    def program():
        arrays = [double.untouched(*each) for each in operands]
        return jax.ffi.ffi_call(name, types, input_output_aliases=aliases)(*arrays, **attributes)

    return jax.block_until_ready(jax.jit(program)())


@pytest.mark.parametrize(
    ("m", "n", "what"),
    [(2**31, 1, "rows"), (1, 2**31, "columns"), (2**16, 2**15, "entries in one matrix")],
)
def test_a_size_beyond_32_bits_is_refused(double, m, n, what):
    a, tau = ((m * n,), "f4"), ((min(m, n),), "f4")
    with pytest.raises(RUN_ERRORS, match=f"{what} is 2147483648, and the GPU's libraries take"):
        call_directly(double, "geqrf", [a], [a, tau], rows=m, columns=n)


@pytest.mark.parametrize(
    ("b", "lu", "pivots", "shared_axes", "complaint"),
    [
        ((3, 4), (3, 15), (3, 4), 0, "wrong shape"),
        ((3, 4), (3, 16), (3, 3), 0, "wrong shape"),
        ((3, 5), (3, 16), (3, 4), 0, "wrong shape"),
        ((3, 4), (2, 16), (2, 4), 0, "differ in their batch shape"),
        ((2, 3, 4), (1, 3, 16), (1, 3, 4), 1, "must come last"),
    ],
)
def test_buffers_of_the_wrong_shape_are_refused(double, b, lu, pivots, shared_axes, complaint):
    operands = [(b, "f4"), (lu, "f4"), (pivots, "i4")]
    attributes = {"rows": 4, "columns": 1, "transpose": False, "conjugate": False}
    with pytest.raises(RUN_ERRORS, match=complaint):
        call_directly(
            double,
            "getrs",
            operands,
            operands[:1],
            shared_axes=np.uint64(shared_axes),
            **attributes,
        )
