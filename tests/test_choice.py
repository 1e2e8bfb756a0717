"""The tables of implementations, the choice from them, and `explain`."""

import ast
import dataclasses
import enum
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse.linalg

import jax_sla as sla
from jax_sla._direct import solver
from jax_sla._direct.implementation import DirectImplementation
from jax_sla._direct.methods import Direct
from jax_sla._krylov.methods import Krylov
from jax_sla._native.backends import PORTABLE
from jax_sla._native.extension import cpu
from jax_sla._native.jax_lowering import jax_rule
from tests.gpu.support import running_on
from tests.support import ROOT, assert_close, custom_calls, grid

pytestmark = pytest.mark.cpu_kernels


class Diagonal(DirectImplementation):
    """All that a new implementation's file needs. A real one would check its answers."""

    name, summary = "diagonal", "a division"

    def obstacle(self, call):
        pattern, places = call.task.pattern, np.arange(call.task.shape[0])
        if pattern and np.array_equal(pattern.row, places) and np.array_equal(pattern.col, places):
            return None
        return "the matrix is not diagonal"

    def drawback(self, call):
        return "there are too many members" if call.members > 4 else None

    def solve(self, call):
        def divide(plan, b, values, *factor, **_):
            zero = jnp.zeros_like(b, shape=(*b.shape[:-1], 1))
            return [b / values, jnp.int32(zero), jnp.int32(zero) + 77, zero, zero > 0, zero]

        return jax_rule(divide)


@pytest.fixture
def _with_a_toy():
    solver.IMPLEMENTATIONS.insert(0, Diagonal())
    yield
    del solver.IMPLEMENTATIONS[0]
    jax.clear_caches()


def diagonal(*batch):
    values = 1.0 + np.arange(np.prod((*batch, 11))).reshape(*batch, 11)
    return sla.SparseMatrix(sla.Pattern(np.arange(11), np.arange(11), (11, 11)), values)


@pytest.mark.usefixtures("_with_a_toy")
def test_one_line_in_the_table_adds_an_implementation():
    def is_chosen(A, method="lu"):
        b = np.ones(A.shape[0])
        x, info = sla.solve(A, b, method, return_info=True)
        assert_close(A @ x, np.broadcast_to(b, x.shape))
        return bool((info.iterations == 77).all())

    by_name = sla.LU(implementation="diagonal")
    assert [is_chosen(A) for A in (diagonal(3), diagonal(5), sla.as_sparse(grid(3)))] == [1, 0, 0]
    assert is_chosen(diagonal(5), by_name)
    with pytest.raises(ValueError, match="'diagonal' cannot run, as the matrix is not diagonal"):
        is_chosen(sla.as_sparse(grid(3)), by_name)
    assert "Runs 'diagonal': a division." in sla.explain(diagonal(3))
    assert "(a division), as there are too many members" in sla.explain(diagonal(5))

    def total(A):
        return sla.solve(A, np.ones(11)).sum()

    A = diagonal()
    assert_close(jax.grad(total)(A).values, -1 / A.values**2)
    assert not any("direct" in name for name in custom_calls(jax.grad(total), A))


@pytest.mark.parametrize("family", [Direct, Krylov])
def test_a_method_without_an_implementation_is_an_error(family):
    @dataclasses.dataclass(frozen=True)
    class QR(family):
        pass

    with pytest.raises(TypeError, match="abstract class QR"):
        sla.solve(np.eye(2), np.ones(2), QR())


def test_a_table_in_which_nothing_can_run_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "IMPLEMENTATIONS", [Diagonal()])
    with pytest.raises(ValueError, match="'auto' cannot run, as the matrix is not diagonal"):
        sla.solve(np.ones((13, 13)), np.ones(13))


def batch_of(matrix, members):
    A = sla.as_sparse(matrix)
    return sla.SparseMatrix(A.pattern, np.tile(A.values, (members, 1)))


def chosen_in(report):
    return re.search(r"Runs '(\w+)'", report)[1]


