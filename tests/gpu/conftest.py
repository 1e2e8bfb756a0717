import jax
import pytest

from jax_sla._native.backends import BACKENDS, default_platform
from jax_sla._native.gpu import OBSTACLES
from tests.gpu import doubles
from tests.gpu.support import running_on


@pytest.fixture(scope="module", params=doubles.PLATFORMS)
def vendor(request, pytestconfig):
    """Runs a test on the GPU's own back end, or without a GPU on each vendor's test doubles."""
    platform = default_platform()
    if platform != "cpu" and (platform != request.param or OBSTACLES[platform]):
        pytest.skip(f"this is no {request.param} device with its extension")
    if pytestconfig.getoption("--rehearse") and request.param != "cuda":
        pytest.skip("the rehearsal is for NVIDIA")
    with running_on(request.param, pytestconfig.getoption("--real-threads")):
        yield request.param


@pytest.fixture
def double(vendor):
    if default_platform() != "cpu":
        pytest.skip("watches the test doubles, which run on the CPU")
    return doubles.load(vendor)


@pytest.fixture(scope="module", params=doubles.PLATFORMS)
def platform(request):
    """Lowers for a vendor as if its extension were loaded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, request.param, request.param)
        jax.clear_caches()
        yield request.param
    jax.clear_caches()
