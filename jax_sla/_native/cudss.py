"""Opens cuDSS, which is optional, when a program first needs it."""

import ctypes
import functools
import importlib
import threading
from typing import Any

from jax_sla._native.gpu import NVIDIA, OBSTACLES, open_wheels, wheel_library

_LIBRARIES = "libcudss.so.1", "libcudss.so.0"
_lock = threading.Lock()


def obstacle() -> str | None:
    """None once cuDSS is ready for use, and otherwise why it is not."""
    with _lock:
        return _load()


@functools.cache
def _load() -> str | None:
    return OBSTACLES[NVIDIA.platform] or attach(importlib.import_module(NVIDIA.extension))


def attach(extension: Any) -> str | None:
    """Hands cuDSS to the extension, from the wheel or else the system, or says why it cannot."""
    from_wheels = [path for name in _LIBRARIES if (path := wheel_library(NVIDIA, name))]
    reason = "it is not installed"
    for library in from_wheels or _LIBRARIES:
        try:
            open_wheels(NVIDIA, "libnvrtc.so.13")
            extension.use_cudss(ctypes.CDLL(library)._handle)
        except (OSError, ValueError) as problem:
            if from_wheels or isinstance(problem, ValueError):
                reason = f"{library} does not load: {problem}"
        else:
            return None
    return f'{reason}; `pip install ".[cudss]"` installs it'
