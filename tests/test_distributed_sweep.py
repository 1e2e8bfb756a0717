"""The example that runs over several processes, all on loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, grid

SIDE, MEMBERS = 6, 8


def run_example(*options):
    """It has a process group of its own, so that no worker outlives a failure or a time-out."""
    command = [sys.executable, "examples/distributed_sweep.py", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, text=True, start_new_session=True, **pipes
    ) as launcher:
        try:
            return launcher.communicate(timeout=180)[0], launcher.returncode
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(launcher.pid, signal.SIGKILL)


def steps_on(processes):
    """The conductivity, the misfit and its slope at each step."""
    report, code = run_example("--side", SIDE, "--members", MEMBERS, "--processes", processes)
    assert code == 0, report
    assert f"process 0 of {processes} holds {MEMBERS // processes} of {MEMBERS}" in report
    assert "fitted k = 0.7000" in report
    return np.array(re.findall(r"k (\S+), misfit (\S+), slope (\S+)", report), float)


def misfit_and_slope(k):
    """By the eigenvectors of the Laplacian, and a complex step in log k."""
    eigenvalues, vectors = np.linalg.eigh((SIDE + 1) ** 2 * grid(SIDE).toarray())
    rates = np.geomspace(0.1, 100, MEMBERS)[:, None]

    def log_total(k):
        return np.log((vectors.sum(0) ** 2 / (k * eigenvalues + rates)).sum(1))

    misfit = ((log_total(k * np.exp(1e-30j)) - log_total(0.7)) ** 2).mean()
    return misfit.real, misfit.imag / 1e-30


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one():
    two, one = steps_on(2), steps_on(1)
    np.testing.assert_allclose(two, one, rtol=0, atol=1e-11)
    exact = [misfit_and_slope(k) for k in two[:, 0]]
    np.testing.assert_allclose(two[:, 1:], exact, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--members", 5], "a multiple of --processes"), (["--process-id", 1], "or neither")],
)
def test_options_that_do_not_fit_are_refused(options, message):
    report, code = run_example(*options)
    assert code == 2
    assert message in report
