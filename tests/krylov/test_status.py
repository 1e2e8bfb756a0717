"""Inputs on which other solvers claim success, give NaN, or depend on scale."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from jax_sla._native.backends import NATIVE
from tests.gpu.support import backend_in_use
from tests.krylov.support import (
    KRYLOV,
    SQUARE,
    each_case,
    each_form,
    krylov,
    relative_residual,
    solve,
    tight,
)
from tests.support import assert_close, dense_solve, normal, path_laplacian, tridiagonal

S = tridiagonal(4, diagonal=4.0)
PATH = path_laplacian(5)
SINE = np.sin(0.01 * np.arange(200))


@each_form
def test_stagnating_gmres_is_not_ok(form):
    shift = np.roll(np.eye(30), 1, axis=0)
    _, info = solve(shift, np.eye(30)[0], krylov("gmres", form, restart=10, preconditioner=None))
    assert (info.status, info.residual) == (Status.BREAKDOWN, 1)


@each_form
def test_running_out_of_iterations_under_each_transformation(form):
    A, b, method = sla.as_sparse(tridiagonal(50)), jnp.ones(50), krylov("cg", form, maxiter=3)
    residual = relative_residual(tridiagonal(50), solve(A, b, method)[0], np.ones(50))

    def total(b):
        x, info = sla.solve(A, b, method, return_info=True)
        return x.sum(), info

    gradient = jax.grad(total, has_aux=True)
    for result, info in [total(b), jax.jit(total)(b), jax.vmap(total)(b[None]), gradient(b)]:
        assert np.isnan(result).all()
        assert (info.status, info.iterations) == (Status.MAX_ITERATIONS, 3)
        np.testing.assert_allclose(info.residual, residual)


@each_form
def test_the_failure_policies(form):
    A, method = tridiagonal(50), krylov("cg", form, maxiter=3)
    with pytest.warns(sla.SolveWarning, match="MAX_ITERATIONS.*maxiter"):
        assert np.isnan(sla.solve(A, np.ones(50), method)).all()
    with pytest.raises(sla.SolveError, match="MAX_ITERATIONS"):
        sla.solve(A, np.ones(50), method, on_failure="raise")


@each_form
def test_minres_stops_on_the_true_residual(form):
    x, info = solve(tridiagonal(200), SINE, krylov("minres", form, rtol=1e-5))
    assert info.status == Status.SUCCESS
    assert relative_residual(tridiagonal(200), x, SINE) <= 1e-5


@each_case(name=["cg", "minres"])
def test_a_tolerance_below_single_precision(form, name):
    A, b = tridiagonal(200).astype("float32"), SINE.astype("float32")
    x, info = solve(A, b, krylov(name, form, rtol=1e-6))
    assert info.status == Status.PRECISION_LIMIT
    np.testing.assert_allclose(info.residual, relative_residual(A, x, b), rtol=0.5)
    rounded = dense_solve(A, b).astype("float32")
    assert relative_residual(A, x, b) <= 3 * relative_residual(A, rounded, b)


@each_form
def test_bicgstab_recovers_from_near_breakdowns(form):
    b = 1 + 0.1 * np.random.default_rng(0).random((600, 16), "float32")
    x, info = solve(tridiagonal(600).astype("float32"), b, krylov("bicgstab", form))
    # About one such system in a hundred diverges. Which one depends on the order of the sums, and
    # on a GPU that depends on the device.
    assert (~info.ok).sum() <= (0 if backend_in_use() == NATIVE else 2)
    exact = np.linalg.solve(tridiagonal(600), b)
    assert (abs(x - exact).max(0) <= 1e-2 * exact.max(0))[info.ok].all()


@each_form
@pytest.mark.many_barriers
def test_running_off_along_a_null_vector_is_not_the_limit_of_precision(form):
    neumann = path_laplacian(20)
    b = normal(np.random.default_rng(0), (400, 16))
    A = np.kron(neumann, np.eye(20)) + np.kron(np.eye(20), neumann)
    assert not solve(A, b - b.mean(0) + 1e-4, krylov("minres", form))[1].ok.any()


@each_form
def test_bicgstab_breaks_down_on_a_rotation(form):
    rotation = np.array([[0.0, 1], [-1, 0]])
    _, info = solve(rotation, np.array([1.0, 0]), krylov("bicgstab", form))
    assert info.status == Status.BREAKDOWN


@each_case(name=SQUARE, dtype=["float32", "float64"])
def test_a_bad_member_spoils_only_itself(form, name, dtype):
    good = tridiagonal(5)
    matrices = np.stack([PATH, good, good * np.nan, good, 0 * good]).astype(dtype)
    b = np.tile(np.eye(5, dtype=dtype)[0], (5, 1))
    b[3, 2] = np.inf
    x, info = solve(matrices, b, tight(name, form, dtype), on_failure="nan")
    assert info.ok.tolist() == [False, True, False, False, False]
    assert (info.status[2:4] == Status.NON_FINITE).all()
    assert np.isnan(x[~info.ok]).all()
    assert_close(x[1], dense_solve(good, b[1]))


@each_case(name=KRYLOV)
def test_exact_cases_with_zero_tolerances(form, name):
    A = sla.as_sparse(np.stack([2 * np.eye(4), S, S, S]))
    b = np.stack([np.arange(4.0), np.zeros(4), S @ np.arange(4.0), np.ones(4)])
    x0 = np.stack([np.zeros(4), np.ones(4), np.arange(4.0), np.zeros(4)])
    x, info = solve(A, b, krylov(name, form, rtol=0, atol=0), x0=x0)
    assert info.ok.all()
    assert name not in SQUARE or info.iterations[1:3].tolist() == [0, 0]  # the others seek the rank
    assert x[1].tolist() == [0] * 4
    assert_close(x, dense_solve(A.todense(), b), 16)


@each_case(name=KRYLOV, dtype=["float64", "float32"])
def test_scale_has_no_effect(form, name, dtype):
    small, huge = (1e-20, 1e290) if dtype == "float64" else (1e-9, 1e30)
    of_matrix = np.array([1, 1, huge, 1 / huge, huge, 1, 1 / huge])
    of_b = np.array([1, small, huge, 1 / huge, 1, 1 / huge, huge])
    A, b = (
        (of_matrix[:, None, None] * S).astype(dtype),
        (of_b[:, None] * [1, 2, 3, 5]).astype(dtype),
    )
    x, info = solve(A, b, tight(name, form, dtype))
    assert info.ok[:-1].all()
    assert info.status[-1] == Status.NON_FINITE
    expected = dense_solve(S, [1, 2, 3, 5])
    assert_close((x[:-1] * (of_matrix / of_b)[:-1, None]).astype(dtype), np.tile(expected, (6, 1)))


@each_form
def test_a_solution_that_underflows_is_not_ok(form):
    assert not solve(1e300 * S, 1e-300 * np.ones(4), krylov("cg", form))[1].ok


@each_form
def test_an_absolute_tolerance_alone(form):
    b = np.array([1e-9, 1e3])[:, None] * normal(np.random.default_rng(0), 40)
    A = tridiagonal(40, diagonal=4)
    x, info = solve(A, b, krylov("cg", form, atol=1e-6), columns=False)
    assert info.iterations[0] == 0
    assert 1e-8 < np.linalg.norm(A @ x[1] - b[1]) <= 1e-6


@each_case(name=["cg", "lsqr"])
def test_duplicates_add(form, name):
    pattern = sla.Pattern([0, 1, 0], [0, 1, 0], (2, 2))

    def solution(values):
        return sla.solve(sla.SparseMatrix(pattern, values), np.array([2.0, 3]), tight(name, form))

    x, pull_back = jax.vjp(solution, jnp.array([1.0, 3, 1]))
    assert_close((x, *pull_back(x)), (np.ones(2), np.array([-1 / 2, -1 / 3, -1 / 2])))


@each_form
def test_stored_zeros_and_a_complex_b(form):
    row, col = np.indices((4, 4), np.uint8).reshape(2, -1)
    A, b = sla.SparseMatrix(sla.Pattern(row, col, (4, 4)), S.ravel()), np.array([1, 1j, 2, 0])
    assert_close(solve(A, b, tight("cg", form))[0], dense_solve(S, b))


@each_form
def test_hermitian_indefinite(form):
    A, b = np.array([[2, 1j, 0], [-1j, -1, 1 + 1j], [0, 1 - 1j, 3]]), np.array([1, 1j, 2])
    assert_close(solve(A, b, tight("minres", form))[0], dense_solve(A, b))


@each_case(name=KRYLOV, dtype=["float32", "complex128"])
@given(seed=st.integers(0, 2**32), spread=st.floats(0, 12), symmetric=st.booleans())
def test_no_claim_is_false_whatever_the_matrix(form, name, dtype, seed, spread, symmetric):
    rng, n, rtol = np.random.default_rng(seed), 8, 1e-4 if dtype == "float32" else 1e-12
    left, right = np.linalg.qr(normal(rng, (2, 9, n, n), dtype))[0]
    sizes = 10 ** -rng.uniform(0, spread, (9, 1, n)) * (rng.random((9, 1, n)) > 0.03)
    dense = ((left * sizes) @ (left if symmetric else right).conj().mT).astype(dtype)
    b = normal(rng, (9, n), dtype)
    row, col = np.indices((n, n)).reshape(2, -1)
    A = sla.SparseMatrix(sla.Pattern(row, col, (n, n)), dense.reshape(9, -1))
    x, info = solve(A, b, krylov(name, form, rtol=rtol))

    dense, x, b = (array[info.ok].astype(np.clongdouble) for array in (dense, x, b))
    r = b - np.einsum("kij,kj->ki", dense, x)
    bound = abs(b) + np.einsum("kij,kj->ki", abs(dense), abs(x))
    if name in ("lsqr", "lsmr"):
        r, b = (np.einsum("kij,ki->kj", dense.conj(), each) for each in (r, b))
        bound = np.einsum("kij,ki->kj", abs(dense), bound)
    r, b, bound = (np.sqrt((abs(each) ** 2).sum(-1)) for each in (r, b, bound))
    succeeded = info.status[info.ok] == Status.SUCCESS
    assert (r <= rtol * b)[succeeded].all()
    assert (r <= np.maximum(rtol * b, 64 * np.finfo(dtype).eps * bound)).all()
    assert (r <= 0.1 * b).all()
