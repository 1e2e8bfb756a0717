"""Copies within a buffer whose sources may overlap their destinations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from jax_sla._copy import portable
from tests.copy import reference
from tests.copy.support import assert_same_bytes, compiled, ours
from tests.gpu.support import RUN_ERRORS
from tests.meshes import needs_devices
from tests.support import assert_close, normal

ROWS = normal(np.random.default_rng(0), (4, 14, 2))
# A range that overlaps its own source, two that trade places, a repeated source and one that stays.
ENTRIES = np.array([[0, 5, 7, 1, 12], [1, 7, 5, 9, 12], [4, 2, 2, 3, 1], [0, 0, 0, 0, 0]])
BAD = ENTRIES + np.array([[0], [1], [1], [0]])
BATCH = np.stack([ENTRIES, ENTRIES[:, ::-1], ENTRIES * [1, 0, 1, 0, 0], 0 * ENTRIES])


def permuted(rows, entries, **options):
    return ours("permute", None, rows, entries, **options)[0]


def looped(rows, entries):
    return reference.looped("permute", rows, rows, entries)[0]


@given(
    seed=st.integers(0, 2**16),
    changes=st.lists(
        st.tuples(st.integers(0, 23), st.integers(-2, 31) | st.just(2**31 - 1)), max_size=2
    ),
)
def test_random_entries_move_old_rows_or_mark_their_destinations(backend, seed, changes):
    rng = np.random.default_rng(seed)
    old = [rng.random(30), rng.integers(99, size=(33, 3), dtype="int8")]
    entries = reference.valid_entries("permute", 30, 30, 8, rng, longest=12)
    for position, value in changes:
        entries.flat[position] = value
    first = reference.first_invalid("permute", 30, 30, entries)
    found, info = compiled("permute", return_info=True)(None, old, entries)
    assert info.first_invalid == first
    assert_same_bytes(found, [looped(x, entries) for x in old] if first < 0 else old)
    if first < 0:
        return
    with pytest.raises(ValueError, match=f"^entry {first} is invalid"):
        permuted(old, entries)
    if (is_named := reference.destinations("permute", 30, 30, entries)[0]).any():
        ((floats, integers),) = compiled("permute")(None, old, entries)
        np.testing.assert_array_equal(floats, np.where(is_named, np.nan, old[0]))
        np.testing.assert_array_equal(
            integers, np.where(np.r_[is_named, 3 * [0]][:, None], -1, old[1])
        )


def test_a_large_permutation_is_shared_out(backend, monkeypatch):
    """Later chunks and threads then read rows that earlier ones would have overwritten."""
    monkeypatch.setattr(portable, "_CHUNK_BYTES", 50_000)
    rng = np.random.default_rng(0)
    old, parents = rng.random((300, 5, 333), "float32"), rng.integers(300, size=300)
    starts = 5 * np.arange(300)
    found = sla.permute_ranges(old.reshape(1500, 333), starts, starts[parents], 300 * [5])
    assert_same_bytes(found, old[parents].reshape(1500, 333))


def test_vmap_and_its_gradient(backend):
    def loss(permute, rows):
        return (jnp.sin(permute(rows * rows)) * ROWS[::-1]).sum()

    def one_by_one(rows):
        return jnp.stack(list(map(looped, rows, BATCH)))

    found, expected = (
        jax.jit(jax.value_and_grad(functools.partial(loss, permute)))(ROWS)
        for permute in (lambda rows: jax.vmap(permuted)(rows, BATCH), one_by_one)
    )
    assert_close(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives(outer):
    def hessian(permute):
        return jax.jit(outer(jax.grad(lambda x: (jnp.sin(permute(x, ENTRIES)) * x).sum())))

    assert_close(hessian(permuted)(ROWS[0]), hessian(looped)(ROWS[0]))


def test_an_invalid_batch_raises_or_spoils_only_the_gradients_that_use_its_marks():
    def gradient(count):
        return jax.jit(jax.grad(lambda x, entries: permuted(x, entries)[:count].sum()))(
            ROWS[0], BAD
        )

    assert np.isnan(gradient(3)).all()
    assert gradient(2)[:, 0].tolist() == [1, 1, *12 * [0]]
    with pytest.raises(RUN_ERRORS, match="entry 0 failed with a range"):
        jax.block_until_ready(compiled("permute", on_failure="raise")(None, ROWS[0], BAD))
    with pytest.raises(ValueError, match="it writes row 6, which entry 2 writes"):
        permuted(ROWS[0], BAD)


def test_nothing_to_move(backend):
    for shape, count in [((0, 2), 2), ((3, 0), 2), (3, 0)]:
        entries = np.array([[-1, 2**40], [99, 0], [0, 0], [0, 0]])[:, :count]
        assert_same_bytes(jax.jit(permuted)(np.ones(shape), entries), np.ones(shape))


def test_a_donated_cache_is_updated_in_place(backend):
    """Only the CPU's kernel can size its staging buffer by traced lengths."""

    def reorder(cache, to, origin, lengths):
        return sla.permute_ranges(cache, to, origin, lengths if backend == "native" else 8 * [16])

    cache = 2 * [jax.ShapeDtypeStruct((2**17, 8, 64), "float32")]
    entries = 3 * [jax.ShapeDtypeStruct((8,), "int32")]
    memory = jax.jit(reorder, donate_argnums=0).lower(cache, *entries).compile().memory_analysis()
    assert memory.alias_size_in_bytes == 2 * 4 * cache[0].size
    assert memory.temp_size_in_bytes < 4 * cache[0].size / 8


@pytest.mark.slow
@needs_devices
def test_a_sharded_batch(backend):
    expected = np.stack(list(map(looped, ROWS, BATCH)))
    with jax.set_mesh(jax.make_mesh((4,), ("x",), axis_types=(jax.sharding.AxisType.Explicit,))):
        arguments = jax.device_put((ROWS, BATCH), P("x"))
        for run in (jax.vmap(permuted), jax.shard_map(jax.vmap(permuted), out_specs=P("x"))):
            assert_same_bytes(np.asarray(jax.jit(run)(*arguments)), expected)
