import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_sla import Ragged
from jax_sla._ragged.overlap import overlapping


def fields(spans):
    assert spans.starts.dtype == spans.lengths.dtype == spans.cu_seqlens.dtype == np.int32
    return spans.starts.tolist(), spans.lengths.tolist(), spans.cu_seqlens.tolist()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["concrete", "traced"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_constructors(transform, dtype):
    def build(constructor, *vectors):
        return fields(transform(constructor)(*(np.array(each, dtype) for each in vectors)))

    assert build(Ragged, [9, 0], [2, 3]) == ([9, 0], [2, 3], [0, 2, 5])
    lengths = [100, 0, 100, 100]
    expected = [0, 100, 100, 200], lengths, [0, 100, 100, 200, 300]
    assert build(Ragged.from_lengths, lengths) == expected
    assert build(Ragged.from_offsets, [2, 3, 3, 8]) == ([2, 3, 3], [1, 0, 5], [0, 1, 1, 6])
    assert build(Ragged.from_offsets, [0, 4, 8], [3, 1]) == ([0, 4], [3, 1], [0, 3, 4])
    assert build(Ragged.from_lengths, []) == build(Ragged.from_offsets, [0]) == ([], [], [0])


def test_lists_of_any_integers():
    assert fields(Ragged.from_lengths([np.uint64(1), 2, jnp.int8(3)]))[1] == [1, 2, 3]
    assert fields(Ragged.from_lengths([])) == ([], [], [0])
    assert fields(jax.jit(lambda n: Ragged.from_lengths([n, 2]))(3))[0] == [0, 3]


def test_it_owns_its_values():
    lengths = np.array([1, 2], np.int32)
    spans = Ragged.from_lengths(lengths)
    lengths[:] = 7
    assert spans.lengths.tolist() == [1, 2]
    with pytest.raises(AttributeError):
        spans.lengths = lengths


def test_vmap_gives_a_batch_of_spans():
    spans = jax.vmap(Ragged.from_lengths)(np.array([[1, 2], [3, 4]]))
    assert spans.cu_seqlens.tolist() == [[0, 1, 3], [0, 3, 7]]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Ragged.from_lengths(np.array([1, 2**32 + 3])), ValueError, r"\[1\] is 4294967299"),
        (lambda: Ragged.from_lengths([1, 2**70]), ValueError, rf"\[1\] is {2**70}"),
        (lambda: Ragged.from_lengths([2**63, -1]), ValueError, rf"\[0\] is {2**63}"),
        (lambda: Ragged.from_lengths([2**30] * 3), ValueError, r"\[1\] brings the total"),
        (lambda: Ragged.from_lengths([3, -1]), ValueError, r"lengths\[1\] is -1"),
        (lambda: Ragged.from_lengths(np.array([3, 2.5])), TypeError, r"lengths\[1\] is 2.5"),
        (lambda: Ragged.from_lengths([3, 2.0]), TypeError, r"lengths\[1\] is 2.0"),
        (lambda: Ragged.from_lengths([True]), TypeError, r"lengths\[0\] is True"),
        (lambda: Ragged.from_lengths([1, None]), TypeError, r"lengths\[1\] is None"),
        (lambda: Ragged.from_lengths(3), ValueError, "give a vector"),
        (lambda: Ragged.from_lengths([[1], [2, 3]]), ValueError, "flat list"),
        (lambda: jax.jit(Ragged.from_lengths)(np.ones(2)), TypeError, "use integers"),
        (lambda: Ragged([0], [1, 2]), ValueError, "starts has 1 entries and lengths has 2"),
        (lambda: Ragged([2**31 - 2], [5]), ValueError, "span 0 .* range of int32"),
        (lambda: Ragged.from_offsets([]), ValueError, "is empty"),
        (lambda: Ragged.from_offsets([0, 5, 3]), ValueError, r"cu_seqlens\[2\] is 3, after 5"),
        (lambda: Ragged.from_offsets([0, 2, 4], [2, 3]), ValueError, r"lengths\[1\] is 3"),
        (lambda: Ragged.from_offsets([0, 2], [1, 1]), ValueError, "one more offset"),
    ],
)
def test_bad_values_are_named(x64, build, error, message):
    with jax.enable_x64(x64), pytest.raises(error, match=message):
        build()


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 6)), min_size=5, max_size=5))
def test_overlaps_are_those_of_sets_of_rows(ranges):
    rows = [set(range(start, start + length)) for start, length in ranges]
    expected = [any(a & b for b in rows if b is not a) for a in rows]
    starts, lengths = np.array(ranges, np.int32).T
    assert overlapping(starts, starts + lengths).tolist() == expected
    assert jax.jit(overlapping)(starts, starts + lengths).tolist() == expected


@given(st.lists(st.integers(-1, 5), min_size=7, max_size=7), st.sampled_from([2, 7]))
def test_segment_ids_become_spans_or_fail(ids, most):
    rows = [[*run] for i, run in itertools.groupby(range(7), ids.__getitem__) if i >= 0]
    traced = spans_of_ids(np.array(ids), most)
    if len(rows) > most or len(rows) > len(set(ids) - {-1}):
        with pytest.raises(ValueError, match=r"max_sequences is 2|recurs"):
            Ragged.from_segment_ids(ids, most)
        assert ((traced.lengths < 0) | (traced.lengths > 7)).any()
        return
    for spans in (traced, Ragged.from_segment_ids(ids, most)):
        pairs = zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True)
        assert [[*range(s, s + n)] for s, n in pairs] == rows + (most - len(rows)) * [[]]


spans_of_ids = jax.jit(Ragged.from_segment_ids, static_argnums=1)
