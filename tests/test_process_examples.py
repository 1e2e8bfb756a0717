"""The examples that run over several processes, all on loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from tests.support import ROOT, cube, grid

SIDE, MEMBERS = 6, 8


def run_example(*options, name="distributed_sweep"):
    """It has a process group of its own, so that no worker outlives a failure or a time-out."""
    command = [sys.executable, f"examples/{name}.py", *map(str, options)]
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


@pytest.mark.slow
def test_the_heat_in_a_cube_and_its_gradient(tmp_path):
    side, picture = 10, tmp_path / "heat.png"
    report, code = run_example("--side", side, "--output", picture, name="distributed_heat")
    assert code == 0, report
    assert "process 0 of 2 holds 500 of 1000 rows" in report
    heat, gain, predicted = map(float, re.findall(r"\d\.\d+e-\d+", report))
    assert gain == pytest.approx(predicted, rel=1e-3)
    assert imread(picture).std() > 0

    x, y, z = (np.indices((side,) * 3).reshape(3, -1) + 1) / (side + 1)
    k = np.exp(-3.0 * ((abs(x - 0.55) < 0.05) & (abs(y - 0.6) < 0.25) & (abs(z - 0.5) < 0.3)))
    source = np.exp(-((x - 0.35) ** 2 + (y - 0.5) ** 2 + (z - 0.5) ** 2) / 0.01)
    unit = cube(side).toarray() * (side + 1) ** 2
    faces = (unit - np.diag(unit.diagonal())) * 2 / (1 / k + 1 / k[:, None])
    u = np.linalg.solve(faces + np.diag(k * unit.sum(1) - faces.sum(1)), source)
    assert heat == pytest.approx(u @ source / source.sum(), rel=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--members", 5], "a multiple of --processes"), (["--process-id", 1], "or neither")],
)
def test_options_that_do_not_fit_are_refused(options, message):
    report, code = run_example(*options)
    assert code == 2
    assert message in report
