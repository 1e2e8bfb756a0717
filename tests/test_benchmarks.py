"""The benchmark's problems are the stated ones, and its check rejects a wrong answer."""

import importlib.util
import itertools
import json
import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks import (
    distributed,
    eigen,
    krylov_peers,
    modelling,
    products,
    special_matrices,
    stepping,
    structure,
)
from benchmarks.attention_contenders import attention_contenders
from benchmarks.attention_workloads import AttentionWorkload
from benchmarks.copy_contenders import copy_contenders
from benchmarks.copy_workloads import CopyWorkload
from benchmarks.dense_contenders import dense_contenders
from benchmarks.dense_workloads import DENSE
from benchmarks.gpu_contenders import gpu_contenders
from benchmarks.gpu_workloads import GpuWorkload
from benchmarks.problems import elastic_cube, grid, mesh
from benchmarks.sparse_contenders import contenders
from benchmarks.workloads import Workload
from tests.support import run_python


def one_matrix(problem):
    values, _ = problem.draw(np.random.default_rng(0), 1)
    return problem.matrix(values[0])


@pytest.mark.parametrize(
    "problem", [grid(4, 5), grid(3, 3, 3), mesh(40), grid(25, 9, contrast=1e4), elastic_cube(2)]
)
def test_the_matrices_are_positive_definite(problem):
    dense = one_matrix(problem).toarray()
    np.testing.assert_allclose(dense, dense.T)
    assert np.linalg.eigvalsh(dense).min() > 0


def test_rigid_motions_strain_only_the_clamped_cells():
    problem = elastic_cube(3)
    forces = one_matrix(problem) @ problem.near_null_space
    assert abs(forces[3 * 16 :]).max() < 1e-13 < abs(forces[: 3 * 16, :3]).max()


def test_flow_doubles_the_lower_triangle_and_conserves_mass_inside():
    problem = grid(3, 3, upwind=2)
    dense = one_matrix(problem).toarray()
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


@pytest.mark.parametrize("method", [None, "cg"])
def test_the_contenders_for_a_gpu_solve_every_copy(method):
    problem = grid(4, 4)
    workload = GpuWorkload(Workload(lambda: problem, 3, method=method), copies=2)
    values, b = workload.tile.draw(problem, np.random.default_rng(0))
    found = list(gpu_contenders(workload, problem, with_peers=True))
    assert {each.library for each in found} >= {
        "jax_sla",
        "jnp.linalg",
        *["jax.scipy"] * bool(method),
    }
    for each in found:
        result = each.run(*each.place(values, b))
        workload.tile.check(problem, values, b, each.gather(result))
    assert np.isnan(each.gather(jax.numpy.asarray(result).at[0, 0].add(1))[0, 0])


@pytest.mark.slow
def test_the_command_reports_in_every_form(tmp_path):
    files = ["--json", tmp_path / "times.json", "--plot", tmp_path / "times.png"]
    only = ["--only", "batch-5", "drm19", "--repeats", 1]
    table = run_python("-m", "benchmarks", "direct", *only, *files, JAX_SLA_MATRICES=str(tmp_path))
    assert re.search("drm19 +skipped", table.stdout)
    ours = json.loads((tmp_path / "times.json").read_text())["workloads"]["batch-5"][0]
    assert (ours["library"], ours["name"]) == ("jax_sla", "cholesky")
    assert (tmp_path / "times.png").stat().st_size > 0


@pytest.mark.parametrize(
    "name",
    [
        *("cholesky-4", "inv-4", "qr-4", "gradient-32"),
        *("solve-32-complex", "solve-32-columns", "triangular-32-columns"),
    ],
)
def test_the_dense_check_passes_each_contender_and_no_wrong_number(name):
    workload, rng = replace(DENSE[name], n=4, batch=3), np.random.default_rng(0)
    a, b = workload.draw(workload.matrices(rng), rng)
    for each in dense_contenders(workload, importlib.util.find_spec("threadpoolctl") is not None):
        answer = jax.tree.map(np.array, each.gather(each.run(*each.place(a, b))))
        workload.check(a, b, answer)
    for array, error in itertools.product(jax.tree.leaves(answer), [1e-6, np.nan]):
        right = array[-1, -1, -1]
        array[-1, -1, -1] += error * abs(array[-1]).max()
        with pytest.raises(AssertionError, match="misses"):
            workload.check(a, b, answer)
        array[-1, -1, -1] = right


