"""Compiles for an H100 without one: `python -m tests.h100`. It needs JAX's CUDA plugin and ptxas.

It fails if an attention kernel outgrows its shared memory, or if XLA would not capture a copy
or a sparse solve. With the argument `hopper` or `ampere` it compiles those Mosaic GPU kernels
instead, and fails if one spills registers or if the compiler makes its products wait in line.
"""

import contextlib
import functools
import os
import re
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jax_sla as sla
from jax_sla._native.backends import BACKENDS
from tests.attention.lowering import CONFIGURED, lowered, lowered_by_mosaic, pretend, pretend_mosaic
from tests.copy.capture import compile_captured, every_kind
from tests.gpu.doubles import Doubles
from tests.support import system

# The published figures of the SXM model, as XLA's GpuTargetConfigProto.
TARGET = """
platform_name: "CUDA"
runtime_version {{ major: 13 }}
device_description_str: "NVIDIA H100"
gpu_device_info {{
  cuda_compute_capability {{ major: {major} }}
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 233472  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {shared_memory}
  driver_version: "13.0.0"  runtime_version: "13.0.0"
  l2_cache_size: 52428800  device_memory_size: 85000000000  memory_bandwidth: 3350000000000
}}
"""


def on_h100(shared_kilobytes=227, count=1, axis_type=AxisType.Auto, major=9):
    target = TARGET.format(major=major, shared_memory=shared_kilobytes * 1024)
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=target, topology=f"1x1x{count}"
    )
    spec = PartitionSpec("x") if count > 1 else PartitionSpec()
    return NamedSharding(Mesh(topology.devices, "x", axis_types=(axis_type,)), spec)


def compile_sharded_attention(is_mosaic=False):
    def both_ways(q, k, v):
        attend = functools.partial(
            sla.dot_product_attention, causal=not is_mosaic, implementation="pallas"
        )
        out, pull_back = jax.vjp(attend, q, k, v)
        return out, pull_back(out)

    for axis_type in [AxisType.Auto] if is_mosaic else [AxisType.Explicit, AxisType.Auto]:
        sharding = on_h100(count=4, axis_type=axis_type)
        x = jax.ShapeDtypeStruct((8, 1000, 4, 64), "bfloat16", sharding=sharding)
        with pretend_mosaic(9) if is_mosaic else pretend("cuda", True, sharding):
            traced = jax.jit(both_ways).trace(x, x, x)
            text = traced.lower(lowering_platforms=("cuda",)).compile().as_text()
        assert text.count('target="mosaic_gpu' if is_mosaic else "__gpu$xla.gpu.triton") == 3
        assert not re.search("all-gather|all-reduce|all-to-all|collective-permute", text)
        print("attention stays on its four devices:", axis_type.name, flush=True)


def compile_attention():
    for dtype, size, is_roomy in CONFIGURED:
        # Configurations for other GPUs get only what the smallest of NVIDIA's has.
        sharding = on_h100() if is_roomy else on_h100(99)
        compiled = lowered("cuda", dtype, size, is_roomy, sharding=sharding, causal=True).compile()
        assert compiled.as_text().count("__gpu$xla.gpu.triton") == 3
        print("attention compiles:", dtype, size, "roomy" if is_roomy else "compact", flush=True)


@contextlib.contextmanager
def ptxas_report():
    """Gives a function that reads it. Mosaic prints it from C++."""
    with tempfile.TemporaryFile("w+") as file:
        output = os.dup(1)
        os.dup2(file.fileno(), 1)
        os.environ["MOSAIC_GPU_DUMP_PTXAS"] = "1"
        try:
            yield lambda: os.pread(file.fileno(), 2**20, 0).decode()
        finally:
            os.dup2(output, 1)


def compile_mosaic(generation, dtype, size, layout, **options):
    sharding = on_h100() if generation == 9 else on_h100(99, major=generation)
    program = lowered_by_mosaic(generation, dtype, size, layout, sharding, **options)
    with ptxas_report() as read:
        program.compile()
        report = read()
    registers = re.findall(r"Used (\d+) registers", report)
    print("Mosaic:", generation, dtype, size, layout, *options, registers, flush=True)
    # With segment ids each kernel stands in two branches, which may be compiled at the same time.
    assert 3 <= len(registers) <= (6 if layout == "ids" else 3), report
    assert set(re.findall(r"(\d+) bytes spill stores", report)) == {"0"}, report
    assert "Performance Loss" not in report, report
    # Warpgroups that trade registers would wait for ever if they had started with fewer.
    assert generation != 9 or set(registers) == {"168"}, report


def compile_mosaic_kernels(generation):
    """Each configuration. Options bring smaller blocks, and need the most registers together."""
    window = {"window": (300, 30)}
    dropout = window | {"dropout_rate": 0.1, "dropout_key": jax.random.key(0)}
    every = dropout | {"alibi_slopes": np.float32([1, 2, 3, 4]), "softcap": 30.0}
    hopper = [
        ("float16", 64, "BHSD", {}),
        ("float16", 64, "qkv", every),
        ("bfloat16", 128, "THD", {"causal": True}),
        ("bfloat16", 128, "BSHD", dropout),
        ("bfloat16", 128, "ids", every),
        ("bfloat16", 256, "THD", window),
        ("bfloat16", 256, "ids", every),
    ]
    ampere = [
        ("float16", 64, "BHSD", {}),
        ("float16", 64, "qkv", every),
        ("bfloat16", 128, "ids", every),  # options leave its blocks as they are
    ]
    for dtype, size, layout, options in hopper if generation == 9 else ampere:
        compile_mosaic(generation, dtype, size, layout, **options)
    if generation == 9:
        compile_sharded_attention(is_mosaic=True)


def compile_copies(folder):
    sharding = on_h100()
    cache = jax.ShapeDtypeStruct((2**20, 8, 64), "bfloat16", sharding=sharding)
    entries = jax.ShapeDtypeStruct((4, 64), "int32", sharding=sharding)
    for kind, function in every_kind():
        donated = (0, 1) if kind == "swap" else 1
        traced = jax.jit(function, donate_argnums=donated).trace(cache, cache, entries)
        compiled = compile_captured(traced.lower(lowering_platforms=("cuda",)), folder / kind)
        assert compiled.memory_analysis().temp_size_in_bytes < 2**20
        print("captured, and in place:", kind, flush=True)


def compile_sparse_solves(folder):
    A, b = system("cholesky", "float32", batch=(64,))
    sharding = on_h100()
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding) for x in (A.values, b)]
    for method in ("lu", "cg"):

        def loss(values, b, method=method):
            F = sla.factor(sla.SparseMatrix(A.pattern, values), method)
            return (F.solve(F.solve(b)) ** 2).sum()

        lowered = jax.jit(jax.grad(loss)).trace(*types).lower(lowering_platforms=("cuda",))
        compile_captured(lowered, folder / method, calls=5)
        print("captured, with its gradient:", method, flush=True)


def compile_the_rest():
    # XLA only asks a handler for its traits, so the build on test doubles serves.
    Doubles("cuda", xla_platform="CUDA")
    BACKENDS["cuda"] = "cuda"
    with tempfile.TemporaryDirectory() as scratch:
        compile_copies(Path(scratch))
        compile_sparse_solves(Path(scratch))
    compile_attention()
    compile_sharded_attention()


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    if sys.argv[1:]:
        # Mosaic keeps the architecture of its first compilation, so each needs its own process.
        compile_mosaic_kernels({"hopper": 9, "ampere": 8}[sys.argv[1]])
    else:
        compile_the_rest()
