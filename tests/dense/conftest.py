import jax
import pytest

from jax_sla._dense.routine import BACKENDS, NATIVE, PORTABLE


@pytest.fixture(scope="module", params=[NATIVE, PORTABLE])
def backend(request):
    """Runs a test once on each back end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BACKENDS, "cpu", request.param)
        jax.clear_caches()
        yield request.param
    jax.clear_caches()
