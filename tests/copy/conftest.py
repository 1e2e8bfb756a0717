from tests.copy.support import backends


def pytest_generate_tests(metafunc):
    """A test that does not choose runs on each back end. Both vendors' kernels have one source."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "backend" in metafunc.fixturenames and not any("backend" in each.args[0] for each in marks):
        metafunc.parametrize("backend", backends()[:3], indirect=True, scope="module")
