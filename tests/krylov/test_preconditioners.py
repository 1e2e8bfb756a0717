"""Each preconditioner against a dense construction of its own."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jax_sla as sla
from tests.krylov.support import SQUARE, each_case, each_form, krylov, solve, system_for, tight
from tests.support import assert_close, custom_calls, dense_solve, grid, normal, tridiagonal

NAMES = ["jacobi", "block_jacobi", "ilu0", "ic0"]


def incomplete_product(dense):
    """`L U` for the factors that keep the pattern of `dense`."""
    lu, kept = dense.copy(), dense != 0
    for k in range(len(lu)):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :]) * kept[k + 1 :, k + 1 :]
    return (np.tril(lu, -1) + np.eye(len(lu))) @ np.triu(lu)


def approximation(kind, dense):
    if kind in ("ilu0", "ic0"):
        return incomplete_product(dense)
    block = np.arange(len(dense)) // (4 if kind == "block_jacobi" else 1)
    return dense * (block[:, None] == block)


def first_gmres_step(dense, approximate, b):
    z = np.linalg.solve(approximate, b)
    w = dense @ z
    return z * np.vdot(w, b) / np.vdot(w, w)


@each_case(kind=NAMES, dtype=["float32", "complex128"])
def test_the_preconditioner_and_its_transpose(form, kind, dtype):
    A, b = system_for("cg" if kind == "ic0" else "gmres", dtype, batch=(9,), n=18)
    method = krylov("gmres", form, rtol=0, maxiter=1, preconditioner=kind)

    def steps(A):
        F = sla.factor(A, method)
        return [sla.solve(A, b, method, on_failure="keep")] + [
            G.solve(b, on_failure="keep") for G in (F, F.T)
        ]

    pairs = [(dense, approximation(kind, dense)) for dense in np.array(A.todense())]
    plain = np.stack([first_gmres_step(*pair, c) for pair, c in zip(pairs, b, strict=True)])
    transposed = [first_gmres_step(d.T, m.T, c) for (d, m), c in zip(pairs, b, strict=True)]
    assert_close(jax.jit(steps)(A), [plain, plain, np.stack(transposed)])


@pytest.mark.parametrize("kind", NAMES)
def test_both_forms_keep_the_same_state(kind):
    pattern = sla.as_sparse(grid(5) + np.eye(25, k=7)).pattern
    values = normal(np.random.default_rng(0), (9, pattern.nnz))
    A = sla.SparseMatrix(pattern, values * (abs(values) > 0.3))
    fused, plain = (
        jax.tree.leaves(sla.factor(A, krylov("gmres", form, preconditioner=kind)))[1]
        for form in ("auto", "xla")
    )
    assert np.isfinite(fused).all()
    np.testing.assert_allclose(fused, plain, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *itertools.product(SQUARE, ["ilu0", "ic0"]),
        ("lsqr", "ilu0"),
        pytest.param("lsmr", "ic0", marks=pytest.mark.slow),  # these two run in plain JAX
    ],
)
def test_incomplete_factors_save_iterations(name, kind):
    A, b = sla.as_sparse(grid(12)), normal(np.random.default_rng(0), (144, 9))
    (_, plain), (x, info) = (solve(A, b, krylov(name, preconditioner=p)) for p in (None, kind))
    assert (info.iterations < plain.iterations).all()
    np.testing.assert_allclose(x, np.linalg.solve(A.todense(), b), atol=1e-7)


@each_case(kind=NAMES)
def test_zeros_on_the_diagonal(form, kind):
    constraints = normal(np.random.default_rng(0), (4, 8))
    saddle = np.block([[tridiagonal(8), constraints.T], [constraints, np.zeros((4, 4))]])
    saddle = saddle[::-1, ::-1]
    x, info = solve(saddle, np.ones(12), krylov("gmres", form, preconditioner=kind))
    assert info.ok
    np.testing.assert_allclose(x, dense_solve(saddle, np.ones(12)), atol=1e-8)


@each_form
def test_incomplete_cholesky_shifts_only_the_members_that_need_it(form):
    kershaw = np.array([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    assert np.linalg.eigvalsh(incomplete_product(kershaw)).min() < 0
    A = sla.as_sparse(np.stack([kershaw, tridiagonal(4)] * 5))
    x, info = solve(A, np.arange(4.0), tight("minres", form, preconditioner="ic0"))
    assert_close(x, dense_solve(A.todense(), np.arange(4.0)))
    assert (info.iterations[1::2] == 1).all()


@each_form
def test_blocks_pivot_and_have_any_size(form):
    blocks = normal(np.random.default_rng(0), (9, 3, 3, 3)) * (1 - np.eye(3))
    dense = np.stack([scipy.linalg.block_diag(*member) for member in blocks])
    for size in (3, 100):
        _, info = solve(
            dense,
            np.ones(9),
            krylov("gmres", form, rtol=1e-10, preconditioner=sla.BlockJacobi(size)),
        )
        assert (info.iterations == 1).all()


@each_form
def test_a_dense_last_row_is_not_quadratic(form):
    n = 100_000 if form == "auto" else 20_000
    rest, last = np.arange(n - 1), np.full(n - 1, n - 1)
    pattern = sla.Pattern(np.r_[:n, rest, last], np.r_[:n, last, rest], (n, n))
    A = sla.SparseMatrix(pattern, np.r_[np.full(n - 1, 2.0), n, np.ones(2 * n - 2)])
    assert (
        solve(A, np.ones(n), krylov("cg", form, rtol=1e-6, preconditioner="ic0"))[1].iterations == 1
    )


@pytest.mark.parametrize("name", ["bicgstab", pytest.param("lsmr", marks=pytest.mark.slow)])
def test_an_earlier_direct_factor(name):
    A, b = system_for(name, "complex128", batch=(3,), n=30)
    F = sla.factor(A.H).H
    nearby = sla.SparseMatrix(A.pattern, A.values * (1 + 1e-4 * jnp.cos(jnp.arange(A.pattern.nnz))))

    def loss(values, F):
        matrix = sla.SparseMatrix(A.pattern, values)
        return abs(sla.solve(matrix, b, tight(name, maxiter=8, preconditioner=F))).sum()

    expected = jax.grad(lambda A: abs(sla.solve(A, b)).sum())(nearby).values
    assert_close(jax.jit(jax.grad(loss))(nearby.values, F), expected)


@each_form
def test_an_earlier_set_up_is_reused(form):
    A = sla.as_sparse(tridiagonal(30))
    F = sla.factor(A, sla.CG(preconditioner="ic0"))
    sweep = sla.SparseMatrix(A.pattern, np.array([[1.0], [3.0]]) * A.values)
    method = krylov("cg", form, rtol=1e-10, preconditioner=F)
    assert solve(sweep, np.ones(30), method)[1].iterations.tolist() == [1, 1]
    shifted = sla.as_sparse(tridiagonal(30, diagonal=3))
    assert solve(shifted, np.ones(30), method)[1].iterations > 5


@pytest.mark.cpu_kernels
def test_a_factor_sets_up_once_for_both_passes():
    A, b = system_for("gmres")

    def twice(A):
        F = sla.factor(A, sla.GMRES(preconditioner="ilu0"))
        return F.solve(F.solve(b)).sum()

    assert custom_calls(jax.grad(twice), A).count("jax_sla_krylov_set_up") == 1


def test_a_factor_carries_its_preconditioner_through_jit():
    A, b = system_for("gmres")
    F = jax.jit(lambda A: sla.factor(A, tight("gmres", maxiter=2, preconditioner=sla.factor(A))))(A)
    assert_close(jax.jit(lambda F: F.solve(b))(F), dense_solve(A.todense(), b))


@pytest.mark.slow
def test_the_adjoint_uses_the_transposed_function():
    dense = tridiagonal(40, -1.9, 2, -0.1)
    inverse = jnp.linalg.inv(dense)
    method = sla.GMRES(maxiter=4, preconditioner=lambda r: inverse @ r)
    gradient = jax.grad(lambda b: sla.solve(dense, b, method).sum())(jnp.ones(40))
    assert_close(gradient, dense_solve(dense.T, np.ones(40)))


def test_a_function_of_traced_values_has_no_part_in_the_gradient():
    A, b = system_for("cg", batch=(3,))

    def loss(A, b):
        diagonal = A.diagonal()
        return sla.solve(A, b, tight("cg", preconditioner=lambda r: 1e200 * r / diagonal)).sum()

    expected = jax.vmap(jax.grad(lambda A, b: sla.solve(A, b).sum()))(A, b)
    assert_close(jax.jit(jax.vmap(jax.grad(loss)))(A, b), expected)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: sla.factor(np.eye(3)), ValueError, r"shape \(3, 3\)"),
        (lambda: sla.factor(np.stack([np.eye(2)] * 3)), ValueError, "batch shape"),
        (lambda: sla.factor(1j * np.eye(2)), TypeError, "complex"),
        (lambda: sla.factor(np.ones((2, 2)), "cg"), ValueError, "same pattern"),
        (lambda: lambda r: r[:1], ValueError, r"returns shape \(1,\)"),
        (lambda: lambda r: 1j * r, TypeError, "complex"),
    ],
)
def test_preconditioners_that_do_not_fit(make, error, message):
    with pytest.raises(error, match=message):
        sla.solve(np.eye(2), np.ones(2), sla.CG(preconditioner=make()))
