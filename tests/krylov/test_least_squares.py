"""Tall, wide, damped and rank-deficient problems, against dense formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.krylov.support import (
    LEAST_SQUARES,
    dense_solution,
    each_case,
    each_form,
    krylov,
    relative_residual,
    solve,
    tight,
)
from tests.pairs import each_pair
from tests.support import assert_close, densify, normal

SHAPES = [(9, 4), (4, 9)]


def problem(shape, dtype="float64", batch=()):
    rng = np.random.default_rng(0)
    mask = (rng.random(shape) < 0.5) | np.eye(*shape, dtype=bool)
    A = sla.as_sparse(
        (normal(rng, (*batch, *shape), dtype) + 3 * np.eye(*shape, dtype=dtype)) * mask
    )
    return A, jnp.asarray(normal(rng, (*batch, shape[0]), dtype))


@each_case(name=LEAST_SQUARES, shape=SHAPES, dtype=["float32", "complex128", "complex64"])
def test_solutions(form, name, shape, dtype):
    damp, preconditioner = 0.7 * (dtype == "complex64"), None if dtype == "float32" else "jacobi"
    A, b = problem(shape, dtype, batch=(9,))
    method = tight(name, form, dtype, damp=damp, preconditioner=preconditioner)
    x, info = solve(A, b, method, x0=np.ones(shape[1]))
    assert info.ok.all()
    assert_close(x, jax.vmap(dense_solution, (0, 0, None))(A.todense(), b, damp))
    residual = relative_residual(A.todense(), x, np.asarray(b))
    np.testing.assert_allclose(info.residual, residual, atol=16 * np.finfo(dtype).eps)


@each_case(name=LEAST_SQUARES)
def test_damping_penalises_x_and_wide_systems_ignore_the_guess(form, name):
    guess = np.array([5.0, -7])
    damped, _ = solve([[1.0, 0], [1, 1], [0, 2]], [1, 2, 4], tight(name, form, damp=1), x0=guess)
    shortest, _ = solve([[1.0, 2]], [1], tight(name, form), x0=guess)
    assert_close((damped, shortest), (np.array([8, 27]) / 17, np.array([0.2, 0.4])))


@each_case(name=LEAST_SQUARES, shape=[(12, 8), (8, 8), (8, 12)])
def test_rank_deficient_problems_get_the_shortest_solution(form, name, shape):
    rng = np.random.default_rng(0)
    dense = normal(rng, (9, shape[0], 3)) @ normal(rng, (9, 3, shape[1]))
    b = normal(rng, (9, shape[0]))
    x, info = solve(dense, b, krylov(name, form, rtol=0))
    assert info.ok.all()
    assert_close(x, np.einsum("kij,kj->ki", np.linalg.pinv(dense, rtol=1e-12), b), 1000)


@each_form
def test_b_outside_the_range(form):
    dense = normal(np.random.default_rng(0), (6, 2))
    x, info = solve(dense, np.linalg.svd(dense)[0][:, 2:], krylov("lsmr", form))
    assert info.ok.all()
    assert abs(x).max() < 1e-14


def test_auto_is_least_squares_and_sizes_may_be_zero():
    A, b = problem((9, 4))
    np.testing.assert_allclose(sla.solve(A, b), dense_solution(A.todense(), b), atol=1e-9)
    for form in ("auto", "xla"):
        assert solve(np.zeros((0, 3)), np.zeros(0), krylov("lsqr", form))[0].tolist() == [0, 0, 0]
        assert solve(np.zeros((3, 0)), np.ones(3), krylov("lsqr", form))[1].residual == 1


@each_pair(shape=SHAPES, damp=[0, 0.7], dtype=["complex128", "float64"])
def test_derivatives(shape, damp, dtype):
    A, b = problem(shape, dtype)

    def ours(values, b, traced):
        method = sla.LSMR(traced if damp else 0, rtol=2e-16, preconditioner="jacobi")
        return sla.solve(sla.SparseMatrix(A.pattern, values), b, method)

    def dense(values, b, traced):
        return dense_solution(densify(A.pattern, values), b, traced if damp else 0)

    def derivatives(solution, *point):
        gradient = jax.grad(lambda *point: jnp.sum(abs(solution(*point) + 1) ** 2), (0, 1, 2))
        direction = point[0][::-1], point[1] ** 2, 1.0
        again = jax.grad(lambda *point: jnp.sum(abs(gradient(*point)[0]) ** 2), (0, 1))
        return [jax.jvp(f, point, direction) for f in (solution, gradient)], again(*point)

    found, expected = (
        jax.jit(derivatives, static_argnums=0)(f, A.values, b, float(damp)) for f in (ours, dense)
    )
    assert_close(found, expected, 2000)


@each_case(name=["lsqr"])
def test_a_complex_gradient(form, name):
    A, b = sla.as_sparse(np.array([[1, 1j], [2, 1], [1j, 3]])), jnp.array([1, 1j, 2])
    found = jax.grad(lambda A, b: abs(sla.solve(A, b, tight(name, form))).sum(), (0, 1))(A, b)
    expected = jax.grad(lambda A, b: abs(dense_solution(A.todense(), b)).sum(), (0, 1))(A, b)
    assert_close(found, expected)


def test_a_sweep_over_the_damping_and_the_transposed_factor():
    A, b = problem((9, 4))
    damps, dense = jnp.array([0.0, 0.5, 2]), A.todense()
    F = jax.vmap(lambda damp: sla.factor(A, tight("lsqr", damp=damp)))(damps)
    assert_close(F.solve(b), jax.vmap(dense_solution, (None, None, 0))(dense, b, damps))
    expected = jax.vmap(dense_solution, (None, None, 0))(dense.T, b[:4], damps)
    assert_close(F.T.solve(b[:4]), expected)


@pytest.mark.parametrize(("dtype", "damp"), [("float32", 1e-4), ("float64", 1e-9)])
def test_slight_damping_of_a_wide_matrix_keeps_the_null_space_term(dtype, damp):
    A, b = sla.as_sparse(np.array([[1, 2]], dtype)), np.ones(1, dtype)

    def solution(A):
        return sla.solve(A, b, sla.LSMR(damp), x0=np.array([5, 0], dtype))

    assert_close(solution(A), np.array([0.2, 0.4]))
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_close(jacobian(solution)(A).values[0], np.array([0.12, -0.16]))


@each_form
def test_a_small_singular_value_is_not_overlooked(form):
    A = np.array([[1, 0], [0, 1e-3], [0, 0]], "float32")
    np.testing.assert_allclose(solve(A, A.sum(1), krylov("lsmr", form))[0], [1, 1], rtol=1e-2)


@pytest.mark.slow
def test_a_right_preconditioner_moves_to_the_left_in_the_backward_pass():
    A, b = problem((9, 4), "complex128")
    method = tight("lsqr", maxiter=2, preconditioner=sla.factor(np.linalg.qr(A.todense())[1]))
    found = jax.grad(lambda A: abs(sla.solve(A, b, method)).sum())(A)
    assert_close(found, jax.grad(lambda A: abs(dense_solution(A.todense(), b)).sum())(A))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 9), {"preconditioner": lambda r: r}, "least norm"),
        ((9, 4), {"preconditioner": "ilu0"}, "square"),
        ((9, 4), {"damp": np.ones(3)}, "damp has batch shape"),
    ],
)
def test_options_that_do_not_fit(shape, options, message):
    with pytest.raises(ValueError, match=message):
        sla.solve(*problem(shape), sla.LSMR(**options))
