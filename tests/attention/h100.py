"""Compiles the kernels for an H100 without one: `python -m tests.attention.h100`.

It needs JAX's CUDA plugin and `ptxas`, and fails if a kernel outgrows its shared memory.
"""

import jax
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.attention.lowering import CONFIGURED, lowered

# The published figures of the SXM model, as XLA's GpuTargetConfigProto.
TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
gpu_device_info {{
  cuda_compute_capability {{ major: 9 }}
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_core_limit: 65536  registers_per_block_limit: 65536
  shared_memory_per_core: 233472  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {shared_memory}
  l2_cache_size: 52428800  device_memory_size: 85000000000  memory_bandwidth: 3350000000000
}}
"""


def compile_for_h100(dtype, size, is_roomy, **options):
    """Configurations for other GPUs get only the shared memory that the smallest of those has."""
    target = TARGET.format(shared_memory=(227 if is_roomy else 99) * 1024)
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    sharding = NamedSharding(Mesh(topology.devices, "x"), PartitionSpec())
    return lowered("cuda", dtype, size, is_roomy, sharding=sharding, **options).compile()


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    for case in CONFIGURED:
        assert compile_for_h100(*case, causal=True).as_text().count("__gpu$xla.gpu.triton") == 3
        print("compiled", *case, flush=True)
