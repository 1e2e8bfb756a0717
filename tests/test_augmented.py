"""Least squares by the augmented system, and the choice that `"auto"` makes."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from jax_sla._pseudoinverse import methods
from tests import transformations
from tests.accuracy import assert_accurate
from tests.pairs import each_value
from tests.support import (
    DTYPES,
    assert_close,
    custom_calls,
    densify,
    normal,
    solver_on,
    with_gradients,
)


def full_rank(rng, shape, dtype="float64", batch=()):
    """It has duplicates, and its entries are in no order."""
    count, diagonal = 2 * sum(shape), np.arange(min(shape))
    row, col = (np.r_[rng.integers(0, size, count), diagonal] for size in shape)
    values = normal(rng, (*batch, len(row)), dtype) + 8 * (np.arange(len(row)) >= count)
    return sla.SparseMatrix(sla.Pattern(row, col, shape), values.astype(dtype))


def by_pinv(pattern):
    return lambda values, b: jnp.matvec(jnp.linalg.pinv(densify(pattern, values), 1e-6), b)


@each_value(
    dtype=DTYPES, method=["auto", "augmented", "augmented"], is_wide=[False, True, True, False]
)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32), short=st.integers(2, 12), more=st.integers(1, 12))
def test_solutions_and_gradients(dtype, method, is_wide, seed, short, more):
    rng, shape = np.random.default_rng(seed), (short + more, short)[:: -1 if is_wide else 1]
    A, b = full_rank(rng, shape, dtype, (3,)), normal(rng, (3, shape[0]), dtype)
    found, expected = (
        jax.jit(with_gradients(jax.vmap(f)))(A.values, b)
        for f in (solver_on(A.pattern, method), by_pinv(A.pattern))
    )
    assert_close(found, expected)


@each_value(name=["nested_vmap", "hessian", "checkpoint", "jvp"], shape=[(6, 4), (4, 6)])
def test_transformations(name, shape):
    rng, transform = np.random.default_rng(0), getattr(transformations, name)
    A, b = full_rank(rng, shape), normal(rng, shape[0])
    found, expected = (
        jax.jit(lambda *x, f=f: transform(f, *x))(A.values, b)
        for f in (solver_on(A.pattern, "augmented"), by_pinv(A.pattern))
    )
    assert_close(found, expected, epsilons=2000)


@pytest.mark.parametrize(
    ("dtype", "condition"), [("float64", 1e5), ("float64", 1e10), ("float32", 1e4)]
)
def test_it_is_accurate_where_the_normal_equations_are_not(dtype, condition):
    rng = np.random.default_rng(0)
    # Integers make A x exact, so that x is the solution of the stored system.
    base = rng.integers(-4, 5, (40, 11)) * int(condition / 30)
    dense = np.c_[base, base[:, 0] + rng.integers(-1, 2, 40)].astype(dtype)
    x = rng.integers(1, 5, 12).astype(float)
    assert np.linalg.cond(dense.astype(float)) > condition / 10
    assert_accurate(*sla.solve(dense, (dense @ x).astype(dtype), return_info=True), x)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("method", ["auto", "lsmr"])
def test_derivatives_with_heavily_weighted_rows(is_wide, method):
    rng, weights = np.random.default_rng(0), np.r_[1e8, 1e8, np.ones(7)][:, None]
    A, change = normal(rng, (2, 9, 4)) * weights
    b, g = normal(rng, 9) * weights[:, 0], normal(rng, 4)

    def exact(step):
        """`g . pinv(A) b`, by Gauss-Jordan elimination on fractions."""
        a, d, rhs, left = map(np.vectorize(Fraction), (A, change, b, g))
        a += step * d
        rows = np.c_[a.T @ a, a.T @ rhs]
        for k in range(4):
            pivot = rows[k] / rows[k, k]
            rows -= np.outer(rows[:, k], pivot)
            rows[k] = pivot
        return left @ rows[:, -1]

    def ours(A):
        return b @ sla.solve(A.T, g, method) if is_wide else g @ sla.solve(A, b, method)

    step = Fraction(1, 10**60)
    slope = (jax.jit(jax.grad(ours))(A) * change).sum()
    assert slope == pytest.approx(float((exact(step) - exact(0)) / step), rel=1e-7)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_auto_leaves_only_the_members_of_lower_rank_to_lsmr(shape):
    rng = np.random.default_rng(0)
    left, right = rng.integers(-3, 4, (3, shape[0], 4)), rng.integers(-3, 4, (3, 4, shape[1]))
    left[1, :, 0] = 0
    dense = (left @ right).astype(float)
    dense[2, 0, 0], b = np.nan, normal(rng, (3, shape[0]))
    A = sla.as_sparse(dense)

    def loss(solve):
        return lambda values, b: (solve(values, b)[:2] ** 2).sum()

    statuses = [
        sla.solve(A, b, method, return_info=True)[1].status.tolist()
        for method in ("auto", "augmented")
    ]
    assert statuses == [[0, 0, Status.NON_FINITE], [0, Status.SINGULAR, Status.NON_FINITE]]
    ours = jax.jit(jax.value_and_grad(loss(solver_on(A.pattern, "auto")), (0, 1)))(A.values, b)
    expected = jax.jit(jax.value_and_grad(loss(by_pinv(A.pattern)), (0, 1)))(
        jnp.nan_to_num(A.values), b
    )
    assert_close(ours, expected, epsilons=1e8)


def test_a_factor_serves_the_adjoint_and_columns():
    rng = np.random.default_rng(0)
    A, b = full_rank(rng, (9, 5), "complex128", (2,)), normal(rng, (2, 5, 3), "complex128")
    assert_close(sla.factor(A).H.solve(b), np.linalg.pinv(A.H.todense()) @ b)


@pytest.mark.cpu_kernels
def test_auto_is_lsmr_alone_where_no_factor_fits(monkeypatch):
    A = full_rank(np.random.default_rng(0), (9, 5))
    assert "jax_sla_direct_solve" in custom_calls(sla.solve, A, np.ones(9))
    assert "Runs 'sparse'" in sla.explain(A)
    monkeypatch.setattr(methods, "factor_fits", lambda *_: False)
    assert custom_calls(lambda *x: sla.solve(*x), A, np.ones(9)) == ["jax_sla_krylov_solve"]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 2)])
def test_a_matrix_without_entries(shape):
    assert_close(sla.solve(np.zeros(shape), np.ones(shape[0])), np.zeros(shape[1]))


def test_a_function_is_refused():
    with pytest.raises(TypeError, match="use 'lsmr'"):
        sla.solve(lambda x: x, np.ones(3), "augmented")


@pytest.mark.parametrize("shape", [(8, 5), (5, 8)], ids=str)
@pytest.mark.parametrize("method", ["auto", "dense", pytest.param("lsmr", marks=pytest.mark.slow)])
def test_a_tangent_that_cancels_is_accurate_at_any_condition(shape, method):
    """Scaling `A` by `s` divides `x` by `s`, though each term of `dx` is far larger than that."""
    rng, pattern = np.random.default_rng(0), sla.Pattern(*np.indices(shape).reshape(2, -1), shape)
    left, right = (np.linalg.qr(rng.standard_normal((100, n, 5)))[0] for n in shape)
    sizes = np.logspace(0, -np.linspace(2, 7, 100), 5, axis=1)
    matrices = ((left * sizes[:, None]) @ right.mT).astype("float32")
    b = rng.standard_normal((100, shape[0])).astype("float32")

    def solution(a):
        if method == "dense":
            return sla.dense.lstsq(a, b)
        return sla.solve(sla.SparseMatrix(pattern, a.reshape(100, -1)), b, method)

    x, dx = map(np.asarray, jax.jit(lambda a: jax.jvp(solution, (a,), (a,)))(matrices))
    errors = abs(dx + x).max(1) / abs(x).max(1)
    assert np.isfinite(errors).sum() > 40
    assert not (errors > 1e-2).any()
