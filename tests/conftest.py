import collections
import zlib

import jax
from hypothesis import HealthCheck, settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 4)
# The tests spend most of their time compiling. The examples and docs run with full optimisation.
jax.config.update("jax_disable_most_optimizations", True)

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
