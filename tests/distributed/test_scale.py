"""More devices, and more processes, than a test's own."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, run_python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "check", ["values 8", "memory 8", "steps 64 cube", "steps 64 grid", "steps 64 triangles"]
)
def test_simulated_devices(check):
    # Before JAX 0.12, only this keeps the tables out of the program.
    flag = {"JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": "1"}
    done = run_python("-m", "tests.distributed.many_devices", *check.split(), check=False, **flag)
    assert done.returncode == 0, done.stderr


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"

    def run(rank):
        command = [sys.executable, "-m", "tests.distributed.two_processes", coordinator, rank]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(run, "01"))
    assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
