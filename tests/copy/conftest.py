from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE
from tests.gpu.doubles import PLATFORMS
from tests.gpu.support import platform_in_use


def pytest_generate_tests(metafunc):
    """Every back end that can run here; a CPU runs the vendors' on test doubles."""
    if "backend" in metafunc.fixturenames:
        platform = platform_in_use()
        names = [NATIVE, *PLATFORMS] if platform == "cpu" else [BACKENDS.get(platform, PORTABLE)]
        names = list(dict.fromkeys([*names, PORTABLE]))
        metafunc.parametrize("backend", names, indirect=True, scope="module")
