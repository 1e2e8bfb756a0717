"""Answers, iteration counts and reports, against NumPy and SciPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse.linalg

import jax_sla as sla
from tests.krylov.support import (
    KRYLOV,
    SQUARE,
    each_case,
    each_form,
    each_krylov,
    krylov,
    relative_residual,
    solve,
    system_for,
    tight,
)
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    assert_close,
    custom_calls,
    dense_solve,
    grid,
    normal,
    tridiagonal,
)


@each_case(name=KRYLOV, dtype=DTYPES, is_quick=True)
def test_a_batch_is_solved_to_the_default_tolerance(form, name, dtype):
    A, b = system_for(name, dtype, batch=(19,), n=40)
    dense, rtol = np.asarray(A.todense()), 1e-10 if np.finfo(dtype).bits == 64 else 1e-5
    x, info = solve(A, b, krylov(name, form))
    assert x.dtype == dtype
    assert (info.status == sla.Status.SUCCESS).all()
    residual = relative_residual(dense, x, np.asarray(b))
    assert (residual <= rtol).all()
    np.testing.assert_allclose(info.residual, residual, atol=4 * np.finfo(dtype).eps)
    assert not info.pivoted.any()


@pytest.mark.slow
@each_value(name=KRYLOV, dtype=["complex128", "float64"])
def test_both_forms_take_the_same_steps(name, dtype):
    A, b = system_for(name, dtype, batch=(19,), n=40)
    fused, plain = (solve(A, b, krylov(name, form, rtol=0, maxiter=5)) for form in ("auto", "xla"))
    assert_close(fused[0], plain[0])
    assert (fused[1].iterations == 5).all()
    assert (plain[1].iterations == 5).all()


@each_krylov
def test_iterates_are_scipys(name):
    A, b = system_for("cg" if name == "bicgstab" else name, n=40)  # else it is chaotic
    matrix, b = A.to_scipy(), np.asarray(b)
    options = {
        "gmres": {"rtol": 0, "restart": 3, "maxiter": 2},
        "lsqr": {"atol": 0, "btol": 0, "iter_lim": 6},
        "lsmr": {"atol": 0, "btol": 0, "maxiter": 6},
    }.get(name, {"rtol": 0, "maxiter": 6})
    expected = getattr(scipy.sparse.linalg, name)(matrix, b, **options)[0]
    restart = {"restart": 3} if name == "gmres" else {}
    assert_close(solve(A, b, krylov(name, maxiter=6, preconditioner=None, **restart))[0], expected)


@each_case(name=KRYLOV)
def test_each_member_stops_on_its_own(form, name):
    easy, hard = np.eye(30), tridiagonal(30, diagonal=2.2)
    A, b = sla.as_sparse(np.stack([hard, easy] * 9)), normal(np.random.default_rng(0), (18, 30))
    method = krylov(name, form, rtol=1e-10)
    x, info = solve(A, b, method)
    assert (info.iterations[1::2] == 1).all()
    assert (info.iterations[::2] > 10).all()
    assert_close(x[1::2], b[1::2], 4)
    alone, report = solve(sla.SparseMatrix(A.pattern, A.values[4]), b[4], method)
    assert abs(report.iterations - info.iterations[4]) <= 2
    np.testing.assert_allclose(alone, x[4], atol=1e-8)


@each_case(name=SQUARE)
def test_warm_starts(form, name):
    A, b = sla.as_sparse(grid(12)), normal(np.random.default_rng(0), 144)
    exact = dense_solve(A.todense(), b)
    guesses = np.stack([0 * exact, exact * (1 + 1e-8), exact, 1e200 * exact, exact * np.nan])
    x, info = solve(
        A, np.tile(b, (5, 1)), krylov(name, form, rtol=1e-10), x0=guesses, columns=False
    )
    cold, warm, none, hopeless, _ = info.iterations
    assert info.ok.tolist() == [True] * 4 + [False]
    assert info.status[4] == sla.Status.NON_FINITE
    assert (none, hopeless) == (0, cold)
    assert 0 < warm < cold / 2
    np.testing.assert_array_equal(x[2], exact)


@each_form
def test_columns_share_a_matrix(form):
    A, _ = system_for("gmres", batch=(3,))
    b = normal(np.random.default_rng(0), (3, 7, 11))
    x, info = solve(A, b, tight("gmres", form), x0=np.ones((7, 1)))
    assert info.status.shape == (3, 11)
    assert_close(x, np.linalg.solve(A.todense(), b))


@each_case(name=["bicgstab", "lsmr"])
def test_transposed_factors(form, name):
    A, b = system_for(name, "complex128", batch=(3,))
    dense, F = np.asarray(A.todense()), sla.factor(A, tight(name, form))
    found = jax.jit(lambda F: [G.solve(b, x0=1j * b) for G in (F, F.T, F.H)])(F)
    assert_close(found, [dense_solve(each, b) for each in (dense, dense.mT, dense.conj().mT)])


def test_a_large_system_is_shared_by_threads_and_repeats_exactly():
    matrix = (grid(300) + scipy.sparse.eye_array(90000)).tocsr()
    b = normal(np.random.default_rng(0), 90000)
    for name in ("cg", "gmres", "lsmr"):
        first, second = (solve(matrix, b, krylov(name))[0] for _ in range(2))
        assert np.linalg.norm(matrix @ first - b) <= 1e-10 * np.linalg.norm(b)
        np.testing.assert_array_equal(first, second)


@each_case(name=["cg", "gmres", "lsqr"], is_quick=True)
def test_empty_batches_and_sizes(form, name):
    A, b = system_for(name, batch=(0,))
    assert solve(A, b, krylov(name, form))[0].shape == (0, 7)
    nothing = sla.SparseMatrix(sla.Pattern([], [], (0, 0)), jnp.zeros((2, 0)))
    x, info = solve(nothing, jnp.zeros((2, 0)), krylov(name, form))
    assert x.shape == (2, 0)
    assert info.ok.all()
    gradient = jax.grad(lambda A: sla.solve(A, jnp.zeros(0), krylov(name, form)).sum())(nothing)
    assert gradient.values.shape == (2, 0)


def test_a_row_much_longer_than_the_rest():
    dense = 50 * np.eye(40)
    dense[0, 1:], dense[1:, 3] = 1, 2
    b = normal(np.random.default_rng(0), 40)
    assert_close(solve(dense, b, tight("lsqr", "xla"))[0], dense_solve(dense, b), 1000)


@pytest.mark.cpu_kernels
def test_a_nested_vmap_is_one_call():
    A, b = system_for("cg", batch=(4, 5))
    nested = jax.vmap(jax.vmap(lambda A, b: sla.solve(A, b, "cg")))
    assert custom_calls(nested, A, b) == ["jax_sla_krylov_solve"]


@each_value(name=["cg", "gmres", "lsqr"], platform=["cuda", "rocm", "tpu"])
def test_other_platforms_get_the_plain_form(name, platform):
    A, b = system_for(name, "float32", batch=(3,))
    gradient = jax.jit(jax.grad(lambda A, b: sla.solve(A, b, name).sum()))
    text = gradient.trace(A, b).lower(lowering_platforms=(platform,)).as_text()
    assert "while" in text
    assert "@jax_sla" not in text.replace("call @jax_sla", "")
    assert "callback" not in text


def test_methods_are_hashable_pytrees():
    A, b = system_for("gmres")
    method = sla.GMRES(5, rtol=1e-13)
    assert {method: 1}[dataclasses.replace(method)] == 1
    assert method != sla.GMRES(6, rtol=1e-13)
    assert sla.CG() != sla.MINRES()
    for compiled in (jax.jit(sla.solve), jax.jit(sla.solve, static_argnums=2)):
        assert_close(compiled(A, b, method), dense_solve(A.todense(), b), 5000)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: sla.CG(rtol=-1), ValueError, "rtol is -1"),
        (lambda: sla.CG(atol=np.nan), ValueError, "atol is nan"),
        (lambda: sla.CG(rtol="1e-3"), TypeError, "rtol must be"),
        (lambda: jax.jit(lambda t: sla.CG(rtol=t))(1.0), TypeError, "concrete"),
        (lambda: sla.CG(maxiter=2**32 + 1), ValueError, "maxiter is 4294967297"),
        (lambda: sla.CG(maxiter=1.5), TypeError, "maxiter must be"),
        (lambda: sla.GMRES(0), ValueError, "restart is 0"),
        (lambda: sla.LSQR(-1), ValueError, "damp is -1"),
        (lambda: sla.LSQR(1j), TypeError, "damp must be"),
        (lambda: sla.CG(preconditioner="ilu"), ValueError, "'ilu0'"),
        (lambda: sla.CG(preconditioner=np.eye(2)), TypeError, "lambda r"),
        (lambda: sla.CG(preconditioner=sla.BlockJacobi), TypeError, "BlockJacobi"),
        (lambda: sla.BlockJacobi(0), ValueError, "size is 0"),
        (lambda: sla.CG(implementation="cuda"), ValueError, "'xla'"),
        (lambda: sla.solve(np.ones((3, 2)), np.ones(3), "cg"), ValueError, "square"),
        (lambda: sla.solve(np.eye(2), np.ones(2), "cg", x0=[1j, 0]), TypeError, "x0 is complex"),
    ],
)
def test_bad_options(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.cpu_kernels
@each_value(dtype=DTYPES, is_shuffled=[False, True, True], spread=[1, 1, 1000])
def test_cg_on_half_of_a_hermitian_matrix_takes_scipys_steps(dtype, is_shuffled, spread):
    """The last member has an identity row, so it alone needs both triangles."""
    rng, n = np.random.default_rng(0), 144
    order = rng.permutation(n) if is_shuffled else np.arange(n)
    turn = np.exp(1j * np.arange(n)) if np.dtype(dtype).kind == "c" else 1
    d = spread ** rng.uniform(0, 0.5, (16, n)) * turn
    dense = (d.conj()[:, :, None] * grid(12).toarray()[order][:, order] * d[:, None]).astype(dtype)
    b = normal(rng, (16, n), dtype)
    method = sla.CG(rtol=1e-4, preconditioner="jacobi")
    pattern = sla.as_sparse(dense).pattern

    def solve_all():
        A = sla.SparseMatrix(pattern, dense[:, pattern.row, pattern.col])
        return sla.solve(A, b, method, return_info=True)

    before = solve_all()[0]
    dense[-1, 0], b[-1, 0] = np.eye(n)[0], 0
    x, info = solve_all()
    assert info.ok.all()
    np.testing.assert_array_equal(x[:-1], before[:-1])
    residuals = np.linalg.norm(b - np.matvec(dense, x), axis=-1)
    assert (residuals <= 1e-4 * np.linalg.norm(b, axis=-1)).all()
    steps, jacobi = [], np.diag(1 / dense[0].diagonal())
    scipy.sparse.linalg.cg(dense[0], b[0], rtol=1e-4, M=jacobi, callback=steps.append)
    assert len(steps) - 1 <= info.iterations[0] <= len(steps) + 4


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cg_on_a_stencil_takes_the_steps_of_scipy(dtype):
    """A CPU keeps such a matrix by diagonals. One thread takes these members one after another."""
    rng, model = np.random.default_rng(0), grid(23)
    scales = rng.uniform(1, 3, model.shape[0])
    good = (model.data * scales[model.row] * scales[model.col]).astype(dtype)
    unsymmetric = np.where((model.row == 30) & (model.col != 30), 0, good)
    values = np.stack([np.nan * good, unsymmetric, good])
    A = sla.SparseMatrix(sla.Pattern(model.row, model.col, model.shape), values)
    b = normal(rng, (3, model.shape[0]), dtype)
    x, info = solve(A, b, sla.CG(rtol=1e-4, preconditioner="jacobi"))
    assert info.ok.tolist() == [False, True, True]
    assert relative_residual(np.asarray(A.todense())[1:], x[1:], b[1:]).max() <= 1e-4

    matrix, steps = scipy.sparse.coo_array((np.float64(good), model.coords)), []
    jacobi = scipy.sparse.diags_array(1 / matrix.diagonal())
    scipy.sparse.linalg.cg(matrix, np.float64(b[2]), rtol=1e-4, M=jacobi, callback=steps.append)
    assert abs(info.iterations[2] - len(steps)) <= 0.1 * len(steps)
