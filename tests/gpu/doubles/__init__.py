"""The GPU handlers, built on test doubles of the vendors' libraries and registered for the CPU."""

import contextlib
import ctypes
import fcntl
import functools
import itertools
import os
import re
import subprocess
from pathlib import Path

import jax
from scipy.linalg import cython_blas, cython_lapack

from jax_sla._native import gpu
from tests.support import ROOT

PLATFORMS = list(gpu.OBSTACLES)


def _build(platform):
    instrument = "-fsanitize=thread" * ("tsan" in os.environ.get("LD_PRELOAD", ""))
    instrument += "--coverage -fprofile-abs-path" * ("--coverage" in os.environ.get("CXXFLAGS", ""))
    variant = re.sub("[= ]", "", instrument)
    folder = ROOT / "build" / "doubles" / f"{platform}-{jax.__version__}{variant}"
    folder.mkdir(parents=True, exist_ok=True)
    # ccache may write relative targets into the dependency files, which must match make's.
    build = os.path.relpath(folder, Path(__file__).parent)
    settings = f"PLATFORM={platform}", f"BUILD={build}", f"XLA_INCLUDE={jax.ffi.include_dir()}"
    command = "make", "--silent", f"-j{os.cpu_count()}", *settings, f"INSTRUMENT={instrument}"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against the other workers
        environment = {**os.environ, "LD_PRELOAD": ""}
        subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)
    return folder / "doubles.so"


def _address_in(capsule):
    api = ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_void_p(signature(("PyCapsule_GetPointer", api))(capsule, name(capsule)))


class Doubles:
    def __init__(self, platform, xla_platform="cpu"):
        self.platform = platform
        self._library = library = ctypes.CDLL(_build(platform))
        library.handler_name.restype = library.logged_calls.restype = ctypes.c_char_p
        library.handler.restype = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
        for name, capsule in {**cython_blas.__pyx_capi__, **cython_lapack.__pyx_capi__}.items():
            library.provide_routine(name.encode(), _address_in(capsule))

        handlers = {"leave_untouched": library.leave_untouched}
        for k in map(ctypes.c_size_t, itertools.count()):
            if not (name := library.handler_name(k)):
                break
            handlers[name.decode()] = library.handler(k)
        self.handlers = list(handlers)[1:]
        capsules = {name: jax.ffi.pycapsule(handler) for name, handler in handlers.items()}
        gpu.register(platform, capsules, xla_platform)
        if platform == "cuda":
            library.use_cudss.restype = ctypes.c_char_p
            self.use_cudss("1.0")
        else:
            library.csrrf_obstacle.restype = ctypes.c_char_p

    def use_cudss(self, version):
        """The version that the handlers have accepted, or why they have not."""
        return self._library.use_cudss(*map(int, version.split("."))).decode()

    def library_obstacle(self, platform):
        is_csrrf = platform == self.platform == "rocm"
        return (self._library.csrrf_obstacle().decode() or None) if is_csrrf else None

    @contextlib.contextmanager
    def real_geometry(self):
        """Gives the device the processors, warps and thread blocks of an H100 or an MI300X."""
        self._library.use_real_geometry(True)
        try:
            yield
        finally:
            self._library.use_real_geometry(False)

    def use_real_threads(self, wanted):
        self._library.use_real_threads(wanted)

    @contextlib.contextmanager
    def watching(
        self, *, failing_call=0, device=0, stream=0, ends_only=False, corrupting=False, faulty=False
    ):
        """Yields a list that afterwards holds each call made, with its batch size or its bytes."""
        calls = []
        self._library.configure(failing_call, device, stream, ends_only, corrupting, faulty)
        try:
            yield calls
        finally:
            calls += self._library.logged_calls().decode().splitlines()
            self._library.configure(0, 0, 0, False, False, False)

    @property
    def most_blocks(self):
        """Of any launch since the watch began."""
        return self._library.most_blocks()

    @property
    def handles_created(self):
        return self._library.handles_created()

    @property
    def live_objects(self):
        """Those that the sparse library has made and not yet destroyed."""
        return self._library.live_objects()

    def untouched(self, shape, dtype, *tail):
        """An array for use inside jit that ends in `tail`, and otherwise takes no memory yet."""
        name = gpu.target_name(self.platform, "leave_untouched")
        return jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(shape, dtype))(*tail)


load = functools.cache(Doubles)
