"""Sends work to a back end, and watches what it calls or lowers to."""

import contextlib
import math
import re

import jax
import pytest

from jax_sla._direct import tuning
from jax_sla._native import sparse_libraries
from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE, default_platform
from tests.gpu import doubles
from tests.support import implemented

# JAX raises the first when a program fails on its first run, and the second on later ones.
RUN_ERRORS = RuntimeError, ValueError


def backend_in_use():
    return BACKENDS.get(default_platform(), PORTABLE)


@contextlib.contextmanager
def preferring_the_library():
    """Makes every pattern count as large, and every batch as small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "LIBRARY_FROM_WORK", 1)
        patch.setattr(tuning, "LIBRARY_FROM_WORK_IF_STORED", 1)
        patch.setattr(tuning, "LIBRARY_TO_MEMBERS", dict.fromkeys(doubles.PLATFORMS, math.inf))
        jax.clear_caches()
        yield
    jax.clear_caches()


@contextlib.contextmanager
def running_on(backend, real_threads=None):
    """Sends all work to a back end. On a CPU, a vendor's runs on test doubles."""
    platform = default_platform()
    with pytest.MonkeyPatch.context() as patch:
        if platform == "cpu" and backend in doubles.PLATFORMS:
            double = doubles.load(backend)
            if real_threads is not None:
                double.use_real_threads(real_threads)
            patch.setattr(sparse_libraries, "obstacle", double.library_obstacle)
        patch.setitem(BACKENDS, platform, backend)
        jax.clear_caches()
        yield
    jax.clear_caches()


@contextlib.contextmanager
def on_cpu():
    """Runs new work by the CPU's own kernels."""
    with pytest.MonkeyPatch.context() as patch, jax.default_device(jax.devices("cpu")[0]):
        patch.setitem(BACKENDS, "cpu", NATIVE)
        jax.clear_caches()
        yield
    jax.clear_caches()


def sparse_kernel(method):
    return implemented(method, "sparse")


def calls_of(double, run, **conditions):
    with double.watching(**conditions) as calls:
        run()
    return calls


def check_lowering(platform, function, *arrays):
    """Returns our handlers that it calls. Any other custom call must be a GPU kernel of JAX's."""
    with jax.default_matmul_precision(None):
        text = jax.jit(function).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
    targets = set(re.findall(r"custom_call @(\w+)", text))
    ours = {name for name in targets if name.startswith(f"jax_sla_{platform}_")}
    assert all(
        re.fullmatch("(cu|hip)(_lu_pivots_to_permutation|solver_getrf_ffi)", name)
        for name in targets - ours
    )
    assert not re.findall(r"stablehlo\.(?:send|recv|infeed|outfeed)", text)
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", text))
    return ours
