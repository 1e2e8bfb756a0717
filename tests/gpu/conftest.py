import pytest

from jax_sla._native.gpu import OBSTACLES
from tests.gpu import doubles
from tests.gpu.support import platform_in_use, running_on


@pytest.fixture(scope="module", params=doubles.PLATFORMS)
def vendor(request):
    """Runs a test on the GPU's own back end, or without a GPU on each vendor's test doubles."""
    platform = platform_in_use()
    if platform != "cpu" and (platform != request.param or OBSTACLES[platform]):
        pytest.skip(f"this is no {request.param} device with its extension")
    with running_on(request.param):
        yield request.param


@pytest.fixture
def double(vendor):
    if platform_in_use() != "cpu":
        pytest.skip("watches the test doubles, which run on the CPU")
    return doubles.load(vendor)
