"""Loads the GPU extensions that match an installed JAX plugin, without starting a back end."""

import ctypes
import dataclasses
import functools
import importlib
import importlib.util
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jax_sla._native.extension import check_ffi_version, runtime_ffi_version


@dataclasses.dataclass(frozen=True)
class Runtime:
    """A major version of CUDA or ROCm, for which JAX has a plugin."""

    platform: str  # as JAX's lowering rules name it
    major: int
    extension: str
    command: str  # which installs the extension from a checkout
    # The libraries that we need from NVIDIA's wheels, and the folders of those wheels.
    libraries: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()

    @property
    def plugin(self) -> str:
        return f"jax_{self.platform}{self.major}_plugin"


def _cuda(major: int, *folders: str) -> Runtime:
    libraries = f"libcudart.so.{major}", f"libcublas.so.{major}", f"libcusolver.so.{major - 1}"
    command = f'`JAX_SLA_CUDA={major} pip install ".[cuda{major}]"`'
    return Runtime("cuda", major, f"jax_sla._cuda{major}", command, libraries, folders)


# In the order that JAX prefers. ROCm 10 has kept the libraries of HIP 7, so one extension serves.
RUNTIMES = (
    _cuda(13, "cu13"),
    _cuda(12, "cu12", "cublas", "cuda_nvrtc", "cuda_runtime", "cusolver"),
    Runtime("rocm", 10, "jax_sla._rocm", '`JAX_SLA_ROCM=1 pip install ".[rocm10]"`'),
    Runtime("rocm", 7, "jax_sla._rocm", '`JAX_SLA_ROCM=1 pip install ".[rocm]"`'),
)
_HIP_MAJOR = 7


def installed(platform: str) -> list[Runtime]:
    """Those whose plugins are installed."""
    own = (each for each in RUNTIMES if each.platform == platform)
    return [each for each in own if importlib.util.find_spec(each.plugin)]


def target_name(platform: str, handler: str) -> str:
    return f"jax_sla_{platform}_{handler}"


def register(platform: str, handlers: Mapping[str, Any], xla_platform: str) -> None:
    """Registers the handlers with JAX, which holds them until that platform starts."""
    for name, handler in handlers.items():
        jax.ffi.register_ffi_target(target_name(platform, name), handler, platform=xla_platform)


def load(platform: str) -> str | None:
    """Registers the platform's handlers, or returns the reason why it cannot."""
    if not (runtimes := installed(platform)):
        commands = " or ".join(each.command for each in RUNTIMES if each.platform == platform)
        return f"JAX has no plugin for it; {commands} adds one"
    if len({each.extension for each in runtimes}) > 1:
        return (
            "JAX has plugins for both CUDA 12 and 13, and may start either; remove one, as by "
            "`pip uninstall jax-cuda12-plugin jax-cuda12-pjrt`"
        )
    runtime = runtimes[0]
    if not importlib.util.find_spec(runtime.extension):
        return f"{runtime.extension} was not built; {runtime.command} builds it"
    try:
        open_wheels(runtime, *runtime.libraries)
        extension = importlib.import_module(runtime.extension)
        if platform == "rocm" and extension.hip_major != _HIP_MAJOR:
            raise ImportError(f"it is for HIP {extension.hip_major}, not {_HIP_MAJOR}")
        check_ffi_version(extension.ffi_version, runtime_ffi_version())
    except (ImportError, OSError) as problem:
        reason = f"{runtime.extension} does not load ({problem}); {runtime.command} rebuilds it"
        warnings.warn(f"{reason}.\nThe GPU will use plain JAX.", RuntimeWarning, stacklevel=2)
        return reason
    register(platform, extension.handlers(), platform.upper())
    return None


@functools.cache
def warn_of_missing_extension(platform: str) -> None:
    """Once for each platform."""
    warnings.warn(
        f"jax_sla's sparse solves on {platform} run as plain JAX, and the direct ones on a dense "
        f"copy, which is far slower. The reason: {OBSTACLES[platform]}.",
        RuntimeWarning,
        stacklevel=2,
    )


def wheel_library(runtime: Runtime, name: str) -> str | None:
    """The path of a library in NVIDIA's wheels, if it is installed."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    paths = (Path(root, folder, "lib", name) for root in roots for folder in runtime.folders)
    return next((str(path) for path in paths if path.exists()), None)


def open_wheels(runtime: Runtime, *libraries: str) -> None:
    """Loads these libraries from the wheels, as JAX does. A process holds only one of each name."""
    for library in libraries:
        if path := wheel_library(runtime, library):
            ctypes.CDLL(path)


# For each platform, None if its extension is loaded, and otherwise why not.
OBSTACLES = {each: load(each) for each in dict.fromkeys(runtime.platform for runtime in RUNTIMES)}
