"""Which back ends of Pallas can run on this process's GPU, with this version of JAX."""

import importlib.metadata

import jax
from jax.extend.backend import get_default_device

from jax_sla._attention import triton


def nvidia_generation() -> int | None:
    """The major compute capability of this process's GPU, if it has one."""
    try:
        device = jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None
    return int(device.compute_capability.partition(".")[0])


def mosaic_obstacle(platform: str | None) -> str | None:
    if jax.__version_info__ < (0, 11, 2):
        return f"the Mosaic GPU kernels need JAX 0.11.2, not {jax.__version__}"
    generation = nvidia_generation()
    if platform != "cuda" or generation is None:
        return "Mosaic GPU needs an NVIDIA GPU in this process"
    if generation not in (8, 9):
        return "the Mosaic GPU kernels need compute capability 8 or 9"
    if not _targets_local_gpu():
        return "Mosaic GPU compiles only for the default device"
    if (12, 8) <= _cuda_12_compiler() < (12, 9, 86):
        return "the ptxas of CUDA 12.8 and 12.9.0 miscompiles masked attention"
    return None


def mosaic_interpreter_obstacle() -> str | None:
    if jax.__version_info__ < (0, 12, 1):
        return f"Mosaic GPU's interpreter needs JAX 0.12.1, not {jax.__version__}"
    return None


def triton_obstacle(platform: str | None) -> str | None:
    if platform == "cuda" and (nvidia_generation() or 8) < 8:
        return "Triton needs compute capability 8.0"
    if triton.obstacle() or triton.knows_device():
        return triton.obstacle()
    return f"the Triton back end of JAX {jax.__version__} does not know this device"


def kernel_obstacles() -> dict[str, str | None]:
    """For each back end, why the default device cannot use it, if so."""
    try:
        is_gpu = get_default_device().platform == "gpu"
    except RuntimeError:
        is_gpu = False
    if not is_gpu:
        return dict.fromkeys(("Mosaic GPU", "Triton"), "the default device is not a GPU")
    platform = "cuda" if nvidia_generation() else "rocm"
    return {"Mosaic GPU": mosaic_obstacle(platform), "Triton": triton_obstacle(platform)}


def _targets_local_gpu() -> bool:
    """Mosaic takes any other target for an H100, whatever it is."""
    default = get_default_device()
    target = jax.sharding.get_abstract_mesh().abstract_device or default
    return default.platform == "gpu" and target.device_kind == default.device_kind


def _cuda_12_compiler() -> tuple[int, ...]:
    """The version of NVIDIA's wheel, if JAX uses that."""
    try:
        importlib.metadata.version("jax-cuda12-plugin")
        return tuple(map(int, importlib.metadata.version("nvidia-cuda-nvcc-cu12").split(".")[:3]))
    except importlib.metadata.PackageNotFoundError:
        return ()
