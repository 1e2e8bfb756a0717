"""The CPU's kernel on lengths that cross its real tiles, its blocks and the parts of a cache."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla._attention import native
from tests.attention import reference
from tests.attention.support import ON_GPU, assert_match, attend, both_ways, sequences

pytestmark = pytest.mark.skipif(ON_GPU, reason="the kernel is for a CPU")
NATIVE = {"implementation": "native"}
SEEDS = st.integers(0, 99)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def three(lengths):
    return st.lists(lengths, min_size=3, max_size=3)


# Beside the edges of vectors, panels, blocks and tiles.
LENGTHS = three(st.integers(0, 260) | st.sampled_from([1, 2, 4, 5, 25, 64, 65, 129, 192, 193]))


@pytest.mark.parametrize(
    ("heads", "size", "dtype", "placement", "options"),
    [
        slow((1, 1), 32, "float32", "gaps", {"causal": True}),
        ((9, 3), 21, "float32", "BHSD", {"window": (70, 30), "softcap": 5.0}),
        slow((2, 2), 8, "float64", "gaps", {"window": (100, None), "align": "top_left"}),
    ],
    ids=str,
)
@settings(max_examples=12)
@given(q_lengths=LENGTHS, kv_lengths=LENGTHS, seed=SEEDS)
def test_random_lengths(heads, size, dtype, placement, options, q_lengths, kv_lengths, seed):
    data = sequences(q_lengths, kv_lengths, heads, size, dtype, seed)
    rows = (790, 800) if placement == "gaps" else (260, 261)
    found = attend(data, placement, rows, seed=seed, **NATIVE, **options)
    assert_match(found, data.expected(**options), 1e-5 if dtype == "float32" else 1e-14)


@pytest.mark.parametrize(
    ("heads", "dtype"), [slow((10, 10), "float16"), ((4, 2), "bfloat16")], ids=str
)
@settings(max_examples=10)
@given(q_lengths=three(st.integers(0, 5)), kv_lengths=three(st.integers(0, 1400)), seed=SEEDS)
def test_decoding_on_a_long_paged_cache(heads, dtype, q_lengths, kv_lengths, seed):
    rng, page, size = np.random.default_rng(seed), 7, 16
    q = rng.standard_normal((15, heads[0], size), np.float32)
    k, v = rng.standard_normal((2, 300, page, heads[1], size), np.float32).astype(jnp.dtype(dtype))
    table = rng.integers(0, len(k), (3, 200))
    spans = [sla.Ragged.from_lengths(each) for each in (q_lengths, kv_lengths)]
    run = both_ways(sla.varlen_attention, causal=True, **NATIVE)
    found = run((q, k, v), (q, q[..., 0]), q_spans=spans[0], kv_spans=spans[1], block_table=table)

    k, v = (x.reshape(-1, heads[1], size) for x in (k, v))
    exact = [np.zeros(x.shape) for x in (q, q[..., 0], q, k, v)]
    exact[1][sum(q_lengths) :] = -np.inf
    for start, length, pages, keys in zip(
        spans[0].starts, q_lengths, table, kv_lengths, strict=True
    ):
        i, j = start + np.arange(length), (page * pages[:, None] + np.arange(page)).ravel()[:keys]
        parts = reference.exact(q[i], k[j], v[j], q[i], q[i, :, 0], causal=True)
        for result, rows, part in zip(exact, (i, i, i, j, j), parts, strict=True):
            np.add.at(result, rows, part)
    for ours, truth in zip(found, exact, strict=True):
        rounding = jnp.finfo(ours.dtype).eps.astype(float)
        np.testing.assert_allclose(ours.reshape(truth.shape).astype(float), truth, rounding, 2e-5)


@pytest.mark.parametrize(
    "bias_shape", [(200, 210), slow((4, 1, 210)), slow((2, 4, 200, 1))], ids=str
)
def test_many_tiles_add_to_one_bias(bias_shape):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, *shape, 8)) for shape in [(200, 4), (210, 2), (210, 2)])
    bias, slopes = rng.standard_normal(bias_shape), rng.random(4) / 10
    mask, ahead = rng.random((200, 210)) < 0.7, np.arange(210) - 10 - np.arange(200)[:, None]

    def ours(q, k, v, bias, slopes):
        options = {"bias": bias, "mask": mask, "alibi_slopes": slopes, "return_lse": True}
        return sla.dot_product_attention(q, k, v, causal=True, softcap=4.0, **options, **NATIVE)

    def dense(q, k, v, bias, slopes):
        offsets = bias - slopes[:, None, None] * abs(ahead)
        return reference.dense(q, k, v, mask & (ahead <= 0), offsets, softcap=4.0)

    def run(function, *arrays):
        results, pull_back = jax.vjp(function, *arrays)
        return *results, *pull_back((arrays[0], arrays[0][..., 0]))

    found, exact = (jax.jit(run, static_argnums=0)(f, q, k, v, bias, slopes) for f in (ours, dense))
    for each, truth in zip(found, exact, strict=True):
        np.testing.assert_allclose(each, truth, 1e-11, 1e-11, equal_nan=False)


def test_huge_logits_pick_one_key_in_decoding():
    data = sequences([1, 2], [1100, 30], heads=(2, 1), size=32)
    data.q = [1e9 * x for x in data.q]
    found, exact = attend(data, **NATIVE), data.expected()
    for index in (0, 4):
        np.testing.assert_allclose(found[index], exact[index], rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [64, 4])
def test_every_float16_is_widened_exactly(size):
    v = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(-1, 1, 1, size)
    q = np.zeros(v.shape, "float32")
    out = sla.dot_product_attention(q, np.zeros_like(v), v, **NATIVE)
    np.testing.assert_array_equal(out, v.astype("float32"))


def test_it_is_the_default_except_in_an_exported_program():
    x = np.ones((1, 5, 1, 4), "float32")
    program = jax.jit(sla.dot_product_attention)
    assert "custom_call @jax_sla_attention" in program.lower(x, x, x).as_text()
    assert "custom_call @jax_sla" not in jax.export.export(program)(x, x, x).mlir_module()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tile_table", lambda table: table + 3, "leaves its"),
        ("_place", lambda x: x + (np.arange(6) == 1), "shape"),
    ],
    ids=["tiles", "fields"],
)
def test_the_kernel_refuses_to_leave_its_buffers(monkeypatch, request, name, change, message):
    right = getattr(native, name)
    monkeypatch.setattr(native, name, lambda *arguments: change(right(*arguments)))
    request.addfinalizer(jax.clear_caches)
    x = np.ones((1, 7, 1, 3), "float32")
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(functools.partial(sla.dot_product_attention, **NATIVE))(x, x, x).block_until_ready()
