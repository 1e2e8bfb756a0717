import contextlib

import jax
import pytest

from jax_sla._native.backends import BACKENDS
from jax_sla._native.gpu import OBSTACLES
from tests.gpu import doubles

# JAX raises the first when a program fails on its first run, and the second on later ones.
RUN_ERRORS = RuntimeError, ValueError


def platform_in_use():
    """JAX calls both vendors' platforms "gpu"."""
    if jax.default_backend() != "gpu":
        return jax.default_backend()
    return min(OBSTACLES, key=lambda platform: OBSTACLES[platform] is not None)


@contextlib.contextmanager
def running_on(backend):
    """Sends dense routines and copies to a back end. On a CPU, a vendor's runs on test doubles."""
    platform = platform_in_use()
    if platform == "cpu" and backend in doubles.PLATFORMS:
        doubles.load(backend)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, platform, backend)
        jax.clear_caches()
        yield
    jax.clear_caches()
