"""Opens a GPU vendor's sparse library, which is optional, when a program first needs it."""

import ctypes
import functools
import importlib
import threading
from typing import Any

from jax_sla._native import gpu

_CUDSS = "libcudss.so.1"
_lock = threading.Lock()


def obstacle(platform: str) -> str | None:
    """None once cuDSS or rocSOLVER's `csrrf` is ready for use, and otherwise why it is not."""
    with _lock:
        return _load(platform)


@functools.cache
def _load(platform: str) -> str | None:
    if reason := gpu.OBSTACLES[platform]:
        return reason
    runtime = gpu.installed(platform)[0]
    extension = importlib.import_module(runtime.extension)
    if platform == "cuda":
        return attach_cudss(runtime, extension)
    return extension.csrrf_obstacle() or None


def attach_cudss(runtime: gpu.Runtime, extension: Any) -> str | None:
    """Hands cuDSS to the extension, from the wheel or else the system, or says why it cannot."""
    from_wheel = gpu.wheel_library(runtime, _CUDSS)
    library = from_wheel or _CUDSS
    try:
        gpu.open_wheels(runtime, f"libnvrtc.so.{runtime.major}")
        extension.use_cudss(ctypes.CDLL(library)._handle)
    except (OSError, ValueError) as problem:
        is_present = from_wheel or isinstance(problem, ValueError)
        reason = f"{library} does not load: {problem}" if is_present else "it is not installed"
        return f'{reason}; `pip install "nvidia-cudss-cu{runtime.major}==1.0.*"` installs it'
    return None
