"""Examples that run as commands, with JAX's default settings and their own exit codes."""

import re

import numpy as np
import pytest
import scipy.io
from matplotlib.image import imread

from tests.support import grid, run_python

pytestmark = pytest.mark.slow
MATRIX_MARKET = "examples/matrix_market.py"


def test_inverse_conductivity_recovers_the_fields(tmp_path):
    picture = tmp_path / "fields.png"
    options = ["--specimens", 3, "--nodes", 400, "--steps", 200, "--output", picture]
    done = run_python("examples/inverse_conductivity.py", *options)
    assert float(re.search(r"relative error.*: (\S+)", done.stdout)[1]) < 0.25  # 1 at the start
    assert "200/200" in done.stderr
    assert imread(picture).std() > 0


def test_parameter_sweep_solves_every_member(tmp_path):
    picture = tmp_path / "sweep.png"
    options = ["--side", 12, "--members", 9, "--output", picture]
    assert run_python("examples/parameter_sweep.py", *options).stdout.count("9 of 9 solved") == 2
    assert imread(picture).std() > 0


def test_matrix_market_solves_a_file(tmp_path):
    scipy.io.mmwrite(tmp_path / "A.mtx", grid(5), symmetry="symmetric")
    scipy.io.mmwrite(tmp_path / "b.mtx", np.ones((25, 2)))
    options = ["--rhs", tmp_path / "b.mtx", "--method", "cholesky"]
    report = run_python(MATRIX_MARKET, tmp_path / "A.mtx", *options).stdout
    assert "SUCCESS" in report
    assert float(re.search(r"residual +(\S+)", report)[1]) < 1e-14


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 1\n", 1, "SINGULAR"),
        ("%%MatrixMarket matrix coordinate real general\n1 2 1\n1 1 nan\n", 1, "NON_FINITE"),
        ("1,2\n3,4\n", 2, "cannot read"),
    ],
)
def test_matrix_market_explains_a_failure(tmp_path, content, code, message):
    (tmp_path / "A.mtx").write_text(content)
    done = run_python(MATRIX_MARKET, tmp_path / "A.mtx", check=False)
    assert done.returncode == code
    assert message in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_packed_training_learns_to_look_back(tmp_path):
    picture = tmp_path / "loss.png"
    options = ["--steps", 150, "--tokens", 400, "--output", picture]
    report = run_python("examples/packed_training.py", *options).stdout
    first, last = map(float, re.findall(r"(\S+) at", report))
    assert first > 2.5  # guessing costs log(16), and only attention can do better
    assert last < 0.2
    assert imread(picture).std() > 0
