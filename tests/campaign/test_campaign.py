"""The campaign itself, and checks that it can tell a wrong answer from a right one."""

import dataclasses
from fractions import Fraction

import numpy as np
import pytest

from tests.campaign import groups, outcomes, precise, reference, report
from tests.campaign.families import Kind
from tests.campaign.solvers import SOLVERS, Solver
from tests.campaign.systems import Matrices, Systems
from tests.public_matrices import needs_matrices
from tests.support import dense_solve, normal

DEFAULTS, VARIANTS = ([each for each in SOLVERS if each.variant is v] for v in (False, True))


def cases():
    for group in groups.SEEDED + groups.PUBLIC:
        yield pytest.param(group, DEFAULTS, id=str(group), marks=[needs_matrices] * group.public)
        if group.variants:
            yield pytest.param(group, VARIANTS, id=f"{group}-variants")


def test_there_are_enough_systems_without_the_public_ones():
    assert sum(group.count * len(group.families) for group in groups.SEEDED) >= 100_000


@pytest.mark.slow
@pytest.mark.parametrize(("group", "solvers"), list(cases()))
def test_what_is_ok_is_accurate(group, solvers):
    found = list(outcomes.run(group, solvers))
    print(report.table(found, lambda outcome: outcome.solver.name))
    assert found
    assert not report.offenders(found), "\n".join(report.offenders(found))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["full-float32", "full-float64"])
def test_rare_spectra_fool_no_krylov_method(name):
    """It takes thousands of draws to stall a search just where its correction is far too small."""
    (group,) = (dataclasses.replace(g, count=12_000) for g in groups.SEEDED if str(g) == name)
    solvers = [each for each in DEFAULTS if each.name in ("cg", "minres", "bicgstab", "gmres")]
    families = [family.name for family in group.families if "spectrum" in family.name]
    found = list(outcomes.run(group, solvers, families))
    assert len(found) == 9
    assert not report.offenders(found), "\n".join(report.offenders(found))


@pytest.mark.slow
def test_rare_layers_do_not_fool_gmres():
    """A stiff, floating layer whose rows come to fit before it has moved all the way."""
    (group,) = (g for g in groups.SEEDED if str(g) == "mesh4-float32")
    solvers = [each for each in DEFAULTS if each.name == "gmres"]
    (found,) = outcomes.run(dataclasses.replace(group, count=16_000), solvers, ["layers"])
    assert found.ok.mean() > 0.6
    assert found.right[found.ok].all()
    assert found.faults()["low estimate"].max() <= 1


def test_the_reference_is_exact_at_any_condition():
    """`[[1, 1], [1, 1 + d]]`, where `d` is a duplicate that a rounded sum would lose."""
    gaps, b = np.r_[10.0 ** -np.arange(40), 0], [0.1, 0.3]
    values = np.c_[np.ones((len(gaps), 4)), gaps]
    A = Matrices(np.array([0, 0, 1, 1, 1]), np.array([0, 1, 0, 1, 1]), (2, 2), values)
    x, _ = precise.solve(A, np.tile(b, (len(gaps), 1)))
    second = [(Fraction(b[1]) - Fraction(b[0])) / Fraction(gap) for gap in gaps[:-1]]
    exact = np.array([[Fraction(b[0]) - each, each] for each in second], float)
    np.testing.assert_allclose(x[:-1], exact, rtol=precise.EPS)
    assert np.isnan(x[-1]).all()


@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 5)], ids=str)
@pytest.mark.parametrize("lacks_rank", [False, True])
def test_the_reference_gradients_are_those_of_differences(shape, lacks_rank):
    rng, rank = np.random.default_rng(0), 3 - lacks_rank
    sizes = (shape[0], rank), (rank, shape[1]), shape[0]
    start, step = ([normal(rng, size, "complex128") for size in sizes] for _ in range(2))

    def problem(t):
        left, right, b = (u + t * v for u, v in zip(start, step, strict=True))
        return left @ right, b

    g, (dense, b) = normal(rng, (1, shape[1]), "complex128"), problem(0)
    systems = Systems.of(rng, Matrices.full(dense[None]), b[None]).replace(cotangent=g)
    is_regular = shape == (3, 3) and not lacks_rank
    solutions = (
        reference.Square(systems) if is_regular else reference.LeastSquares(systems, lacks_rank)
    )
    found = solutions.answers(g, systems.b, any_solution=False)
    ends = [(a, b, np.linalg.pinv(a, rtol=1e-10) @ b) for a, b in map(problem, (1e-6, -1e-6))]
    da, db, dx = (after - before for after, before in zip(*ends, strict=True))
    np.testing.assert_allclose(found.x[0], np.linalg.pinv(dense, rtol=1e-10) @ b, rtol=1e-12)
    change = found.by_values @ da.ravel() + found.by_b @ db
    np.testing.assert_allclose(change.real, (g @ dx).real, rtol=1e-7)


@pytest.mark.parametrize(
    ("spoiled", "factor", "faults"),
    [
        (0, 1, set()),
        (0, 1 + 1e-6, {"low estimate"}),
        (0, 1.001, {"wrong", "low estimate"}),
        (1, 1.001, {"wrong d/dA"}),
        (2, 1.001, {"wrong d/db"}),
        (2, np.nan, {"easy d NaN"}),
        (3, 9, {"easy refused"}),
    ],
)
def test_each_kind_of_fault_is_seen(spoiled, factor, faults):
    class ByNumPy(Solver):
        def run(self, A, b, cotangent):
            x, by_b = dense_solve(A.dense(), b), dense_solve(A.T.dense(), cotangent)
            ones = np.ones(len(b), int)
            results = [x, -by_b[:, A.row] * x[:, A.col], by_b, ones, 1e-12 * ones, ones]
            results[spoiled] = factor * results[spoiled]
            return results

    group = dataclasses.replace(groups.SEEDED[0], dtype="float64", count=8)
    (outcome,) = outcomes.run(group, [ByNumPy("numpy", Kind.SQUARE, None)], ["plain"])
    assert {name for name, excess in outcome.faults().items() if excess.max() > 1} == faults
