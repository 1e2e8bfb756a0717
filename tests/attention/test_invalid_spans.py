"""Traced spans cannot be refused, so they give NaN."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import jax_sla as sla
from tests.attention import reference
from tests.attention.support import (
    KERNELS,
    at_random,
    both_ways,
    each_implementation,
    further,
    on_cpu,
    xla_and_further,
)

ROWS = 40
X = np.random.default_rng(0).standard_normal((4, ROWS, 1, 4)).astype("float32")
WILD = [-(2**40), -(2**31), -1, ROWS, ROWS + 1, 2**31 - 1, 2**32, 2**32 + 3]


def from_vectors(q, k, v, vectors, **options):
    return sla.varlen_attention(
        q, k, v, sla.Ragged(*vectors[:2]), sla.Ragged(*vectors[2:]), **options
    )


def run(vectors, **options):
    results = both_ways(from_vectors, **options)(
        tuple(X[:3]), (X[3], X[3, ..., 0]), vectors=np.array(vectors)
    )
    return [np.asarray(each) for each in results]


def spoiled_rows(result):
    is_nan = np.isnan(result).reshape(len(result), -1)
    assert (is_nan.any(1) == is_nan.all(1)).all()
    return np.flatnonzero(is_nan.any(1)).tolist()


@pytest.mark.parametrize(
    ("implementation", "vectors", "limits"),
    [
        ("xla", [[0, 30], [30, 11], [0, 30], [30, 10]], {}),
        ("xla", [[0, 30], [30, 10], [0, 30], [30, 2**32 + 3]], {}),
        ("xla", [[0, 30], [9, 10], [0, 30], [30, 5]], {"max_q_length": 9}),
        on_cpu("native", [[0, 30], [9, 10], [0, 30], [30, 5]], {"max_q_length": 9}),
        further(KERNELS, [[0, 30], [30, 5], [0, 30], [9, 10]], {"max_kv_length": 9}),
    ],
)
def test_a_span_that_is_too_long_spoils_only_its_sequence(implementation, vectors, limits):
    results = run(vectors, implementation=implementation, **limits)
    assert [spoiled_rows(each) for each in results] == 5 * [list(range(30, ROWS))]


@each_implementation
@at_random(
    moves=st.lists(
        st.tuples(st.integers(0, 11), st.integers(-2, ROWS) | st.sampled_from(WILD)),
        min_size=1,
        max_size=3,
    )
)
def test_each_sequence_is_right_or_nan_and_no_fault_is_silent(small_blocks, implementation, moves):
    vectors = np.array([[1, 22, 30], [18, 3, 6], [20, 0, 8], [17, 4, 5]])
    for position, value in moves:
        vectors.flat[position] = value
    out, lse, d_q, d_k, d_v = run(vectors, implementation=implementation)

    def claimed(starts, lengths, may_overlap):
        spans = list(zip(starts.tolist(), lengths.tolist(), strict=True))
        rows = [{row for row in range(ROWS) if start <= row < start + n} for start, n in spans]
        is_valid = [
            0 <= start <= start + n <= ROWS
            and (may_overlap or not any(own & x for x in rows if x is not own))
            for (start, n), own in zip(spans, rows, strict=True)
        ]
        return list(map(sorted, rows)), np.array(is_valid)

    q_rows, q_valid = claimed(*vectors[:2], may_overlap=False)
    kv_rows, kv_valid = claimed(*vectors[2:], may_overlap=True)
    is_valid = q_valid & kv_valid
    assert [bool(spoiled_rows(x)) for x in (out, lse, d_q, d_k, d_v)] == 5 * [not is_valid.all()]
    is_contained = all(
        i and j for i, j, ok in zip(q_rows, kv_rows, is_valid, strict=True) if not ok
    )
    sums, is_touched = np.zeros((2, *d_k.shape)), np.zeros(ROWS, bool)
    for i, j, ok in zip(q_rows, kv_rows, is_valid, strict=True):
        exact = reference.exact(X[0, i], X[1, j], X[2, j], X[3, i], X[3, i, :, 0])
        sums[:, j] += exact[3:]
        # Other sequences are spared, but for keys that they share with an invalid one.
        is_touched[j if not ok else []] = True
        for ours, truth in zip([out[i], lse[i], d_q[i]], exact, strict=False):
            if not np.isnan(ours).all() or (ok and is_contained):
                assert ok or not ours.size
                np.testing.assert_allclose(ours, truth, atol=1e-5)
    for ours, truth in zip((d_k, d_v), sums, strict=True):
        is_nan = np.isnan(ours).all((1, 2))
        assert is_nan[is_touched].all()
        np.testing.assert_allclose(ours[~is_nan], truth[~is_nan], atol=1e-5)
        for j in kv_rows:
            assert not is_contained or is_touched[j].any() or not is_nan[j].any()


@xla_and_further
@pytest.mark.parametrize("length", [-1, 11, 2**32 + 3])
def test_a_bad_length_spoils_only_its_member(implementation, length):
    x = X[0].reshape(4, 10, 1, 4)
    attend = both_ways(sla.dot_product_attention, implementation=implementation)
    lengths = {"q_lengths": np.array([3, length, 0, 10]), "kv_lengths": np.array([5, 5, 5, 5])}
    results = attend((x, x, x), (x, x[..., 0]), **lengths)
    assert [spoiled_rows(np.asarray(each)) for each in results] == 5 * [[1]]


@pytest.mark.parametrize(
    ("build", "vectors"),
    [
        (sla.Ragged.from_lengths, [[2**31 - 1, 2**31 - 1, 2, 5]]),
        (sla.Ragged.from_lengths, [[5, -5, 5]]),
        (sla.Ragged.from_offsets, [[0, 9, 4]]),
        (sla.Ragged.from_offsets, [[2**32, 2**32 + 5]]),
        (sla.Ragged.from_offsets, [[0, 4, 8], [4, 5]]),
    ],
)
def test_constructors_hide_no_fault(build, vectors):
    spans = jax.jit(build)(*map(np.array, vectors))
    assert np.isnan(jax.jit(sla.varlen_attention)(*X[:3], spans, spans)[:4]).all()


@each_implementation
@pytest.mark.parametrize("bad", [[5, 50], [-3, 5], [5, -1]], ids=str)
def test_the_report_names_an_invalid_span_and_masking_it_leaves_right_gradients(
    implementation, bad
):
    vectors = np.array([[0, 30, 10], [10, bad[0], 8], [0, 30, 10], [10, bad[1], 8]])
    (_, info), gradients = masked_gradients(vectors, implementation)
    assert info.ok.tolist() == [True, False, True]
    assert info.first_invalid == 1
    vectors[1::2, 1] = 0
    (_, info), expected = masked_gradients(vectors, implementation)
    assert info.first_invalid == -1
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(gradients, expected)


@each_implementation
def test_an_invalid_span_without_keys_shows_in_their_gradient(implementation):
    vectors = np.array([[0, 10, 30], [10, 8, 5], [0, ROWS + 1, 30], [10, 8, 5]])
    (loss, info), gradients = masked_gradients(vectors, implementation)
    assert info.first_invalid == 1
    assert np.isnan(loss)
    assert np.isnan(gradients).any((1, 2, 3)).all()


def test_both_runs_of_a_recurring_id_are_reported():
    @jax.jit
    def attend(ids):
        spans = sla.Ragged.from_segment_ids(ids, 5)
        return sla.varlen_attention(*X[:3, :8], spans, spans, return_info=True)

    out, info = attend(np.array([5, 5, 0, 0, 1, 1, 0, 0]))
    assert info.ok.tolist() == [True, False, False, False, True]
    assert spoiled_rows(np.asarray(out)) == list(range(2, 8))


@functools.partial(jax.jit, static_argnums=1)
def masked_gradients(vectors, implementation):
    def loss(x):
        out, info = from_vectors(*x, vectors, return_info=True, implementation=implementation)
        return (out[:18] * X[3, :18]).sum(), info

    return jax.value_and_grad(loss, has_aux=True)(X[:3])


def test_a_masked_member_leaves_shared_gradients_finite():
    x, lengths = X[0].reshape(4, 10, 1, 4), np.array([3, 11, 0, 10])

    @jax.jit
    @jax.grad
    def gradient(bias, lengths, masks):
        both = {"q_lengths": lengths, "kv_lengths": lengths}
        out, info = sla.dot_product_attention(x, x, x, bias=bias, return_info=True, **both)
        return jnp.where(info.ok | ~masks, out.sum((1, 2, 3)), 0).sum()

    bias = X[1, :25].reshape(10, 10)
    expected = gradient(bias, np.array([3, 0, 0, 10]), True)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(gradient(bias, lengths, True), expected)
    assert np.isnan(gradient(bias, lengths, False)).all()
