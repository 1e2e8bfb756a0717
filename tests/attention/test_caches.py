"""Keys that sequences share, that lie in pages, or that are stored in a narrower dtype."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from tests.attention import reference
from tests.attention.support import (
    at_random,
    both_ways,
    each_general_implementation,
    xla_and_further,
)

RNG = np.random.default_rng(0)
Q, D_OUT = RNG.standard_normal((2, 30, 4, 8)).astype("float32")
K, V = RNG.standard_normal((2, 60, 2, 8)).astype("float32")
Q_SPANS = sla.Ragged.from_lengths([1, 21, 8])


def expected(rows_of_keys, k=K, v=V):
    results = [np.zeros(x.shape) for x in (Q, Q[..., 0], Q, K, V)]
    for start, length, j in zip(Q_SPANS.starts, Q_SPANS.lengths, rows_of_keys, strict=True):
        i = np.arange(start, start + length)
        parts = reference.exact(Q[i], k[j], v[j], D_OUT[i], D_OUT[i, :, 0], causal=True)
        for result, rows, part in zip(results, (i, i, i, j, j), parts, strict=True):
            np.add.at(result, rows, part)
    return results


def run(k, v, kv_spans, implementation, **traced):
    attend = both_ways(sla.varlen_attention, causal=True, implementation=implementation)
    return attend((Q, k, v), (D_OUT, D_OUT[..., 0]), q_spans=Q_SPANS, kv_spans=kv_spans, **traced)


def assert_close(found, exact):
    for ours, truth in zip(found, exact, strict=True):
        np.testing.assert_allclose(ours.reshape(truth.shape), truth, atol=2e-5, equal_nan=False)


triples = functools.partial(st.lists, min_size=3, max_size=3)


@xla_and_further
@at_random(starts=triples(st.integers(0, 25)), lengths=triples(st.integers(0, 35)))
def test_gradients_of_shared_keys_add_up(small_blocks, implementation, starts, lengths):
    found = run(K, V, sla.Ragged(starts, lengths), implementation)
    assert_close(found, expected([s + np.arange(n) for s, n in zip(starts, lengths, strict=True)]))


@each_general_implementation
@pytest.mark.parametrize("size", [1, 5, 20])
@given(lengths=triples(st.integers(0, 40)), seed=st.integers(0, 99))
def test_a_paged_cache_is_read_through_its_table(small_blocks, implementation, size, lengths, seed):
    table = np.random.default_rng(seed).integers(0, len(K) // size, (3, 40 // size))
    rows = [
        (size * t[:, None] + np.arange(size)).ravel()[:n]
        for t, n in zip(table, lengths, strict=True)
    ]
    # Entries beyond a sequence's end may hold anything, and so may rows that nobody reads.
    table[size * np.arange(table.shape[1]) >= np.array(lengths)[:, None]] = -(10**9)
    is_read = np.isin(np.arange(len(K)), np.concatenate(rows))[:, None, None]
    k, v = (np.where(is_read, x, np.nan).reshape(-1, size, 2, 8) for x in (K, V))
    found = run(k, v, sla.Ragged.from_lengths(lengths), implementation, block_table=table)
    assert_close(found, expected(rows))


@each_general_implementation
@pytest.mark.parametrize(("page", "length"), [(-1, 30), (3, 30), (2**32 + 1, 30), (1, 41)])
def test_a_stray_page_spoils_only_its_sequence(small_blocks, implementation, page, length):
    table, lengths = np.array([[0, 0], [1, page], [2, 0]]), [9, length, 20]
    k, v = (x.reshape(3, 20, 2, 8) for x in (K, V))
    found = run(k, v, sla.Ragged.from_lengths(lengths), implementation, block_table=table)
    exact = expected([np.arange(9), np.arange(0), 40 + np.arange(20)])
    for ours, truth in zip(found, exact, strict=True):
        ours, bad = ours.reshape(truth.shape), np.s_[1:22] if len(truth) == 30 else np.s_[20:40]
        assert np.isnan(ours[bad]).all()
        np.testing.assert_allclose(np.delete(ours, bad, 0), np.delete(truth, bad, 0), atol=2e-5)


@xla_and_further
def test_a_narrow_cache_loses_no_digits_of_the_queries(implementation):
    k, v = (jnp.asarray(x, "bfloat16") for x in (K, V))
    found = run(k, v, sla.Ragged.from_lengths([20, 25, 15]), implementation)
    exact = expected(np.split(np.arange(60), [20, 45]), np.asarray(k), np.asarray(v))
    assert_close(found[:3], exact[:3])
    for ours, truth in zip(found[3:], exact[3:], strict=True):
        assert ours.dtype == k.dtype
        np.testing.assert_allclose(ours.astype("float32"), truth, 2**-8, 2e-5)


@pytest.mark.optimised
@each_general_implementation
@pytest.mark.parametrize("is_paged", [False, True])
def test_a_narrow_cache_is_not_widened_as_a_whole(implementation, is_paged):
    shape = (6250, 16, 4, 64) if is_paged else (100_000, 4, 64)
    cache, q = jax.ShapeDtypeStruct(shape, "bfloat16"), np.ones((1, 4, 64), "float32")
    attend = functools.partial(sla.varlen_attention, implementation=implementation)
    spans = sla.Ragged([0], [1]), sla.Ragged([0], [72])
    table = np.arange(5)[None] if is_paged else None
    compiled = jax.jit(attend).lower(q, cache, cache, *spans, block_table=table).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < cache.size / 5


@each_general_implementation
def test_a_sequence_with_no_page_at_all_shows_in_the_gradient_of_the_cache(
    small_blocks, implementation
):
    k, v = (x.reshape(3, 20, 2, 8) for x in (K, V))
    table, kv_spans = np.array([[0, 0], [-1, 7], [2, 0]]), sla.Ragged.from_lengths([9, 30, 20])
    assert np.isnan(run(k, v, kv_spans, implementation, block_table=table)[3]).any()


def test_a_paged_cache_may_have_no_sequences():
    none, table = sla.Ragged([], []), np.zeros((0, 2), int)
    gradient = jax.grad(
        lambda k: sla.varlen_attention(Q, k, k, none, none, block_table=table).sum()
    )
    assert not gradient(K.reshape(3, 20, 2, 8)).any()
