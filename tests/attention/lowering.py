"""Lowers attention and its gradient for a GPU that is not there."""

import contextlib
import functools
import warnings
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
from jax.sharding import AbstractDevice, AbstractMesh

import jax_sla as sla
from jax_sla._attention import devices, kernel_configs

DEVICES = {"cuda": "NVIDIA H100", "rocm": "gfx942"}
# Each dtype, head size and kind of GPU that has its own block configuration.
CONFIGURED = [
    *((dtype, size, True) for dtype in ("bfloat16", "float16") for size in kernel_configs.ROOMY),
    *(("bfloat16", size, False) for size in kernel_configs.COMPACT),
    *(("float32", size, False) for size in kernel_configs.SINGLE),
]


@contextlib.contextmanager
def pretend(platform, is_roomy, sharding=None):
    """Before 0.11, JAX assumes a GPU and its abstract devices have no platform."""
    mesh = contextlib.nullcontext()
    if jax.__version_info__ >= (0, 11):
        device = AbstractDevice(device_kind=DEVICES[platform], num_cores=None, platform="gpu")
        mesh = jax.sharding.use_abstract_mesh(
            sharding.mesh.abstract_mesh
            if sharding
            else AbstractMesh((), (), abstract_device=device)
        )
    generation = mock.patch.object(devices, "nvidia_generation", return_value=8 + is_roomy)
    with mesh, generation, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated")
        yield


@contextlib.contextmanager
def pretend_mosaic(generation):
    """Mosaic GPU lowers for the default device, whatever the program's own devices are."""
    device = SimpleNamespace(
        platform="gpu", device_kind=DEVICES["cuda"], compute_capability=f"{generation}.0"
    )
    with (
        mock.patch.object(devices, "nvidia_generation", return_value=generation),
        mock.patch.object(devices, "get_default_device", return_value=device),
        mock.patch("jax.extend.backend.get_default_device", return_value=device),
    ):
        yield


def lowered(platform, dtype, size, is_roomy, layout="THD", sharding=None, **options):
    with pretend(platform, is_roomy, sharding):
        return traced(dtype, size, layout, sharding, **options).lower(
            lowering_platforms=(platform,)
        )


def lowered_by_mosaic(generation, *arguments, **options):
    with pretend_mosaic(generation):
        return traced(*arguments, **options).lower(lowering_platforms=("cuda",))


def traced(dtype, size, layout="THD", sharding=None, alibi_slopes=None, **static):
    def attend(lengths, slopes, *arrays):
        options = static | {"alibi_slopes": slopes}
        if layout == "ids":
            ids = jnp.arange(1000) // lengths[:, None]
            return sla.dot_product_attention(*arrays, segment_ids=ids, **options)
        if layout == "THD":
            spans = sla.Ragged.from_lengths(lengths)
            return sla.varlen_attention(*arrays, spans, spans, **options)
        if layout == "qkv":
            return sla.qkv_packed_attention(*arrays, lengths=lengths, **options)
        both = {"q_lengths": lengths, "kv_lengths": lengths}
        return sla.dot_product_attention(*arrays, layout=layout, **both, **options)

    def both_ways(lengths, *arrays):
        out, pull_back = jax.vjp(functools.partial(attend, lengths), alibi_slopes, *arrays)
        return out, pull_back(out)

    shapes = {
        "THD": [(1000, 4), (1000, 2), (1000, 2)],
        "BSHD": 3 * [(3, 1000, 4)],
        "ids": [(3, 1000, 4), (3, 1000, 2), (3, 1000, 2)],
        "BHSD": 3 * [(3, 4, 1000)],
        "qkv": [(3, 1000, 3, 4)],
    }[layout]
    types = [((3,), "int32"), *(((*shape, size), dtype) for shape in shapes)]
    arguments = [jax.ShapeDtypeStruct(*each, sharding=sharding) for each in types]
    return jax.jit(both_ways).trace(*arguments)
