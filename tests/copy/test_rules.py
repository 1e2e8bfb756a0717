"""One set of rules, on the host and on each back end."""

import ctypes
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jax_sla as sla
from tests.copy import reference
from tests.copy.reference import KINDS
from tests.copy.support import assert_same_bytes, compiled, each_kind, in_turn, ours
from tests.gpu.support import RUN_ERRORS

A, B = np.arange(20.0), -np.arange(30.0)
WILD = [-(2**63), -(2**32), -1, 2**31 - 1, 2**31, 2**32 + 1, 2**63 - 1]
BAD = np.array([[0, 5, 9], [0, 4, 5], [2, 2, 2], [0, 0, 0]])  # entries 1 and 2 write row 5


@each_kind
@settings(max_examples=60)
@given(
    seed=st.integers(0, 99),
    changes=st.lists(
        st.tuples(st.integers(0, 23), st.integers(0, 31) | st.sampled_from(WILD)), max_size=2
    ),
)
@example(seed=0, changes=[(0, 7), (6, 7), (12, 1)])
def test_the_first_invalid_entry(backend, kind, seed, changes):
    entries = reference.valid_entries(kind, 20, 30, 6, np.random.default_rng(seed), longest=4)
    for position, value in changes:
        entries.flat[position] = value
    first = reference.first_invalid(kind, 20, 30, entries)
    *found, info = compiled(kind, on_failure="keep", return_info=True)(A, B, entries)
    assert info.first_invalid == first
    assert_same_bytes(found, reference.looped(kind, A, B, entries[:, : 6 * (first < 0)]))
    if first >= 0:
        with pytest.raises(ValueError, match=f"^entry {first} is invalid"):
            ours(kind, A, B, entries, on_failure="keep")
    else:
        assert_same_bytes(ours(kind, A, B, entries), found)


@in_turn(spread=[1, 997, 1, 1, 997])
def test_one_overlap_among_many_entries(backend, spread):
    rng, dst = np.random.default_rng(0), np.zeros(10**6, "float16")
    entries = np.stack(
        [np.zeros(1000, int), spread * rng.permutation(1000), *np.ones((2, 1000), int)]
    )
    run = compiled("copy", return_info=True)
    assert run(dst[:1], dst, entries)[1].ok
    entries[1, 900] = entries[1, 417]
    assert run(dst[:1], dst, entries)[1].first_invalid == 417


@in_turn(kind=[*KINDS, "swap", "swap within", "swap within"])
@given(entries=st.lists(st.integers(-8, 36) | st.sampled_from(WILD[2:4]), min_size=8, max_size=8))
def test_the_default_marks_the_named_destinations_and_keeps_the_rest(backend, kind, entries):
    # The first entry lies in the buffers, so there is always a NaN. The last reads outside them.
    entries = np.c_[[0, 9, 1, 0], np.reshape(entries, (4, 2)), [99, 9, 1, 0]]
    a, b = ([x, np.c_[x, x].astype("int8")] for x in (A, B))
    found = compiled(kind)(a, b, entries)
    named = reference.destinations(kind, 20, 30, entries)
    for new, old, is_named in zip(found, [a, b][-len(named) :], named, strict=True):
        np.testing.assert_array_equal(new[0], np.where(is_named, np.nan, old[0]))
        np.testing.assert_array_equal(new[1], np.where(is_named[:, None], -1, old[1]))


@pytest.mark.parametrize("return_info", [False, True])
def test_one_bad_entry_does_not_cost_a_donated_cache(backend, return_info):
    floating = "float16", "bfloat16", "float32", "complex128", "float8_e4m3fn", "float8_e5m2fnuz"
    marks = {"int32": -1, "uint8": 255, "bool": True, **dict.fromkeys(floating, np.nan)}
    old = {name: (np.arange(16).reshape(8, 2) % 3).astype(jnp.dtype(name)) for name in marks}

    def move(cache, to):
        return sla.copy_ranges(cache, None, to, [0, 0], [2, 2], return_info=return_info)

    found = jax.jit(move, donate_argnums=0)(jax.tree.map(jnp.array, old), np.array([3, 7]))
    if return_info:
        assert found[1].first_invalid == 1
        assert_same_bytes(found[0], old)
        return
    for name, mark in marks.items():
        expected = old[name].astype(complex)
        expected[[3, 4, 7]] = mark
        np.testing.assert_array_equal(np.asarray(found[name]).astype(complex), expected)