def test_explain_names_what_runs():
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(20, 20))
    cube, layouts = scipy.sparse.kronsum(grid(20), line), cpu.FactorLayout
    for A, name, layout in [
        (batch_of(grid(9), 3), "sparse", layouts.SUPERNODAL),
        (batch_of(np.eye(20) + 1, 3), "dense", layouts.DENSE),
        (batch_of(cube, 1), "blocked", layouts.BLOCKED),
        (batch_of(cube, 8), "sparse", layouts.BLOCKED),  # a kept factor has one layout
    ]:
        report = sla.explain(A, "cholesky")
        assert chosen_in(report) == name
        assert report.count("  Not ") == len(solver.IMPLEMENTATIONS) - 1
        assert jax.tree.leaves(sla.factor(A, "cholesky"))[2][0, 0] == layout
    assert "8 factors of this size fill the SIMD lanes" in report
    assert repr(report) == str(report)

    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
    values = jax.device_put(A.values, jax.NamedSharding(mesh, jax.P("x")))
    assert chosen_in(sla.explain(sla.SparseMatrix(A.pattern, values), "cholesky")) == "blocked"


def test_explain_counts_the_fill():
    """A path has no fill. Each node of a ring adds one entry as it goes, but for the last 3."""
    path = np.eye(50) * 3 - np.eye(50, k=1) - np.eye(50, k=-1)
    ring = path - np.eye(50, k=49) - np.eye(50, k=-49)
    assert "Fill: 99 entries" in sla.explain(path)
    assert "Fill: 147 entries" in sla.explain(ring)
    assert "Ordering: the given one, for a band" in sla.explain(path)
    assert "Ordering: approximate minimum degree" in sla.explain(ring)


def sizes_in(report):
    """The bytes of the operands, the workspace and the results."""
    found = re.findall(r"([\d.]+) (k|M|G|)B", report.rpartition("Memory")[2])
    return [float(number) * 1000 ** " kMG".index(prefix or " ") for number, prefix in found]


@pytest.mark.parametrize("method", ["lu", "cg", sla.CG(preconditioner="amg"), sla.LSMR(damp=0.1)])
def test_explain_gives_the_memory(method):
    A = batch_of(grid(30), 2)
    operands, workspace, results = sizes_in(sla.explain(A, method))
    np.testing.assert_allclose([operands, results], [A.values.nbytes + 14_400, 14_400], rtol=0.01)
    assert A.values.nbytes / 2 < workspace < 200 * A.values.nbytes


def test_explain_gives_the_reasons_for_plain_jax():
    A = sla.as_sparse(grid(4))
    report = sla.explain(A, sla.CG(rtol=1e-3, preconditioner=lambda r: r))
    assert chosen_in(report) == "xla"
    assert "as the preconditioner is a function" in report
    with running_on(PORTABLE):
        report = sla.explain(A, "cholesky")
    assert chosen_in(report) == "dense"
    assert "needs an extension that this device lacks" in report


def test_explain_shows_the_fill_of_what_is_refused(monkeypatch):
    A = sla.as_sparse(1j * grid(32))
    sla.explain(A)
    monkeypatch.setattr(cpu, "memory_limit", lambda: 400_000)
    assert re.search(r"Fill: .*Refused: one factor", sla.explain(A), re.DOTALL)


def test_explain_needs_a_concrete_matrix():
    with pytest.raises(TypeError, match="A is a function"):
        sla.explain(lambda x: x, "cg")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(sla.explain)(diagonal())


def test_the_public_statuses_and_the_stub_agree_with_the_kernels():
    assert [(each.name, each) for each in sla.Status] == [(x.name, x) for x in cpu.Status if x >= 0]
    stub = ast.parse((ROOT / "jax_sla" / "_cpu.pyi").read_text())
    classes = {each.name: each.body for each in stub.body if isinstance(each, ast.ClassDef)}
    enums = {name: kind for name, kind in vars(cpu).items() if isinstance(kind, enum.EnumType)}
    assert len(enums) == 11
    for name, kind in enums.items():
        assert [line.targets[0].id for line in classes[name]] == list(kind.__members__)
