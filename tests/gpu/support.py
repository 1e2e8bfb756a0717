import contextlib
import math

import jax
import pytest

from jax_sla._native import cudss
from jax_sla._native.backends import BACKENDS, PORTABLE
from jax_sla._native.gpu import OBSTACLES
from jax_sla._sparse.direct import choice
from tests.gpu import doubles

# JAX raises the first when a program fails on its first run, and the second on later ones.
RUN_ERRORS = RuntimeError, ValueError


def platform_in_use():
    """JAX calls both vendors' platforms "gpu"."""
    if jax.default_backend() != "gpu":
        return jax.default_backend()
    return min(OBSTACLES, key=lambda platform: OBSTACLES[platform] is not None)


def backend_in_use():
    return BACKENDS.get(platform_in_use(), PORTABLE)


@contextlib.contextmanager
def preferring_the_library():
    """Makes every pattern count as large, and every batch as small."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "_LARGE_ORDER", 1)
        patch.setattr(choice, "_MOST_MEMBERS", dict.fromkeys(doubles.PLATFORMS, math.inf))
        yield


@contextlib.contextmanager
def running_on(backend, real_threads=False):
    """Sends all work to a back end. On a CPU, a vendor's runs on test doubles."""
    platform = platform_in_use()
    with pytest.MonkeyPatch.context() as patch:
        if platform == "cpu" and backend in doubles.PLATFORMS:
            doubles.load(backend).use_real_threads(real_threads)
            patch.setattr(cudss, "obstacle", lambda: None)
        patch.setitem(BACKENDS, platform, backend)
        jax.clear_caches()
        yield
    jax.clear_caches()
