"""The adapter inside Flax's own modules, against the attention that they come with."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_sla.interop.flax import attention_fn
from tests.support import assert_close, normal, run_python

linen = pytest.importorskip("flax.linen", exc_type=ImportError)

RNG = np.random.default_rng(0)
X, MEMORY = normal(RNG, (2, 3, 5, 8)), normal(RNG, (2, 3, 7, 8))
# Flax's masks are floats. The padded queries see no key at all.
IS_TOKEN = np.arange(5) < np.array([5, 2, 4])[:, None]
PADDING = (IS_TOKEN[:, :, None] & IS_TOKEN[:, None]).astype("float32")[None, :, None]


def assert_same(run, theirs, *arguments):
    """`run(function, *arguments)` has the same values and gradients with either function."""

    def results(function):
        out, pull_back = jax.vjp(functools.partial(run, function), *arguments)
        return out, pull_back(jnp.cos(jnp.arange(out.size, dtype=out.dtype)).reshape(out.shape))

    found, expected = (
        jnp.concatenate([x.ravel() for x in jax.tree.leaves(jax.jit(results, static_argnums=0)(f))])
        for f in (attention_fn, theirs)
    )
    assert_close(found, expected)


def in_linen(function, **options):
    return linen.MultiHeadDotProductAttention(
        4, param_dtype=float, attention_fn=function, **options
    )


def in_nnx(nnx, function, **options):
    # With a rate of 0, NNX would call jax.nn, whose softmax is in single precision.
    options = {"decode": False, "dropout_rate": 0.5, "deterministic": True} | options
    return nnx.MultiHeadAttention(
        4, 8, param_dtype=float, attention_fn=function, rngs=nnx.Rngs(0), **options
    )


@pytest.fixture(scope="module")
def nnx():
    """It imports private parts of JAX, so it can lag behind the newest release."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture(scope="module")
def parameters():
    return jax.jit(in_linen(linen.dot_product_attention).init)(jax.random.key(0), X)


def test_linen_with_two_batch_axes_a_mask_and_a_bias(parameters):
    def run(function, parameters, x, bias):
        module = in_linen(functools.partial(function, bias=bias))
        return module.apply(parameters, x, mask=PADDING)

    assert_same(run, linen.dot_product_attention, parameters, X, normal(RNG, (4, 1, 5)))


def test_nnx_without_batch_axes_causal_and_with_grouped_heads(nnx):
    def run(function, x, memory):
        return in_nnx(nnx, function, num_kv_heads=2)(x, memory, is_causal=True)

    assert_same(run, nnx.dot_product_attention, X[0, 0], MEMORY[0, 0])


@pytest.mark.slow
def test_decoding_in_nnx_repeats_the_causal_result(nnx):
    x, tokens = X[0], np.split(X[0], 5, 1)
    module = in_nnx(nnx, attention_fn, decode=True, num_kv_heads=2)
    module.init_cache(x.shape, x.dtype)
    expected = in_nnx(nnx, nnx.dot_product_attention, num_kv_heads=2)(x, is_causal=True)
    assert_close(jnp.concatenate([module(token) for token in tokens], 1), expected)


@pytest.mark.slow
def test_decoding_in_linen_does_too(parameters):
    x, found, module = X[0], [], in_linen(attention_fn, decode=True)
    state = {"cache": module.init(jax.random.key(0), x)["cache"]}
    for token in np.split(x, 5, 1):
        out, state = module.apply(parameters | state, token, mutable="cache")
        found.append(out)
    causal = linen.make_causal_mask(x[..., 0])
    expected = in_linen(linen.dot_product_attention).apply(parameters, x, mask=causal)
    assert_close(jnp.concatenate(found, 1), expected)


