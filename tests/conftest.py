import contextlib
import gc
import os
from unittest import mock

import jax
import pytest
from hypothesis import HealthCheck, settings

from jax_sla._native.backends import NATIVE
from jax_sla._native.gpu import OBSTACLES
from tests.gpu.support import backend_in_use, preferring_the_library, running_on

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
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
        "--optimised",
        action="store_true",
        help="compile every test as a user's program is, not as quickly as possible",
    )
    parser.addoption(
        "--part",
        type=lambda text: tuple(map(int, text.split("/"))),
        metavar="K/N",
        help="deal the selected tests into N parts, and run part K; the first is 1",
    )
    parser.addoption(
        "--compilation-cache",
        metavar="FOLDER",
        help="keep compiled programs there, for the other workers and for later runs",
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
    parser.addoption(
        "--rehearse",
        action="store_true",
        help="run what --gpu would run on NVIDIA's device, but on its test doubles",
    )


def pytest_configure(config):
    if config.getoption("--rehearse"):
        config.option.sparse_on, config.option.backends = "cuda", ["cuda"]
    if folder := config.getoption("--compilation-cache"):
        jax.config.update("jax_compilation_cache_dir", folder)
        # Even a single operation loads in a fifth of the time that it takes to compile.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if not config.getoption("--optimised"):
        compile_quickly()
    if config.getoption("--gpu") and (reason := why_no_gpu()):
        raise pytest.UsageError(f"no GPU back end is in use. {reason}")
    # Tracing makes many objects that live on in JAX's caches, and each collection visits them all.
    gc.set_threshold(100_000)


def compile_quickly():
    """The tests spend most of their time compiling. Subprocesses keep XLA's defaults."""
    jax.config.update("jax_disable_most_optimizations", True)
    if jax.__version_info__ < (0, 11):
        # The older code generator takes a third less time, and less still if it does not split its
        # module among threads. XLA reads its flags once, at the start.
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        with mock.patch.dict(os.environ, XLA_FLAGS=f"{flags} {os.environ.get('XLA_FLAGS', '')}"):
            jax.jit(abs)(1)


@pytest.fixture(autouse=True)
def _optimise_if_marked(request):
    before = jax.config.read("jax_disable_most_optimizations")
    if before and request.node.get_closest_marker("optimised"):
        jax.config.update("jax_disable_most_optimizations", False)
        jax.clear_caches()
    yield
    jax.config.update("jax_disable_most_optimizations", before)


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


@pytest.hookimpl(trylast=True)  # after -k and -m
def pytest_collection_modifyitems(config, items):
    if config.getoption("--part"):
        part, parts = config.getoption("--part")
        if not 1 <= part <= parts:
            raise pytest.UsageError(f"there is no part {part} of {parts}")
        items[:] = items[part - 1 :: parts]
