import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from tests.copy.support import in_turn
from tests.support import assert_close, normal

X = normal(np.random.default_rng(0), (4, 6, 2, 8))


@jax.jit
def there_and_back(tree, lengths):
    packed, spans = sla.pack(tree, lengths)
    return packed, spans, sla.unpack(packed, spans, 6)


@given(st.lists(st.integers(0, 6), min_size=4, max_size=4))
def test_a_round_trip(backend, lengths):
    tree, is_live = {"x": X, "ids": np.arange(24).reshape(4, 6)}, np.arange(6) < np.c_[lengths]
    packed, spans, padded = there_and_back(tree, np.array(lengths))
    packed, padded = jax.device_get((packed, padded))
    assert spans.lengths.tolist() == lengths
    assert spans.starts.tolist() == np.cumsum([0, *lengths[:-1]]).tolist()
    for name, array in tree.items():
        assert len(packed[name]) == 24
        np.testing.assert_array_equal(packed[name][: sum(lengths)], array[is_live])
        np.testing.assert_array_equal(padded[name][is_live], array[is_live])
        assert not np.asarray(packed[name])[sum(lengths) :].any()
        assert not np.asarray(padded[name])[~is_live].any()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_concrete_lengths_set_the_total(transform):
    assert transform(lambda: sla.pack(X, [1, 0, 6, 2]))()[0].shape == (9, 2, 8)
    assert transform(lambda: sla.pack(X, [1, 0, 6, 2], total=30))()[0].shape == (30, 2, 8)
    assert transform(lambda: sla.unpack(*sla.pack(X[:0], []), 5))().shape == (0, 5, 2, 8)


def test_unpacking_spans_with_gaps():
    found = sla.unpack(np.arange(1, 9), sla.Ragged([5, 0], [3, 1]), 4)
    assert found.tolist() == [[6, 7, 8, 0], [1, 0, 0, 0]]


def test_packed_attention_is_padded_attention():
    def through_packing(x, lengths):
        packed, spans = sla.pack(x, lengths, total=14)
        return sla.unpack(sla.varlen_attention(packed, packed, packed, spans, spans), spans, 6)

    def padded(x, lengths):
        return sla.dot_product_attention(x, x, x, q_lengths=lengths, kv_lengths=lengths)

    found, expected = (
        jax.jit(jax.value_and_grad(lambda *given, f=f: jnp.sin(f(*given)).sum()))(
            X, np.array([3, 0, 6, 4])
        )
        for f in (through_packing, padded)
    )
    assert_close(found, expected)


@in_turn(lengths=[[3, 1, 7, 0], [3, 1, -2, 3], [3, 1, 2**32 + 1, 0], [5, 5, 3, 0]])
def test_invalid_lengths(backend, lengths):
    def pack(lengths, **options):
        return sla.pack(X, lengths, 12, return_info=True, **options)

    packed, _, info = jax.jit(pack)(np.array(lengths))
    assert np.isnan(packed).all()
    assert info.first_invalid == 2
    assert not jax.jit(lambda n: pack(n, on_failure="keep"))(np.array(lengths))[0].any()
    with pytest.raises(ValueError, match=r"lengths\[2\]"):
        pack(lengths)


@in_turn(starts=[[0, 1], [0, 5], [0, 7], [0, 2, 3]], lengths=[[1, 4], [1, 2], [1, 0], [1, 2, 1]])
def test_invalid_spans(backend, starts, lengths):
    def unpack(spans):
        return sla.unpack(X[0], spans, 3, return_info=True)

    spans = jax.jit(sla.Ragged)(np.array(starts), np.array(lengths))
    padded, info = jax.jit(unpack)(spans)
    assert np.isnan(padded).all()
    assert info.first_invalid == 1
    with pytest.raises(ValueError, match=r"lengths\[1\] is 4|span 1"):
        unpack(spans)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sla.pack(np.ones(3), [1, 1, 1]), r"\[B, S, ...\]"),
        (lambda: sla.pack([X, X[:, :3]], [1, 1, 1, 1]), r"padded\[1\] has shape"),
        (lambda: sla.pack(X, [1]), "each of 4 members"),
        (lambda: sla.pack(X, [0, 0, 0, 0], -1), "total is -1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