@pytest.mark.parametrize("broadcast", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_dropout_drops_flaxs_weights_and_has_their_gradient(broadcast):
    """With the identity as values, the output is the weights."""
    q, k = normal(RNG, (2, 20, 4, 16)), normal(RNG, (2, 16, 2, 16))
    v, bias = np.broadcast_to(np.eye(16)[:, None], k.shape), normal(RNG, (4, 20, 16))
    mask = RNG.random((2, 1, 1, 16)) < 0.9

    def with_gradients(weights_of):
        weights, pull_back = jax.vjp(weights_of, q, k, bias)
        return weights, pull_back(q)

    def ours(q, k, bias):
        return attention_fn(q, k, v, bias, mask, broadcast, jax.random.key(1), 0.25)

    def theirs(q, k, bias):
        weights = linen.dot_product_attention_weights(q, k.repeat(2, 2), bias, mask)
        return weights.swapaxes(1, 2) * is_kept / 0.75

    found = jax.jit(functools.partial(with_gradients, ours))()
    is_kept = np.asarray(found[0]) != 0
    assert_close(found, jax.jit(functools.partial(with_gradients, theirs))())
    seen = is_kept[..., mask.all((0, 1, 2))]
    assert 0.65 < seen.mean() < 0.85
    assert (seen == seen[:1]).all() == (seen == seen[:, :, :1]).all() == broadcast


@pytest.mark.slow
def test_linen_switches_dropout_on(parameters):
    module, key = in_linen(attention_fn, dropout_rate=0.5), {"dropout": jax.random.key(0)}
    off, on = (module.apply(parameters, X, deterministic=each, rngs=key) for each in (True, False))
    assert_close(off, in_linen(linen.dot_product_attention).apply(parameters, X))
    assert abs(on - off).max() > 0.1


@pytest.mark.slow
def test_nnx_draws_new_dropout_and_cannot_sow(nnx):
    module = in_nnx(nnx, attention_fn, deterministic=False)
    assert abs(module(X) - module(X)).max() > 0.1
    with pytest.raises(ValueError, match="sow_weights=False"):
        module(X, sow_weights=True)


@pytest.mark.parametrize(
    ("dtypes", "options"),
    [
        (("bfloat16", "float32"), {}),
        (("float32", "float64"), {"dtype": "bfloat16"}),
        (("float16", "float16"), {"force_fp32_for_softmax": True}),
    ],
)
def test_the_dtype_is_flaxs(dtypes, options):
    q, k = (jax.ShapeDtypeStruct((3, 2, 4), dtype) for dtype in dtypes)
    found, expected = (
        jax.eval_shape(functools.partial(function, mask=np.ones(3), **options), q, k, k)
        for function in (attention_fn, linen.dot_product_attention)
    )
    assert found == expected


def test_what_linen_asks_in_vain_is_refused(parameters):
    with pytest.raises(ValueError, match="sow_weights=False"):
        jax.eval_shape(lambda: in_linen(attention_fn).apply(parameters, X, sow_weights=True))
    module = in_linen(attention_fn, qk_attn_weights_einsum_cls=lambda: jnp.einsum)
    with pytest.raises(ValueError, match="cannot take qk_attn_weights_einsum"):
        jax.eval_shape(module.apply, parameters, X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_positions": np.arange(3)}, "cannot take input_positions"),
        ({"query": X[0]}, "the same batch axes"),
        ({"mask": np.ones((3, 5, 3, 3))}, r"mask has shape \(3, 5, 3, 3\)"),
        ({"dropout_rate": 0.1}, "give a dropout_rng"),
        ({"query": MEMORY, "dropout_rate": 0.1, "dropout_rng": 0}, "query has 7 heads"),
        ({"query": X[:, :1], "mask": np.ones(3), "is_causal": True}, "only the first key"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        attention_fn(**{"query": X, "key": X, "value": X} | arguments)


@pytest.mark.slow
def test_flax_is_not_imported():
    code = "import sys, jax_sla.interop.flax; print('flax' in sys.modules)"
    assert run_python("-c", code).stdout.split() == ["False"]
