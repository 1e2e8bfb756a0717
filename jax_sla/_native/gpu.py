"""Loads the GPU extensions that match an installed JAX plugin, without starting a back end."""

import ctypes
import dataclasses
import importlib
import importlib.util
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jax_sla._native.extension import check_ffi_version, runtime_ffi_version


@dataclasses.dataclass(frozen=True)
class Vendor:
    platform: str  # as JAX's lowering rules name it
    major: int  # the version of the runtime that both the plugin and our extension must use
    extra: str
    # The package that holds the vendor's wheels, and the libraries that we need from it.
    wheels: str | None = None
    libraries: tuple[str, ...] = ()

    @property
    def plugin(self) -> str:
        return f"jax_{self.platform}{self.major}_plugin"

    @property
    def extension(self) -> str:
        return f"jax_sla._{self.platform}"

    @property
    def command(self) -> str:
        return f'`JAX_SLA_{self.platform.upper()}=1 pip install ".[{self.extra}]"`'


_NVIDIA_LIBRARIES = "libcudart.so.13", "libcublas.so.13", "libcusolver.so.12"
NVIDIA = Vendor("cuda", 13, "cuda13", "nvidia.cu13", _NVIDIA_LIBRARIES)
VENDORS = NVIDIA, Vendor("rocm", 7, "rocm")


def target_name(platform: str, handler: str) -> str:
    return f"jax_sla_{platform}_{handler}"


def register(platform: str, handlers: Mapping[str, Any], xla_platform: str) -> None:
    """Registers the handlers with JAX, which holds them until that platform starts."""
    for name, handler in handlers.items():
        jax.ffi.register_ffi_target(target_name(platform, name), handler, platform=xla_platform)


def load(vendor: Vendor) -> str | None:
    """Registers the vendor's handlers, or returns the reason why it cannot."""
    if not importlib.util.find_spec(vendor.plugin):
        return f"JAX's plugin {vendor.plugin} is not installed; {vendor.command} adds it"
    if not importlib.util.find_spec(vendor.extension):
        return f"{vendor.extension} was not built; {vendor.command} builds it"
    try:
        open_wheels(vendor, *vendor.libraries)
        extension = importlib.import_module(vendor.extension)
        if extension.runtime_major != vendor.major:
            raise ImportError(f"it is for version {extension.runtime_major}, not {vendor.major}")
        check_ffi_version(extension.ffi_version, runtime_ffi_version())
    except (ImportError, OSError) as problem:
        reason = f"{vendor.extension} does not load: {problem}"
        warnings.warn(f"{reason}\nThe GPU will use plain JAX.", RuntimeWarning, stacklevel=2)
        return reason
    register(vendor.platform, extension.handlers(), vendor.platform.upper())
    return None


def wheel_library(vendor: Vendor, name: str) -> str | None:
    """The path of a library in the vendor's wheels, if it is installed."""
    try:
        folders = importlib.import_module(vendor.wheels).__path__ if vendor.wheels else []
    except ModuleNotFoundError:
        return None
    paths = (Path(folder, "lib", name) for folder in folders)
    return next((str(path) for path in paths if path.exists()), None)


def open_wheels(vendor: Vendor, *libraries: str) -> None:
    """Loads these libraries from the wheels, as JAX does. A process holds only one of each name."""
    for library in libraries:
        if path := wheel_library(vendor, library):
            ctypes.CDLL(path)


# For each platform, None if its extension is loaded, and otherwise why not.
OBSTACLES = {vendor.platform: load(vendor) for vendor in VENDORS}
