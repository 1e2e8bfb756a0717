"""Traced spans cannot be refused, so they give NaN."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from tests.attention import reference
from tests.attention.support import (
    KERNELS,
    both_ways,
    each_implementation,
    further,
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
        further(KERNELS, [[0, 30], [30, 5], [0, 30], [9, 10]], {"max_kv_length": 9}),
    ],
)
def test_a_span_that_is_too_long_spoils_only_its_sequence(implementation, vectors, limits):
    results = run(vectors, implementation=implementation, **limits)
    assert [spoiled_rows(each) for each in results] == 5 * [list(range(30, ROWS))]


@each_implementation
@given(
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

    def claimed(starts, lengths):
        spans = list(zip(starts.tolist(), lengths.tolist(), strict=True))
        rows = [{row for row in range(ROWS) if start <= row < start + n} for start, n in spans]
        is_valid = [
            0 <= start <= start + n <= ROWS and not any(own & x for x in rows if x is not own)
            for (start, n), own in zip(spans, rows, strict=True)
        ]
        return list(map(sorted, rows)), np.array(is_valid)

    (q_rows, q_valid), (kv_rows, kv_valid) = claimed(*vectors[:2]), claimed(*vectors[2:])
    is_valid = q_valid & kv_valid
    assert [bool(spoiled_rows(x)) for x in (out, lse, d_q, d_k, d_v)] == 5 * [not is_valid.all()]
    is_contained = all(
        i and j for i, j, ok in zip(q_rows, kv_rows, is_valid, strict=True) if not ok
    )
    for i, j, ok in zip(q_rows, kv_rows, is_valid, strict=True):
        exact = reference.exact(X[0, i], X[1, j], X[2, j], X[3, i], X[3, i, :, 0])
        for ours, truth in zip([out[i], lse[i], d_q[i], d_k[j], d_v[j]], exact, strict=True):
            if not np.isnan(ours).all() or (ok and is_contained):
                assert ok or not ours.size
                np.testing.assert_allclose(ours, truth, atol=1e-5)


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
