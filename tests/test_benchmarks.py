"""The benchmark's problems are the stated ones, and its check rejects a wrong answer."""

import json

import numpy as np
import pytest

from benchmarks import krylov_peers
from benchmarks.contenders import contenders
from benchmarks.problems import grid, mesh
from benchmarks.workloads import Workload
from tests.support import run_python


@pytest.mark.parametrize("problem", [grid(4, 5), grid(3, 3, 3), mesh(40)])
def test_diffusion_matrices_are_positive_definite(problem):
    dense = problem.matrix(problem.draw(np.random.default_rng(0), 1)[0][0]).toarray()
    np.testing.assert_allclose(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() > 0


def test_flow_doubles_the_lower_triangle_and_conserves_mass_inside():
    problem = grid(3, 3, upwind=2)
    dense = problem.matrix(problem.draw(np.random.default_rng(0), 1)[0][0]).toarray()
    np.testing.assert_allclose(np.tril(dense, -1), 2 * np.triu(dense, 1).T)
    assert abs(dense[4].sum()) < 1e-14


@pytest.mark.parametrize(
    ("task", "method"), [("solve", None), ("gradient", None), ("columns", None), ("solve", "cg")]
)
@pytest.mark.parametrize("error", [1e-6, np.nan])
def test_one_wrong_number_fails_the_check(task, method, error):
    workload, problem = Workload(lambda: grid(4, 4), 3, task, method=method), grid(4, 4)
    ours = next(contenders(workload, problem, with_peers=False))
    values, b = workload.draw(problem, np.random.default_rng(0))
    answer = np.array(ours.run(*ours.place(values, b)))
    workload.check(problem, values, b, answer)
    answer.flat[-1] += error
    with pytest.raises(AssertionError, match="misses"):
        workload.check(problem, values, b, answer)


def test_the_krylov_peers_solve_the_same_problem():
    workload, problem = Workload(lambda: mesh(30), 3, method="cg"), mesh(30)
    values, b = workload.draw(problem, np.random.default_rng(0))
    expected = [
        np.linalg.solve(problem.matrix(v).toarray(), c) for v, c in zip(values, b, strict=True)
    ]
    for peer in krylov_peers.PEERS["jax"](workload, problem):
        np.testing.assert_allclose(peer.run(*peer.place(values, b)), expected, atol=1e-6)


def test_the_command_reports_in_every_form(tmp_path):
    files = ["--json", tmp_path / "times.json", "--plot", tmp_path / "times.png"]
    only = ["--only", "batch-5", "drm19", "--repeats", 1]
    table = run_python("-m", "benchmarks", "direct", *only, *files, JAX_SLA_MATRICES=str(tmp_path))
    assert "drm19       skipped" in table.stdout
    ours = json.loads((tmp_path / "times.json").read_text())["workloads"]["batch-5"][0]
    assert (ours["library"], ours["name"]) == ("jax_sla", "cholesky")
    assert (tmp_path / "times.png").stat().st_size > 0
