"""Iteration counts and answers on matrices from applications, beside SciPy's."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import jax_sla as sla
from tests import test_public_matrices as public
from tests.krylov.support import (
    LEAST_SQUARES,
    SQUARE,
    each_case,
    each_form,
    krylov,
    relative_residual,
    solve,
)

pytestmark = public.pytestmark

RTOL, MAXITER = 1e-8, 5000


class _ConvergedError(Exception):
    pass


def scipy_iterations(name, matrix, b, jacobi):
    """The first iteration with a true residual within RTOL, as given and scaled, or None."""
    diagonal = abs(matrix.diagonal()) if name == "minres" else matrix.diagonal()
    sizes = abs(matrix).max(axis=1).toarray()
    inverse = scipy.sparse.diags_array(1 / np.where(diagonal == 0, sizes, diagonal))
    steps = []

    def count(x):
        steps.append(None)
        r = b - matrix @ x
        if all(np.linalg.norm(r / by) <= RTOL * np.linalg.norm(b / by) for by in (1, sizes)):
            raise _ConvergedError

    solver = getattr(scipy.sparse.linalg, name)
    if name == "gmres":  # with scaled rows, and preconditioned on the right, as ours is
        options = {"restart": 30, "callback": steps.append, "callback_type": "pr_norm"}
        operator = scipy.sparse.diags_array(1 / sizes) @ (matrix @ inverse if jacobi else matrix)
        operator = operator @ scipy.sparse.diags_array(sizes)
        failed = solver(operator, b / sizes, rtol=RTOL, maxiter=MAXITER // 30, **options)[1]
        return None if failed else len(steps)
    try:
        solver(
            matrix, b, rtol=1e-30, maxiter=MAXITER, M=inverse if jacobi else None, callback=count
        )
    except _ConvergedError:
        return len(steps)
    return None


@each_form
@pytest.mark.parametrize(
    ("matrix", "name", "jacobi"),
    [
        ("494_bus", "cg", False),
        ("494_bus", "cg", True),
        ("494_bus", "minres", True),
        ("494_bus", "bicgstab", True),
        ("bcsstk13", "cg", True),
        ("bcsstk13", "minres", True),
        ("mhd1280b", "cg", True),
        ("mhd1280b", "gmres", True),
        ("young1c", "bicgstab", True),
    ],
)
def test_iterations_are_scipys(form, matrix, name, jacobi):
    matrix = public.read(f"{matrix}.mtx").tocsr()
    solutions = np.random.default_rng(0).standard_normal(
        (matrix.shape[0], 17 if name == "bicgstab" else 1)
    )
    b = matrix @ solutions
    expected = np.median([scipy_iterations(name, matrix, each, jacobi) for each in b.T])
    method = krylov(name, form, rtol=RTOL, preconditioner="jacobi" if jacobi else None)
    _, info = solve(matrix, b, method)
    assert info.ok.all()
    assert np.median(info.iterations) <= 1.1 * expected


@pytest.mark.parametrize("matrix", [*public.METHODS, "gent113"])
def test_no_success_is_false(matrix):
    matrix = public.read(f"{matrix}.mtx").tocsr()
    b = np.stack([matrix.sum(1), np.random.default_rng(0).standard_normal(matrix.shape[0])], axis=1)
    for name in SQUARE:
        for kind in ("auto", "ilu0"):
            x, info = solve(matrix, b, krylov(name, rtol=RTOL, maxiter=500, preconditioner=kind))
            with np.errstate(all="ignore"):
                residual = np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0)
            assert (residual[info.status == sla.Status.SUCCESS] <= RTOL).all()
            assert (residual[info.ok] < 0.1).all()


@each_case(name=LEAST_SQUARES, matrix=["ash219", "well1850", "lp_e226"])
def test_least_squares(form, name, matrix):
    A = public.read(f"{matrix}.mtx").astype(float)
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    if matrix == "well1850":
        b = public.read("well1850_b.mtx").ravel()
    x, info = solve(A, b, krylov(name, form))
    expected = np.linalg.lstsq(A.toarray(), b)[0]
    assert info.ok
    assert np.linalg.norm(x - expected) <= 1e-7 * np.linalg.norm(expected)


@each_case(name=["bicgstab", "gmres"], folder=["drm19", "gri30"])
def test_combustion_batches(form, name, folder):
    dense, b = public.read_batch(folder)
    x, info = solve(dense, b, krylov(name, form))
    assert (info.status == sla.Status.SUCCESS).all()
    assert (relative_residual(dense, x, b) <= 1e-10).all()
