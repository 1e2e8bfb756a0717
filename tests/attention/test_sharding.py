"""A sharded batch attends where it lies, under plain jit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from tests.attention import lowering, reference
from tests.attention.support import KERNELS, needs_triton
from tests.meshes import collectives, each_axis_type, make_mesh, needs_devices
from tests.support import assert_close, run_python

pytestmark = needs_devices
Q, K, V = np.random.default_rng(0).standard_normal((3, 8, 10, 2, 4)).astype("float32")
LENGTHS = np.array([3, 10, 0, 7, 1, 9, 10, 5])
SPLIT = P(("i", "j"))


def exact(lengths=LENGTHS):
    """The output, and the gradients of q, k and v for the cotangent Q."""
    results = np.zeros((4, *Q.shape))
    for member, length in enumerate(lengths):
        q, k, v = (x[member, :length] for x in (Q, K, V))
        out, _, *gradients = reference.exact(q, k, v, q, np.zeros(q.shape[:2]), causal=True)
        results[:, member, :length] = out, *gradients
    return list(results[:, : len(lengths)])


def padded(q, k, v, lengths, **options):
    both = {"q_lengths": lengths, "kv_lengths": lengths}
    return sla.dot_product_attention(q, k, v, causal=True, **both, **options)


def stacked(q, k, v, lengths):
    return sla.qkv_packed_attention(jnp.stack([q, k, v], 2), lengths=lengths, causal=True)


@jax.vmap
def packed(q, k, v, length):
    spans = sla.Ragged.from_lengths(length[None])
    return sla.varlen_attention(q, k, v, spans, spans, causal=True)


def both_ways(attend):
    def run(q, k, v, lengths):
        out, pull_back = jax.vjp(lambda *arrays: attend(*arrays, lengths), q, k, v)
        return out, *pull_back(q)

    return run


def check(program, *arguments, expected=None):
    """Returns the collectives."""
    compiled = program.lower(*arguments).compile()
    found = compiled(*arguments)
    assert_close(found, (expected or exact())[: len(jax.tree.leaves(found))])
    return collectives(compiled)


@pytest.mark.parametrize(
    ("axis_type", "attend", "spec"),
    [
        (AxisType.Auto, stacked, SPLIT),
        (AxisType.Explicit, packed, P("j")),
        (AxisType.Auto, functools.partial(padded, implementation=KERNELS), SPLIT),
    ],
    ids=["qkv", "vmap", "pallas"],
)
def test_values_and_gradients_need_no_collective(axis_type, attend, spec):
    with jax.set_mesh(make_mesh(axis_type)):
        assert not check(jax.jit(both_ways(attend)), *jax.device_put((Q, K, V, LENGTHS), spec))


def test_a_mesh_that_only_jit_is_told_of():
    split = NamedSharding(make_mesh(AxisType.Auto), SPLIT)
    assert not check(jax.jit(padded, in_shardings=split), Q, K, V, LENGTHS)


@pytest.mark.parametrize("outer", [AxisType.Explicit, AxisType.Manual])
def test_an_auto_axis_beside_another_kind(outer):
    is_manual, attend = outer is AxisType.Manual, padded
    with jax.set_mesh(make_mesh(AxisType.Auto if is_manual else outer, AxisType.Auto)):
        if is_manual:
            attend = jax.shard_map(padded, in_specs=P("i"), out_specs=P("i"), axis_names={"i"})
        assert not check(jax.jit(attend), *jax.device_put((Q, K, V, LENGTHS), SPLIT))


def test_a_batch_that_does_not_divide():
    def attend(*arrays):
        return padded(*jax.lax.with_sharding_constraint(arrays, SPLIT))

    with jax.set_mesh(make_mesh(AxisType.Auto)):
        check(jax.jit(attend), Q[:5], K[:5], V[:5], LENGTHS[:5], expected=exact(LENGTHS[:5]))


def test_rows_are_not_split_to_suit_the_result():
    with jax.set_mesh(make_mesh(AxisType.Auto)):
        arrays = *jax.device_put((Q, K, V), P("i", "j")), LENGTHS
        assert "all-gather" in check(jax.jit(padded, out_shardings=P("i", "j")), *arrays)


@each_axis_type
def test_export(axis_type):
    with jax.set_mesh(make_mesh(axis_type)):
        arguments = jax.device_put((Q, K, V, LENGTHS), SPLIT)
        exported = jax.export.export(jax.jit(padded))(*arguments)
        assert_close(exported.call(*arguments), exact()[0])


@pytest.mark.slow
def test_the_compilation_cache_tells_options_apart(tmp_path):
    """With the callback's address left out of its key, as the manual advises."""
    script = """
import jax, numpy as np, jax_sla as sla
mesh = jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))
v = jax.device_put(np.tile([[[1.0]], [[3.0]]], (2, 1, 1, 1)), jax.NamedSharding(mesh, jax.P("i")))
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
for causal in (False, True, False):
    jax.clear_caches()
    out = jax.jit(lambda v: sla.dot_product_attention(0 * v, v, v, causal=causal))(v)
    print(np.asarray(out).flat[0], sum(hits))
"""
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "1",
    }
    assert run_python("-c", script, **settings).stdout.splitlines() == ["2.0 0", "1.0 0", "2.0 1"]


@needs_triton
@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="the mesh would have to be of GPUs")
def test_the_kernels_lower_for_a_share_of_the_batch():
    with jax.set_mesh(make_mesh(AxisType.Explicit)), lowering.pretend("cuda", True):
        traced = jax.jit(both_ways(padded)).trace(*jax.device_put((Q, K, V, LENGTHS), SPLIT))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    calls = [line for line in text.splitlines() if "custom_call" in line and "triton" in line]
    assert len(calls) == 3
    assert all("tensor<2x10x2x4xf32>" in call and "tensor<8x10x" not in call for call in calls)
