"""Segment ids, ALiBi, a bias, a mask and dropout, beside dense JAX in double precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import jax_sla as sla
from tests.attention import reference
from tests.attention.support import MOSAIC, at_random, each_general_implementation, xla_and_further

B, S, H, D = 2, 45, 4, 8
RNG = np.random.default_rng(0)
Q, D_OUT = RNG.standard_normal((2, B, S, H, D)).astype("float32")
K, V = RNG.standard_normal((2, B, S, H // 2, D)).astype("float32")
D_LSE = RNG.standard_normal((B, S, H)).astype("float32")
SLOPES = np.float32([0.5, 0.25, 0.1, 0.01])
AHEAD = np.arange(S) - np.arange(S)[:, None]


def both_ways(function):
    """The results, and the gradients of `arrays`. A row without a key gets cotangents of NaN."""

    @jax.jit
    def run(arrays, *rest):
        (out, lse), pull_back = jax.vjp(lambda *arrays: function(*arrays, *rest), *arrays)
        poison = jnp.where(jnp.isneginf(lse) & (out.dtype == "float32"), jnp.nan, 0)
        cotangents = D_OUT + poison[..., None], D_LSE + poison
        return out, lse, *pull_back(tuple(x.astype(out.dtype) for x in cotangents))

    return run


def assert_agree(ours, dense, arrays, *rest):
    wide = [np.asarray(each, "float64") for each in arrays]
    for index, (found, exact) in enumerate(
        zip(ours(arrays, *rest), dense(wide, *rest), strict=True)
    ):
        size = abs(exact[np.isfinite(exact)]).max(initial=1)
        np.testing.assert_allclose(found, exact, 0, 1e-5 * size, False, f"result {index}")


attend = functools.partial(sla.dot_product_attention, return_lse=True)


@functools.cache
def by_segments(implementation):
    options = {"window": (30, 20), "alibi_slopes": SLOPES, "implementation": implementation}

    def dense(q, k, v, ids):
        sees = (ids[:, None, :, None] == ids[:, None, None]) & (ids[:, None, None] >= 0)
        sees &= reference.visible(S, S, window=(30, 20))
        return reference.dense(q, k, v, sees, -SLOPES[:, None, None] * abs(AHEAD))

    ours = both_ways(lambda q, k, v, ids: attend(q, k, v, segment_ids=ids, **options))
    return ours, both_ways(dense)


RUNS = st.lists(st.tuples(st.sampled_from([-1, 0, 1, 2, 7, 2**32 + 1]), st.integers(1, 40)))


@xla_and_further
@at_random(rows=st.tuples(RUNS, RUNS))
def test_a_query_sees_the_keys_with_its_id(small_blocks, implementation, rows):
    ids = np.array([np.repeat(*zip(*runs, (3, S), strict=True))[:S] for runs in rows])
    assert_agree(*by_segments(implementation), (Q, K, V), ids)


@xla_and_further
def test_nan_stays_in_its_segment_or_in_the_padding(small_blocks, implementation):
    ours, _ = by_segments(implementation)
    apart, interleaved = [-1, 5, 2, -1, 0, -1], [5, 0, 2, -1, 5, 0]
    # Interleaved ids are cleaned before any kernel runs, so the slowest interpreter is spared them.
    for runs in [apart] if implementation == MOSAIC else [apart, interleaved]:
        ids = np.array(2 * [np.repeat(runs, [3, 17, 1, 2, 20, 2])])
        is_nan = ((ids < 0) | (ids == 2))[..., None, None]
        found = ours(tuple(np.where(is_nan, np.nan, x) for x in (Q, K, V)), ids)
        for spoiled, clean in zip(found, ours((Q, K, V), ids), strict=True):
            np.testing.assert_array_equal(spoiled[ids != 2], clean[ids != 2])
            assert np.isnan(spoiled[ids == 2]).all()


@pytest.mark.parametrize("source", ["q", "k", "v", "bias", "d_out", "d_lse"])
def test_one_bad_number_spoils_only_its_segment_where_ids_alternate(source):
    ids = np.array([np.arange(S) % 3, np.arange(S) // 20])
    given = {"q": Q, "k": Q[::-1], "v": -Q, "d_out": D_OUT, "d_lse": D_LSE}
    given["bias"] = np.zeros((B, 1, 1, S), "float32")
    bad = given[source].copy()
    bad[(0, 0, 0, 4) if source == "bias" else (0, 4, 0)] = np.inf if source == "v" else np.nan
    is_spoiled = (ids == 1) & (np.arange(B) == 0)[:, None]
    found = packed_with_bias(ids, **given | {source: bad})
    for spoiled, clean in zip(found, packed_with_bias(ids, **given), strict=True):
        np.testing.assert_array_equal(spoiled[~is_spoiled], clean[~is_spoiled])
    assert np.isnan(found[2][0, 4, 0, 0]).all()


@jax.jit
def packed_with_bias(ids, q, k, v, bias, d_out, d_lse):
    def packed(qkv, bias):
        return sla.qkv_packed_attention(qkv, bias=bias, segment_ids=ids, return_lse=True)

    results, pull_back = jax.vjp(packed, jnp.stack([q, k, v], 2), bias)
    d_qkv, d_bias = pull_back((d_out, d_lse))
    return *results, d_qkv, d_bias[:, 0, 0]


@pytest.mark.parametrize("wide", [2**32, np.int64(2**32), 2**70], ids=repr)
def test_a_list_with_a_tracer_cannot_hold_a_wider_number(wide):
    x, spans = np.ones((2, 1, 1, 1), "float32"), sla.Ragged.from_lengths([1, 1])
    calls = {
        "segment_ids": lambda table: sla.dot_product_attention(x, x, x, segment_ids=table),
        "block_table": lambda table: sla.varlen_attention(
            x[:, 0], x, x, spans, spans, block_table=table
        ),
    }
    with jax.enable_x64(False):
        for name, call in calls.items():
            assert jax.eval_shape(lambda first, call=call: call([[first], [1]]), 0).size == 2
            with pytest.raises(
                ValueError, match=f"{name} mixes traced values with {wide}, .*int32"
            ):
                jax.eval_shape(lambda first, call=call: call([[first], [wide]]), 0)


def test_wide_ids_stay_apart_without_x64():
    with jax.enable_x64(False):
        x = jnp.arange(2.0).reshape(1, 2, 1, 1)
        out = sla.dot_product_attention(x, x, x, segment_ids=np.array([[1, 2**32 + 1]]))
    assert out.ravel().tolist() == [0, 1]


@xla_and_further
def test_alibi_and_the_gradient_of_its_slopes(small_blocks, implementation):
    q_lengths, kv_lengths = np.array([[20, 45], [44, 33]])

    def ours(q, k, v, slopes):
        lengths = {"q_lengths": q_lengths, "kv_lengths": kv_lengths}
        return attend(
            q, k, v, alibi_slopes=slopes, softcap=2.0, implementation=implementation, **lengths
        )

    def dense(q, k, v, slopes):
        queries, keys = (n[:, None, None, None] for n in (q_lengths, kv_lengths))
        sees = (np.arange(S)[:, None] < queries) & (np.arange(S) < keys)
        bias = -slopes[..., None, None] * abs(AHEAD + queries - keys)
        return reference.dense(q, k, v, sees, bias, softcap=2.0)

    assert_agree(both_ways(ours), both_ways(dense), (Q, K, V, np.stack([SLOPES, -SLOPES])))


@each_general_implementation
@pytest.mark.parametrize(
    ("bias_shape", "mask_shape"), [((B, H, S, S), (S, 1)), ((H, 1, S), (B, 1, S, S))], ids=str
)
def test_a_bias_and_a_mask_broadcast(small_blocks, implementation, bias_shape, mask_shape):
    rng = np.random.default_rng(1)
    bias = rng.standard_normal(bias_shape).astype("float32")
    bias[rng.random(bias_shape) < 0.3] = -np.inf
    mask = rng.random(mask_shape) < 0.6

    def ours(q, k, v, bias):
        return attend(q, k, v, bias=bias, mask=mask, causal=True, implementation=implementation)

    def dense(q, k, v, bias):
        return reference.dense(q, k, v, mask & (AHEAD <= 0), bias)

    assert np.isneginf(dense(Q, K, V, bias)[1]).any()
    assert_agree(both_ways(ours), both_ways(dense), (Q, K, V, bias))


@each_general_implementation
def test_a_bias_in_the_padding_has_no_effect(implementation):
    lengths = np.array([30, 0])
    is_live = np.arange(S) < lengths[:, None, None, None]
    is_live = is_live & is_live.mT

    @both_ways
    def ours(q, k, v, bias):
        both = {"q_lengths": lengths, "kv_lengths": lengths}
        return attend(q, k, v, bias=bias, implementation=implementation, **both)

    spoiled, clean = (
        ours((Q, K, V, np.where(is_live, AHEAD / 9, x).astype("f"))) for x in (np.nan, 0)
    )
    for found, expected in zip(spoiled, clean, strict=True):
        assert not np.isnan(found).any()
        np.testing.assert_array_equal(found, expected)


def dropout_factors(key, rate, size, implementation="auto"):
    """With equal weights and unit vectors as values, the output shows what is kept."""
    v = jnp.broadcast_to(jnp.eye(size, dtype="float32")[:, None], (B, size, H, size))
    options = {"dropout_rate": rate, "dropout_key": key, "implementation": implementation}
    return size * np.asarray(sla.dot_product_attention(0 * v, v, v, **options)).swapaxes(1, 2)


@xla_and_further
def test_dropout_drops_the_same_weights_in_every_pass(small_blocks, implementation):
    key = jax.random.key(3)
    kept = (dropout_factors(key, 0.3, S, "xla") > 0) / 0.7
    options = {"dropout_rate": 0.3, "dropout_key": key, "implementation": implementation}
    ours = both_ways(functools.partial(attend, causal=True, **options))
    dense = both_ways(functools.partial(reference.dense, sees=AHEAD <= 0, kept=kept))
    assert_agree(ours, dense, (Q, K, V))


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_and_uncorrelated(rate):
    factors = np.stack([dropout_factors(jax.random.key(seed), rate, 128) for seed in range(2)])
    np.testing.assert_allclose(factors[factors > 0], 1 / (1 - rate), 1e-6)
    noise = ((factors == 0) - rate) / np.sqrt(rate * (1 - rate))
    five_sigma = 5 * np.sqrt(2 / noise.size)
    assert abs(noise.mean()) < five_sigma
    shifts = [(1, axis) for axis in range(5)] + [(n, 4) for n in range(2, 20)] + [((1, 1), (3, 4))]
    for shift, axes in shifts:
        assert abs((noise * np.roll(noise, shift, axes)).mean()) < five_sigma, (shift, axes)


@pytest.mark.parametrize("layout", ["BHSD", "qkv"])
def test_the_other_layouts_take_all_options_at_once(layout):
    ids = np.arange(B * S).reshape(B, S) // 20
    options = {"segment_ids": ids, "mask": AHEAD % 3 < 2, "alibi_slopes": SLOPES}
    options |= {"dropout_rate": 0.2, "dropout_key": jax.random.key(0)}

    def other(q, k, v, bias):
        if layout == "qkv":
            qkv = jnp.stack([q, k, v], 2)
            return sla.qkv_packed_attention(qkv, bias=bias, return_lse=True, **options)
        results = attend(
            *(x.swapaxes(1, 2) for x in (q, k, v)), layout=layout, bias=bias, **options
        )
        return tuple(x.swapaxes(1, 2) for x in results)

    usual = both_ways(lambda q, k, v, bias: attend(q, k, v, bias=bias, **options))
    assert_agree(both_ways(other), usual, (Q, D_OUT, Q[::-1], np.float32(AHEAD / 30)))


def test_a_vmap_may_map_the_bias_alone():
    biases = RNG.standard_normal((3, H, S, S)).astype("float32")

    def gradients(function):
        one = jax.grad(lambda bias, k: (function(Q, k, V, bias=bias)[0] * D_OUT).sum(), (0, 1))
        return jax.jit(jax.vmap(one, (0, None)))(biases, K)

    for found, exact in zip(gradients(attend), gradients(reference.dense), strict=True):
        np.testing.assert_allclose(found, exact, atol=2e-5)


def test_the_gradient_of_a_bias_does_not_depend_on_earlier_calls():
    bias = np.float32(AHEAD / 30)

    def loss(q, bias):
        return (attend(q, K, V, bias=bias)[0] ** 2).sum()

    first = jax.grad(loss, 1)(Q, bias)
    jax.eval_shape(jax.grad(loss, 0), Q, bias)
    assert abs(first).max() > 0
    np.testing.assert_allclose(jax.grad(jax.checkpoint(loss), 1)(Q, bias), first, atol=1e-5)


@each_general_implementation
def test_products_that_overflow_are_not_taken_for_hidden_keys(implementation):
    x = np.full((1, 2, 1, 1), 1e20, "float32")
    out, _ = attend(x, -x, x, mask=True, implementation=implementation)
    assert np.isnan(out).all()
