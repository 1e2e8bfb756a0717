import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.attention.support import KERNELS, MOSAIC, further, on_mosaic, xla_and_further
from tests.meshes import needs_devices
from tests.pairs import each_value
from tests.support import assert_close

Q, K, V = np.random.default_rng(0).standard_normal((3, 4, 10, 4, 8)).astype("float32")
LENGTHS = np.array([[3, 6], [10, 0], [1, 1], [4, 5]])


def ours(q, k, v, lengths, implementation="auto"):
    spans = sla.Ragged.from_lengths(lengths)
    return sla.varlen_attention(q, k, v, spans, spans, causal=True, implementation=implementation)


def masked(q, k, v, lengths):
    sequence = (jnp.arange(len(q))[:, None] >= jnp.cumsum(lengths)).sum(1)
    out = jax.nn.dot_product_attention(q, k, v, mask=sequence[:, None] == sequence, is_causal=True)
    return jnp.where((sequence < len(lengths))[:, None, None], out, 0)


def with_gradient(attend):
    return jax.value_and_grad(lambda *xs: jnp.sin(attend(*xs)).sum(), (0, 1, 2))


@pytest.mark.parametrize(
    ("implementation", "axes", "is_inside"),
    [
        further(KERNELS, (0, 0, 0, 0), False),
        ("xla", (0, None, None, None), True),
        ("xla", (None, None, None, 0), False),
        (KERNELS, (2, 1, None, 1), True),
        on_mosaic(MOSAIC, (2, 1, None, 1), True),
    ],
    ids=str,
)
def test_vmap(implementation, axes, is_inside):
    given = zip((Q, K, V, LENGTHS), axes, strict=True)
    arguments = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in given]

    def run(attend):
        inside, outside = (
            with_gradient(jax.vmap(attend, axes)),
            jax.vmap(with_gradient(attend), axes),
        )
        return jax.jit(inside if is_inside else outside)(*arguments)

    assert_close(run(functools.partial(ours, implementation=implementation)), run(masked))


def test_nested_vmap_of_a_padded_batch():
    def run(attend):
        over_both = jax.vmap(jax.vmap(lambda q, k: attend(q, k, V), (0, None)), (None, 0))
        return jax.jit(over_both)(np.stack([Q, K]), np.stack([Q, K, V]))

    assert_close(run(sla.dot_product_attention), run(jax.nn.dot_product_attention))


@pytest.mark.parametrize(
    "transform",
    [
        with_gradient,
        lambda f: with_gradient(jax.checkpoint(f)),
        lambda f: jax.jacrev(lambda *xs: f(*xs)[2:5, 0, 0], 1),
        lambda f: with_gradient(
            lambda q, *rest: jax.lax.scan(lambda x, _: (f(x, *rest), None), q, length=2)[0]
        ),
    ],
    ids=["eager grad", "checkpoint", "jacrev", "scan"],
)
def test_reverse_mode(transform):
    arguments = Q[0], K[0], V[0], LENGTHS[0]
    assert_close(transform(ours)(*arguments), jax.jit(transform(masked))(*arguments))


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian, lambda f: jax.grad(jax.grad(f))])
def test_other_derivatives_are_refused(transform):
    with pytest.raises(TypeError, match=r"forward-mode|reverse mode only"):
        transform(lambda x: ours(x * Q[0], K[0], V[0], LENGTHS[0]).sum())(1.0)


def test_new_lengths_need_no_new_trace():
    traces = []

    @jax.jit
    def attend(spans):
        traces.append(spans)
        return sla.varlen_attention(Q[0], K[0], V[0], spans, spans, causal=True)

    for lengths in LENGTHS:
        expected = jax.jit(masked)(Q[0], K[0], V[0], lengths)
        assert_close(attend(sla.Ragged.from_lengths(lengths)), expected)
    assert len(traces) == 1


@xla_and_further
def test_strict_settings_and_32_bit_mode(implementation):
    arguments = Q[1], K[1], V[1], LENGTHS[0].astype("int32")
    with (
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        found = with_gradient(functools.partial(ours, implementation=implementation))(*arguments)
    assert_close(found, jax.jit(with_gradient(masked))(*arguments))


@needs_devices
@pytest.mark.parametrize(
    ("implementation", "specs"),
    [
        further(KERNELS, 4 * [P("x")]),
        ("xla", [*3 * [P(None, None, "x")], P()]),
        further(KERNELS, [P("x"), P(), P(), P()]),
        on_mosaic(MOSAIC, 4 * [P("x")]),
    ],
    ids=["batch", "heads", "queries alone", "mosaic"],
)
def test_shard_map(implementation, specs):
    mesh = jax.make_mesh((4,), ("x",), axis_types=(AxisType.Auto,))
    shared = specs[1] == P()
    arguments = [Q, *(x[0] if shared else x for x in (K, V, LENGTHS))]
    batched = functools.partial(jax.vmap, in_axes=(0, *3 * [None if shared else 0]))
    attend = batched(functools.partial(ours, implementation=implementation))
    sharded = with_gradient(
        jax.shard_map(attend, mesh=mesh, in_specs=tuple(specs), out_specs=specs[0])
    )
    compiled = jax.jit(sharded).lower(*arguments).compile()
    assert_close(compiled(*arguments), jax.jit(with_gradient(batched(masked)))(*arguments))
    assert not re.search("all-gather|all-to-all", compiled.as_text())


@needs_devices
@each_value(axis_type=[AxisType.Auto, AxisType.Explicit], spec=[P("x"), P(None, None, "x")])
def test_sharded_arguments_under_plain_jit(axis_type, spec):
    mesh = jax.make_mesh((4,), ("x",), axis_types=(axis_type,))
    with jax.set_mesh(mesh):
        arguments = jax.device_put((Q, K, V), NamedSharding(mesh, spec))
        found = jax.jit(with_gradient(sla.dot_product_attention))(*arguments)
    assert_close(found, jax.jit(with_gradient(jax.nn.dot_product_attention))(Q, K, V))


@pytest.mark.slow
def test_ten_times_the_tokens_takes_ten_times_the_memory():
    def memory(tokens):
        x = jax.ShapeDtypeStruct((tokens, 8, 64), "float32")
        used = jax.jit(with_gradient(ours)).lower(x, x, x, LENGTHS[0]).compile().memory_analysis()
        return used.temp_size_in_bytes + used.output_size_in_bytes

    small, large = memory(10_000), memory(100_000)
    assert 9 < large / small < 11
    assert large < 7 * (100_000 * 8 * 64 * 4)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_decoding_does_not_copy_the_cache(dtype):
    q, k = (jax.ShapeDtypeStruct((rows, 8, 64), dtype) for rows in (1, 2**16))
    spans = sla.Ragged.from_lengths([1])
    compiled = jax.jit(sla.varlen_attention).lower(q, k, k, spans, spans).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < k.size / 4


@needs_devices
def test_spans_on_a_mesh():
    spans = sla.Ragged.from_lengths([2, 3])
    with jax.set_mesh(jax.make_mesh((4,), ("x",), axis_types=(AxisType.Explicit,))):
        lengths = jax.device_put(np.arange(4), P("x"))
        shifted = jax.shard_map(lambda x: x + spans.cu_seqlens[1], out_specs=P("x"))
        assert jax.jit(shifted)(lengths).tolist() == [2, 3, 4, 5]
        assert jax.jit(sla.Ragged.from_lengths)(lengths).starts.tolist() == [0, 0, 1, 3]