@pytest.mark.parametrize(("dtype", "start", "last"), [("int32", 29, -1), ("float32", 30, -29)])
def test_a_failure_that_no_nan_shows_is_reported(backend, dtype, start, last, capfd):
    run = jax.jit(lambda to: sla.copy_ranges(B.astype(dtype), None, to, [0], [2]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = run(np.array([start])).tolist()
    assert found == [*B[:29], last]
    if backend == "native":
        assert [each.category for each in caught] == [sla.SolveWarning]
        assert "entry 0 failed with a range" in str(caught[0].message)
    elif backend != "portable":
        ctypes.CDLL(None).fflush(None)
        assert "entry 0 of a batch of copies is invalid" in capfd.readouterr().out


@pytest.mark.cpu_kernels
def test_so_is_one_on_less_than_a_byte():
    def move(cache, to):
        return sla.copy_ranges(cache, None, to, [0], [2])

    packed = jnp.ones(4, "int4")
    for cache, start, count in [(packed, 2, 0), (packed, 3, 1), ([packed, B[:4]], 3, 0)]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            jax.device_get(jax.jit(move)(cache, np.array([start])))
        assert ["entry 0 of a batch" in str(each.message) for each in caught] == count * [True]
    with pytest.warns(sla.SolveWarning, match="entry 0 of a batch"):
        jax.device_get(jax.jit(move)([packed, B[:4]], np.array([4])))


def test_the_program_fails(backend):
    run = compiled("copy", on_failure="raise")
    assert_same_bytes(run(A, B, BAD * [1, 1, 0]), reference.looped("copy", A, B, BAD[:, :2]))
    with pytest.raises(RUN_ERRORS, match="entry 1 failed with a range"):
        jax.block_until_ready(run(A, B, BAD))


def test_an_invalid_member_spoils_only_itself(backend):
    batch = np.stack([BAD * [1, 1, 0], BAD, BAD * [0, 0, 1]])

    def run(**options):
        return jax.jit(jax.vmap(lambda entries: ours("copy", A, B, entries, **options)))(batch)

    assert run(return_info=True)[1].first_invalid.tolist() == [-1, 1, -1]
    assert np.argwhere(np.isnan(run()[0])).tolist() == [[1, row] for row in (0, 1, 4, 5, 6)]
    with pytest.raises(RUN_ERRORS, match=r"entry \(1, 1\) failed"):
        jax.block_until_ready(run(on_failure="raise"))


def test_the_report_is_set_on_every_call_of_a_loop(backend):
    def step(b, entries):
        b, info = ours("copy", A, b, entries, on_failure="keep", return_info=True)
        return b, info.first_invalid

    steps = np.stack([BAD, BAD * [1, 1, 0], BAD * [-1, 1, 0], 0 * BAD])
    assert jax.lax.scan(step, B, steps)[1].tolist() == [1, -1, 0, -1]


def copy(dst=B, src=A, dst_starts=(0,), src_starts=(0,), lengths=(1,), **options):
    return sla.copy_ranges(dst, src, dst_starts, src_starts, lengths, **options)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: copy(lengths=[-2]), ValueError, r"lengths\[0\] is -2; it cannot be negative"),
        (lambda: copy(lengths=[2**32 + 1]), ValueError, r"lengths\[0\] is 4294967297"),
        (lambda: copy(dst_starts=[2**70]), ValueError, rf"dst_starts\[0\] is {2**70} .* 30 rows"),
        (lambda: copy(src_starts=[20]), ValueError, r"src_starts\[0\] is 20 .* 20 rows"),
        (lambda: copy([B, B[:3]], [A, A], [3]), ValueError, "has 3 rows"),
        (lambda: ours("copy", A, B, BAD), ValueError, "it writes row 5, which entry 2 writes"),
        (lambda: copy(src=None), ValueError, "it writes row 0, which it also reads"),
        (lambda: ours("swap", A, B, [[0], [0], [1], [2]]), ValueError, r"b_lengths\[0\] is 2"),
        (lambda: copy(lengths=[1.5]), TypeError, r"lengths\[0\] is 1.5"),
        (lambda: copy(lengths=1), ValueError, "give a vector"),
        (lambda: copy(dst_starts=[0, 1]), ValueError, "dst_starts has 2 entries and lengths has 1"),
        (lambda: copy(src=A.astype("float32")), TypeError, "dst is float64 and src is float32"),
        (lambda: copy({"k": B}, {"k": A[:, None]}), ValueError, r"dst\['k'\] has shape"),
        (lambda: copy([B], {"k": A}), ValueError, "the same structure"),
        (lambda: copy([1.0, 2.0]), TypeError, r"dst\[0\] must be an array"),
        (lambda: copy(np.array(["a"])), TypeError, "JAX cannot hold"),
        (lambda: copy(None), ValueError, "dst holds no array"),
        (lambda: copy(on_failure="ignore"), ValueError, "on_failure is 'ignore'"),
        (lambda: bool(copy(return_info=True)[1]), TypeError, "use info.ok"),
    ],
)
def test_bad_arguments_are_named(transform, call, error, message):
    with pytest.raises(error, match=message):
        transform(call)()


def test_buffers_on_two_devices_are_refused():
    if jax.device_count() < 2:
        pytest.skip("needs 2 devices")
    with pytest.raises(ValueError, match=r"dst is on .* one device"):
        copy(*map(jax.device_put, (B, A), jax.devices()))


def test_nothing_wraps_in_32_bit_mode():
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="src has entries beyond int32"):
            copy(np.array([0]), np.array([2**40]))
        with pytest.raises(ValueError, match="set jax_enable_x64"):
            jax.eval_shape(copy, *2 * [jax.ShapeDtypeStruct((2**31 - 1,), "uint8")])


@pytest.mark.parametrize("wide", [np.int64(2**32 + 3), 2**70, 259])
def test_constants_beside_tracers_do_not_wrap(wide):
    with jax.enable_x64(False):
        run = jax.jit(lambda i: copy(B, A, [i, wide], [0, 0], [1, 1], return_info=True)[1])
        assert run(np.int8(0)).first_invalid == 1
