"""`implementation` changes how a direct method works, and nothing of what it promises."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from jax_sla import Status
from jax_sla._native.backends import PORTABLE
from tests.gpu.support import backend_in_use, on_cpu, running_on
from tests.support import (
    adjoint,
    assert_close,
    dense_solve,
    each_method,
    factor_size,
    implemented,
    system,
    tridiagonal,
)


@pytest.fixture(scope="module", params=["in use", PORTABLE])
def backend(request):
    with running_on(backend_in_use() if request.param == "in use" else PORTABLE):
        yield request.param


def dense(method):
    return implemented(method, "dense")


@each_method
def test_the_dense_form_solves_and_stores(backend, method):
    if backend == PORTABLE and method in ("lu", "ldl"):
        pytest.skip("runs the same routines as a complex symmetric LDL")
    A, b = system(method, "complex128", (3,))
    both = jax.jit(
        lambda A, b: [sla.solve(A, b, dense(method)), sla.factor(A, dense(method)).H.solve(b)]
    )
    matrices = np.asarray(A.todense())
    assert_close(both(A, b), [dense_solve(matrices, b), dense_solve(adjoint(matrices), b)])


@pytest.mark.parametrize("method", ["cholesky", "ldl"])
@pytest.mark.usefixtures("backend")
def test_the_dense_form_has_every_status(method):
    good, path = tridiagonal(5), tridiagonal(5) - np.diag([1 - 1e-15, 0, 0, 0, 1])
    matrices = np.stack([good, good * np.nan, tridiagonal(5, upper=-0.5), path, -good])
    x, info = sla.solve(matrices, np.ones(5), dense(method), on_failure="keep", return_info=True)
    last = "NOT_POSITIVE_DEFINITE" if method == "cholesky" else "SUCCESS"
    names = ["SUCCESS", "NON_FINITE", "NOT_SYMMETRIC", "SINGULAR", last]
    assert [Status(status).name for status in info.status] == names
    assert (abs(x[2]).max(), info.residual[2]) == (0, 1)


@pytest.mark.usefixtures("backend")
def test_traced_indices_are_checked_and_their_duplicates_summed_without_loss():
    def solve(row):
        values, b = jnp.full(len(row), 0.1, "float32"), jnp.full(2, 5000, "float32")
        return sla.spsolve(values, row, row, (2, 2), b, "cholesky", return_info=True)

    rows = np.tile([0, 1], (3, 50_000))
    rows[1, 7], rows[2, 0] = 2, -1
    x, info = jax.vmap(solve)(jnp.array(rows))
    assert info.status.tolist() == [Status.SUCCESS] + 2 * [Status.INVALID_INDEX]
    np.testing.assert_allclose(x, [[1, 1]] + 2 * [[np.nan, np.nan]], rtol=3e-7)


@pytest.mark.parametrize(
    ("method", "implementation"), [("lu", "dense"), ("cholesky", "dense"), ("cholesky", "auto")]
)
def test_a_factor_may_move_between_back_ends(method, implementation):
    A, b = jax.device_get(system(method, batch=(2,)))
    A = sla.SparseMatrix(A.pattern, np.asarray(A.values) * [[1], [-1]])
    chosen = implemented(method, implementation)
    for maker, user in [(on_cpu(), running_on(PORTABLE)), (running_on(PORTABLE), on_cpu())]:
        with maker:
            F = jax.device_get(sla.factor(A, chosen))
        with user:
            x, info = F.solve(b, return_info=True)
        assert info.status[1] == (
            Status.SUCCESS if method == "lu" else Status.NOT_POSITIVE_DEFINITE
        )
        assert_close(x[0], dense_solve(A.todense(), b)[0])


def test_the_size_of_a_factor_shows_the_choice():
    line, full = tridiagonal(20), np.ones((20, 20))
    assert factor_size(line, "auto") == 62 < factor_size(line, "dense") == 423
    assert factor_size(full, "sparse") == 233 < factor_size(full, "auto") == 423


def test_a_repr_shows_only_an_override():
    assert (repr(sla.LU()), repr(sla.LDL(False, implementation="dense"))) == (
        "LU()",
        "LDL(hermitian=False, implementation='dense')",
    )


def test_bad_implementations():
    with pytest.raises(ValueError, match=r"implementation is 'xla'.*'sparse'"):
        sla.LDL(implementation="xla")
    if backend_in_use() != "rocm":
        with pytest.raises(ValueError, match=r"'rocsolver' .*use method='lu'"):
            sla.solve(np.eye(2), np.ones(2), sla.LU(implementation="rocsolver"))
