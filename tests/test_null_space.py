"""`null_space=`, against dense pseudo-inverses."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from jax_sla import Status
from tests.accuracy import assert_accurate
from tests.pairs import each_value
from tests.support import DTYPES, assert_close, grid, normal, path_laplacian, with_gradients

SQUARE_METHODS = ["lu", "cholesky", "ldl", "cg", "minres", "bicgstab", "gmres"]


def neumann(side):
    A = grid(side).tocsr()
    return A - scipy.sparse.diags_array(A.sum(1))


def two_parts(rng, dtype, n=10):
    """A batch of unassembled graph Laplacians with two parts, turned by phases, and their basis."""
    i, j = np.r_[0:4, 5 : n - 1, 0, 5], np.r_[1:5, 6:n, 3, 8]
    w = rng.integers(1, 30, (3, len(i)))
    phases = 1j ** rng.integers(0, 4, n) if np.dtype(dtype).kind == "c" else rng.choice([-1, 1], n)
    row, col = np.r_[i, j, i, j], np.r_[i, j, j, i]
    values = np.c_[w, w, -w, -w] * phases[row] * phases[col].conj()
    # Neither orthogonal nor normalised.
    basis = np.c_[np.ones(n), 3.0 * (np.arange(n) < 5)] * phases[:, None]
    return sla.SparseMatrix(sla.Pattern(row, col, (n, n)), values.astype(dtype)), basis.astype(
        dtype
    )


@each_value(method=SQUARE_METHODS, dtype=DTYPES)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_it_applies_the_pseudo_inverse(method, dtype, seed):
    rng = np.random.default_rng(seed)
    A, basis = two_parts(rng, dtype)
    b = normal(rng, (3, 10), dtype)
    inverse = np.linalg.pinv(np.asarray(A.todense(), np.result_type(dtype, float)), 1e-10)
    once, transposed = jax.device_get(both_ways(A, b, basis, method))
    assert_accurate(*once, np.matvec(inverse, b))
    assert_accurate(*transposed, np.matvec(inverse.mT, b))


@jax.jit(static_argnums=3)
def both_ways(A, b, basis, method):
    F = sla.factor(A, method, null_space=basis)
    return sla.solve(A, b, method, null_space=basis, return_info=True), F.T.solve(
        b, return_info=True
    )


@pytest.mark.parametrize(("method", "dtype"), [("cholesky", "complex128"), ("cg", "float64")])
def test_derivatives_where_the_null_space_turns(method, dtype):
    rng = np.random.default_rng(0)
    b, laplacian = normal(rng, 6, dtype), path_laplacian(6)
    pattern = sla.as_sparse(laplacian).pattern

    def matrix(d):
        return d.conj()[:, None] * laplacian * d

    def ours(d, b):
        A = sla.SparseMatrix(pattern, matrix(d)[pattern.row, pattern.col])
        return sla.solve(A, b, method, null_space=1 / d)

    def dense(d, b):
        return jnp.linalg.pinv(matrix(d), 1e-10) @ b

    def derivatives(f):
        both = with_gradients(f)
        return jax.jit(lambda *x: jax.jvp(both, x, x[::-1]))(
            1 + normal(np.random.default_rng(1), 6, dtype) / 5, b
        )

    assert_close(derivatives(ours), derivatives(dense), epsilons=1e7)


@pytest.mark.slow
def test_a_function_and_columns():
    A, b = sla.as_sparse(neumann(4)), normal(np.random.default_rng(0), (16, 3))
    x = sla.solve(lambda v: A @ v, b, "cg", null_space=np.ones(16))
    assert_close(x, np.linalg.pinv(neumann(4).toarray(), 1e-10) @ b, epsilons=1e8)


@pytest.mark.parametrize("method", ["lu", "ldl", "minres"])
def test_a_pressure_that_has_no_diagonal(method):
    gradient = np.diff(np.eye(6), axis=0)
    K = np.block([[path_laplacian(5) + np.eye(5), gradient], [gradient.T, np.zeros((6, 6))]])
    b = normal(np.random.default_rng(0), 11)
    x = sla.solve(K, b, method, null_space=np.arange(11) >= 5)
    assert_close(x, np.linalg.pinv(K, 1e-10) @ b, epsilons=1e8)


def test_a_load_that_is_nearly_all_unbalanced_keeps_its_small_rest():
    A, rest = neumann(8), np.random.default_rng(0).integers(-9, 9, 64) / 64
    x, info = sla.solve(
        A.astype("float32"), np.float32(2**16 + rest), null_space=np.ones(64), return_info=True
    )
    assert_accurate(x, info, np.linalg.pinv(A.toarray(), 1e-10) @ rest)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_unbalanced_load_gives_an_accurate_gradient_or_nan(dtype):
    n, rng = 300, np.random.default_rng(0)
    slope = sla.diags(np.array([-1, 1], dtype), [0, 1], (n - 1, n))
    k, b, g = np.array(
        [1 + rng.integers(0, 64, n) / 64, 100 + normal(rng, n), normal(rng, n)], dtype
    )

    def loss(k, b):
        return g @ sla.solve(slope.T @ sla.diags(k) @ slope, b, null_space=np.ones(n, dtype))

    forces = [np.cumsum(each - each.mean(dtype=float), dtype=float)[:-1] for each in (b, g)]
    expected = -forces[0] * forces[1] / k[1:] ** 2
    unbalanced, balanced = map(functools.partial(jax.jit(jax.grad(loss)), k[1:]), (b, b - 100))
    assert_close(balanced, expected, epsilons=1e4)
    if dtype == "float32":  # its entries would cancel in the assembly, and leave an error of 40%
        assert np.isnan(unbalanced).all()
    else:
        np.testing.assert_allclose(unbalanced, expected, atol=1e-7 * abs(expected).max())


@each_value(method=["cholesky", "lu", "cg"], dtype=["float64", "complex128"])
def test_a_constant_basis_follows_a_null_space_that_turns(method, dtype):
    s = np.arange(6)
    b, g, rates = np.cos(s), np.sin(s) + 1, s * (1 + 1j if dtype == "complex128" else 1)

    def derivatives(solve):
        def loss(t):
            d = 1 + t * rates
            return (g @ solve(d.conj()[:, None] * path_laplacian(6) * d)).real

        return jax.jit(lambda t: (jax.jacfwd(loss)(t), *jax.jvp(jax.grad(loss), (t,), (1.0,))))(0.0)

    pattern = sla.as_sparse(path_laplacian(6)).pattern

    def ours(dense):
        A = sla.SparseMatrix(pattern, dense[pattern.row, pattern.col])
        return sla.solve(A, b, method, null_space=np.ones(6))

    expected = derivatives(lambda dense: jnp.linalg.pinv(dense, 1e-10) @ b)
    assert_close(derivatives(ours), expected, epsilons=1e8)


def test_a_turn_that_would_swamp_the_gradient_makes_it_nan():
    n, rng = 300, np.random.default_rng(0)
    d = np.float32(2.0 ** rng.integers(0, 2, n))
    slope = sla.diags(np.float32([-1, 1]), [0, 1], (n - 1, n)) @ sla.diags(d)
    smooth = np.float32(np.cos(np.pi * (np.arange(n) + 0.5) / n) * d)

    def loss(k, b, g):
        return g @ sla.solve(slope.T @ sla.diags(k) @ slope, b, null_space=1 / d)

    rough = np.float32(100 / d + normal(rng, n))
    b, g = np.stack([smooth, rough, smooth]), np.stack([smooth, smooth, rough])
    found = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))(np.ones(n - 1, np.float32), b, g)
    assert_close(found[0], -(np.cumsum(smooth / d, dtype=float)[:-1] ** 2), epsilons=1e5)
    assert np.isnan(found[1:]).all()


def test_an_inexact_basis_counts_for_more_beside_an_unbalanced_load():
    A, rest = path_laplacian(20), np.cos(np.arange(20))
    basis, b = 1 + 1e-9 * np.sin(np.arange(20) ** 2), np.c_[rest, rest + 1e8]
    x, info = sla.solve(A, b, null_space=basis, return_info=True)
    assert info.status.tolist() == [Status.SUCCESS, Status.ILL_CONDITIONED]
    assert_close(x[:, 0], np.linalg.pinv(A, 1e-10) @ rest, epsilons=1e8)


@each_value(method=["lu", "cholesky", "cg", "gmres"], dtype=["float64", "float32"])
def test_a_wrong_or_incomplete_basis_fails_alone(method, dtype):
    n, ones = 12, np.ones(12)
    whole, halves = path_laplacian(n), scipy.linalg.block_diag(*2 * [path_laplacian(6)])
    cases = [
        (whole, ones),
        (whole, np.arange(n)),
        (whole, ones + 0.05 * np.cos(np.arange(n))),
        (whole + np.eye(n) / 100, ones),
        (halves, ones),
        (whole, 0 * ones),
        (whole, np.nan * ones),
    ]
    matrices, bases = (np.array(each, dtype) for each in zip(*cases, strict=True))
    A, b = sla.as_sparse(matrices), np.cos(np.arange(n, dtype=dtype) * np.pi / 3)  # in each range

    def loss(scale):
        x, info = sla.solve(scale * A, b, method, null_space=bases[..., None], return_info=True)
        return jnp.where(info.ok, x @ b, 0).sum(), (x, info)

    slope, (x, info) = jax.jit(jax.grad(loss, has_aux=True))(np.ones((), dtype))
    assert info.ok.tolist() == [True] + 6 * [False]
    assert info.status[-1] == Status.NON_FINITE
    assert np.isnan(x[1:]).all()
    np.testing.assert_allclose(slope, -b @ np.linalg.pinv(whole, 1e-10) @ b, rtol=1e-4)


def test_the_left_null_space_must_be_the_same():
    A = np.diag(np.arange(1.0, 7)) @ path_laplacian(6)
    with pytest.raises(sla.SolveError, match=r"both A and A\.H take it to zero"):
        sla.solve(A, np.arange(6.0), null_space=np.ones(6), on_failure="raise")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A, N: sla.solve(A, N, null_space=N[:3]), r"must be \[4\] or \[4, k\]"),
        (lambda A, N: sla.solve(A[:3], N[:3], null_space=N), "needs a square matrix"),
        (lambda A, N: sla.solve(A, N, "lsmr", null_space=N), "method for square"),
        (lambda A, N: sla.solve(A, N, null_space=1j * N), "make it real"),
        (lambda A, N: sla.solve(A, N, null_space=np.ones((2, 4, 1))), "batch shape"),
        (lambda A, N: sla.factor(A, null_space=N).slogdet(), "a regular matrix"),
        (
            lambda A, N: sla.solve(A, N, sla.CG(preconditioner=sla.factor(A, null_space=N))),
            "pseudo-inverse",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(path_laplacian(4), np.ones(4))
