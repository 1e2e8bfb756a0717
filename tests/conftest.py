import collections
import contextlib
import zlib

import jax
import pytest
from hypothesis import HealthCheck, settings

from jax_sla._native.backends import NATIVE
from jax_sla._native.gpu import OBSTACLES
from tests.gpu.support import backend_in_use, preferring_the_library, running_on

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
# The tests spend most of their time compiling. The examples and docs run with full optimisation.
jax.config.update("jax_disable_most_optimizations", True)
# For the references: a GPU would drop digits. `tests/gpu/test_lowering.py` goes without this.
jax.config.update("jax_default_matmul_precision", "highest")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--one-in",
        type=int,
        default=1,
        help="run each test, with about one in so many of its cases",
    )
    parser.addoption(
        "--backends",
        type=lambda names: names.split(","),
        help="the back ends for the dense tests, from native, portable, cuda or rocm",
    )
    parser.addoption(
        "--sparse-on",
        choices=["portable", "cuda", "rocm"],
        help="the back end for the sparse tests; on a CPU a vendor's runs on test doubles",
    )
    parser.addoption(
        "--library",
        action="store_true",
        help="take direct solves of any size to cuDSS or rocSOLVER",
    )
    parser.addoption(
        "--real-threads",
        action="store_true",
        help="run the doubles' blocks on threads, not coroutines",
    )
    parser.addoption(
        "--gpu", action="store_true", help="fail unless the tests run on a GPU with its extension"
    )


def pytest_configure(config):
    if config.getoption("--gpu") and (reason := why_no_gpu()):
        raise pytest.UsageError(f"no GPU back end is in use. {reason}")
    if config.getoption("--one-in") > 1:
        settings.register_profile("sampled", settings.get_profile("seeded"), max_examples=15)
        settings.load_profile("sampled")


@pytest.fixture(scope="session", autouse=True)
def _sparse_backend(pytestconfig):
    backend = pytestconfig.getoption("--sparse-on")
    with contextlib.ExitStack() as stack:
        if backend:
            stack.enter_context(running_on(backend, pytestconfig.getoption("--real-threads")))
        if pytestconfig.getoption("--library"):
            stack.enter_context(preferring_the_library())
        yield


@pytest.fixture(scope="module")
def backend(request):
    """Runs a test once on each back end that its folder's `conftest.py` picks."""
    with running_on(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _skip_away_from_the_cpu(request):
    if request.node.get_closest_marker("cpu_kernels") and backend_in_use() != NATIVE:
        pytest.skip("is about the CPU's kernels")


def why_no_gpu():
    if all(OBSTACLES.values()):
        return "\n".join(OBSTACLES.values())
    return None if jax.default_backend() == "gpu" else "JAX finds no GPU."


@pytest.hookimpl(trylast=True)  # after -k and -m, or they could deselect a test's whole sample
def pytest_collection_modifyitems(config, items):
    cases = collections.defaultdict(list)
    for item in items:
        cases[item.nodeid.partition("[")[0]].append(item)
    step = config.getoption("--one-in")
    # In hashed order, since a fixed stride could skip every case of one parameter.
    kept = {
        item
        for group in cases.values()
        for item in sorted(group, key=lambda item: zlib.crc32(item.nodeid.encode()))[::step]
    }
    items[:] = [item for item in items if item in kept]
