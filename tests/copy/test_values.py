import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla._copy import portable
from tests.copy.reference import KINDS, looped, valid_entries
from tests.copy.support import assert_same_bytes, compiled, in_turn, ours


def random_bits(rng, shape, dtype):
    dtype = jnp.dtype(dtype)
    if dtype.kind == "b" or jax.dtypes.itemsize_bits(dtype) < 8:
        return rng.integers(0, 2 if dtype.kind == "b" else 8, shape).astype(dtype)
    return np.frombuffer(rng.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape)


@in_turn(kind=KINDS)
@given(seed=st.integers(0, 2**16))
def test_random_entries_on_a_pytree(backend, kind, seed):
    """Its rows have each size of word that a GPU moves. One compiled program takes all entries."""
    rng = np.random.default_rng(seed)
    leaves = {
        "f": ((), "float32"),
        "b": ((3,), "uint8"),
        "h": ((5,), "int16"),
        "d": ((3,), "float64"),
        "w": ((5, 8), "complex64"),
    }
    a, b = (
        {name: random_bits(rng, (rows, *shape), dtype) for name, (shape, dtype) in leaves.items()}
        for rows in (37, 50)
    )
    entries = valid_entries(kind, 37, 50, 12, rng)
    *found, info = compiled(kind, on_failure="keep", return_info=True)(a, b, entries)
    assert (info.first_invalid, info.ok) == (-1, True)
    for name in leaves:
        assert_same_bytes([each[name] for each in found], looped(kind, a[name], b[name], entries))


@in_turn(
    dtype=[
        "bool",
        "int4",
        "float4_e2m1fn",
        "float8_e4m3fn",
        "bfloat16",
        "float16",
        "uint64",
        "complex128",
    ],
)
def test_any_dtype(backend, dtype):
    rng = np.random.default_rng(0)
    a, b = random_bits(rng, (2, 20, 3), dtype)
    if jnp.issubdtype(dtype, jnp.floating):  # XLA's own operations may change a NaN's payload
        a, b = rng.standard_normal((2, 20, 3)).astype(a.dtype)
    entries = valid_entries("swap", 20, 20, 8, rng)
    assert_same_bytes(ours("swap", a, b, entries), looped("swap", a, b, entries))


def test_random_keys():
    keys = jax.random.split(jax.random.key(0), 4)
    assert (sla.copy_ranges(keys, None, [0], [2], [2]) == keys[np.array([2, 3, 2, 3])]).all()


@in_turn(3, kind=KINDS)
def test_large_copies_are_shared_out(backend, kind, monkeypatch):
    """Threads and chunks then split single rows and entries, of very uneven lengths."""
    monkeypatch.setattr(portable, "_CHUNK_BYTES", 50_000)
    rng = np.random.default_rng(1)
    a, b = ([random_bits(rng, (1500, n), "int32") for n in (1, 333)] for _ in range(2))
    entries = np.array([[0, 700, 3, 701], [800, 1499, 9, 750], [697, 1, 0, 40], [301, 1, 0, 0]])
    found = compiled(kind, on_failure="keep")(a, b, entries)
    for i in range(2):
        assert_same_bytes([each[i] for each in found], looped(kind, a[i], b[i], entries))


@in_turn(2, leaves=[70, 70, 70, 3])
def test_many_entries_and_many_leaves(backend, leaves):
    rng = np.random.default_rng(0)
    src, order = list(rng.random((leaves, 3000), "float32")), rng.permutation(3000)
    found = sla.copy_ranges(
        [0 * x for x in src], src, order, np.arange(3000), np.ones(3000, "int8")
    )
    np.testing.assert_array_equal(np.array(found)[:, order], src)


def test_the_asymmetric_swap(backend):
    a, b = sla.swap_ranges(np.arange(5), np.arange(10, 15), [1], [0], [3], b_lengths=[1])
    assert (a.tolist(), b.tolist()) == ([0, 10, 2, 3, 4], [1, 2, 3, 13, 14])


def test_one_source_for_many_destinations(backend):
    found = sla.copy_ranges(np.arange(8), None, [2, 4, 6], [0, 0, 0], [2, 2, 2])
    assert found.tolist() == 4 * [0, 1]


@in_turn(donated=[(), (0,), (0,)])
def test_one_array_on_both_sides_is_two_values(backend, donated):
    def shift(x):
        return sla.copy_ranges(x, x, [0, 3], [3, 0], [3, 3])

    assert jax.jit(shift, donate_argnums=donated)(jnp.arange(6.0)).tolist() == [3, 4, 5, 0, 1, 2]
    swap = jax.jit(lambda x: sla.swap_ranges(x + 1, x + 1, [0], [1], [2]), donate_argnums=donated)
    assert np.array(swap(jnp.arange(3.0))).tolist() == [[2, 3, 3], [1, 1, 2]]


@in_turn(2, kind=KINDS)
def test_nothing_to_move(backend, kind):
    for *shapes, count in [((0, 2), (3, 2), 2), ((3, 2), (0, 2), 2), (*2 * [(3, 0)], 2), (3, 3, 0)]:
        a, b = np.ones(shapes[0]), np.zeros(shapes[1])
        entries = np.array([[-1, 2**40], [99, 0], [0, 0], [0, 0]])[:, :count]
        for run in (compiled(kind), lambda *given: ours(kind, *given)):
            assert_same_bytes(run(a, b, entries), [a, b] if kind == "swap" else [b])


def test_inputs_are_not_changed_and_descriptors_may_be_overwritten_at_once(backend):
    dst, src = jnp.zeros((4000, 256)), jnp.ones((4000, 256))
    starts, lengths = np.arange(0, 4000, 2, dtype=np.int32), np.ones(2000, np.int32)
    found = sla.copy_ranges(dst, src, starts, starts, lengths)
    starts[:], lengths[:] = 1, 0
    assert found[:, 0].tolist() == 2000 * [1, 0]
    assert not dst.any()


def test_between_two_computations(backend):
    @jax.jit
    def run(x, start):
        doubled = 2 * x
        return sla.copy_ranges(doubled, x + 10, start, [0], [2]).cumsum() + doubled

    assert run(np.arange(4.0), np.array([1])).tolist() == [0, 12, 25, 33]
    assert run(np.arange(4.0), np.array([2])).tolist() == [0, 4, 16, 29]