@pytest.mark.slow
def test_the_dense_suite_takes_patterns(tmp_path):
    options = "--only", "*-8-alone", "solve-8-a*", "--repeats", 1, "--json", tmp_path / "times.json"
    assert run_python("-m", "benchmarks", "dense", *options).stdout.count("solve-8-alone") == 1
    (timings,) = json.loads((tmp_path / "times.json").read_text())["workloads"].values()
    assert [timing["library"] for timing in timings[:2]] == ["jax_sla", "jnp.linalg"]
    assert not any(timing["misses"] for timing in timings)


@pytest.mark.parametrize(
    "options",
    [{"with_gradient": True}, {"is_decoding": True, "causal": False, "group": 2}],
    ids=str,
)
def test_the_attention_check_passes_each_contender_and_no_wrong_number(options):
    workload = AttentionWorkload((5, 1, 9), heads=4, size=8, **options)
    rng = np.random.default_rng(0)
    given = workload.draw(workload.tokens(rng), rng)
    for each in attention_contenders(workload, with_peers=True):
        answer = list(map(np.array, each.gather(each.run(*each.place(*given)))))
        workload.check(*given, answer)
    assert len(answer) == (4 if workload.with_gradient else 1)
    for index, error in itertools.product(range(len(answer)), [1e-3, np.nan]):
        wrong = [array.copy() for array in answer]
        wrong[index][-1, -1, -1] += error
        with pytest.raises(AssertionError, match="misses"):
            workload.check(*given, wrong)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_the_copy_check_passes_each_contender_and_no_wrong_number(is_ragged):
    workload, rng = CopyWorkload(6, 512, is_ragged), np.random.default_rng(0)
    source, table = workload.draw(workload.source(rng), rng)
    assert table[:, 2].sum() * source[0].nbytes == workload.bytes_copied()
    answers = [x.gather(x.run(*x.place(source, table))) for x in copy_contenders(workload, True)]
    for answer in answers:
        workload.check(source, table, answer)
    wrong = np.array(answers[0])
    wrong[table[-1, 0, 3] + table[-1, 2, 3] - 1, -1] += 1
    with pytest.raises(AssertionError, match="misses"):
        workload.check(source, table, wrong)


@pytest.mark.parametrize(
    "race",
    [
        lambda: modelling.product(lambda: grid(4, 4), 2, False, True),
        lambda: modelling.product(lambda: grid(4, 4), 1, True, True),
        lambda: modelling.pose_graph(250, 1, True),
        lambda: modelling.bratu(6, 2, False, False),
        lambda: stepping.steps(lambda: grid(4, 4), 3, True, batch=2, columns=2),
        lambda: stepping.steps(lambda: grid(4, 4, upwind=2), 3, True, transpose=True),
        lambda: stepping.gradient(4, 3, True),
        lambda: products.product(lambda: grid(4, 4), (3,), True),
        lambda: products.eager_solves(True),
        lambda: structure.solve(lambda: special_matrices.flowsheet(90), structure._general, True),
        *(
            lambda upper=upper: structure.solve(
                lambda: special_matrices.lopsided_band(30, 1, upper), structure._banded, True
            )
            for upper in (1, 3)
        ),
        lambda: structure.kept_solve(lambda: special_matrices.stencil((4, 4), 0.1), "ldl", True),
    ],
)
def test_a_race_passes_every_contender_and_fails_a_wrong_answer(race):
    race = race()
    drawn = race.draw(np.random.default_rng(0))
    for contender in race.contenders:
        answer = np.array(contender.gather(contender.run(*contender.place(*drawn))))
        race.check(*drawn, answer)
    with pytest.raises(AssertionError, match="misses"):
        race.check(
            *drawn, answer * (1 + 1e-6 * np.cos(np.arange(answer.size))).reshape(answer.shape)
        )


@pytest.mark.slow
def test_the_eigenvalue_check_passes_each_contender_and_no_other_pairs():
    problem = grid(9, 7)
    race = eigen.lowest(lambda: problem, True, batch=2)
    given = race.draw(np.random.default_rng(0))
    for each in race.contenders:
        race.check(*given, each.gather(each.run(*each.place(*given))))
    w, v = np.linalg.eigh([problem.matrix(values).toarray() for values in given[0]])
    for wrong in ((w[:, 1:7], v[..., 1:7]), (w[:, :6] * 1.001, v[..., :6])):
        with pytest.raises(AssertionError):
            race.check(*given, wrong)


@pytest.mark.slow
def test_two_processes_solve_the_distributed_problem():
    race = distributed.race(8, "jacobi", keeps_structure=False, with_peers=False)
    (ours,), (values, b) = race.contenders, race.draw(np.random.default_rng(0))
    answer = ours.gather(ours.run(*ours.place(values, b)))
    race.check(values, b, answer)
    with pytest.raises(AssertionError, match="misses"):
        race.check(values, b, answer * (1 + 1e-6))
