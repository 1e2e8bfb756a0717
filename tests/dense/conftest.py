from jax_sla._native.backends import BACKENDS, NATIVE, PORTABLE, default_platform


def pytest_generate_tests(metafunc):
    """The device's own back end, or those of `--backends`; a CPU runs the vendors' on doubles."""
    if "backend" not in metafunc.fixturenames:
        return
    platform = default_platform()
    names = [NATIVE]
    if platform != "cpu":
        names = list(dict.fromkeys([BACKENDS.get(platform, PORTABLE), PORTABLE]))
    names = metafunc.config.getoption("--backends") or names
    metafunc.parametrize("backend", names, indirect=True, scope="module")
