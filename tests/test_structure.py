"""Triangular, block triangular and banded patterns, against dense NumPy."""

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
from tests.accuracy import assert_accurate, exact_solutions
from tests.pairs import each_pair
from tests.support import (
    DTYPES,
    METHODS,
    adjoint,
    assert_close,
    cube,
    dense_solve,
    dense_with_gradients,
    dominant,
    grid,
    implemented,
    needs_pivoting,
    normal,
    scrambled,
    solve_with_adjoint,
    solver_on,
    with_gradients,
)


def block_triangular(rng, n):
    """A mask whose diagonal blocks have random sizes, many of them 1."""
    block = np.cumsum(rng.random(n) < rng.choice([0.1, 0.5, 1]))
    below = (block[:, None] > block) & (rng.random((n, n)) < 0.1)
    return below | ((block[:, None] == block) & (rng.random((n, n)) < 0.5))


def band(n, lower, upper):
    offsets = np.arange(n) - np.arange(n)[:, None]
    return (offsets >= -lower) & (offsets <= upper)


def assert_solves_both_ways(A, dense, b, method):
    (x, info), (y, adjoint_info) = solve_with_adjoint(A, b, method)
    assert_close([x, y], [dense_solve(dense, b), dense_solve(adjoint(dense), b)])
    assert not (info.pivoted | adjoint_info.pivoted).any()


def stored_numbers(matrix):
    return jax.tree.leaves(jax.eval_shape(lambda: sla.factor(matrix)))[1].size


@each_pair(dtype=DTYPES, batch=[1, 17], implementation=["sparse", "blocked"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_a_shuffled_block_triangular_matrix(dtype, batch, implementation, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(40)
    dense = dominant(rng, block_triangular(rng, 40), "lu", dtype, (batch,))[:, order][..., order]
    b = normal(rng, (batch, 40), dtype)
    assert_solves_both_ways(scrambled(rng, dense), dense, b, implemented("lu", implementation))


@each_pair(method=METHODS, dtype=DTYPES, widths=[(1, 1), (1, 4), (3, 1), (2, 2)], batch=[1, 9])
def test_a_band(method, dtype, widths, batch):
    rng = np.random.default_rng(0)
    dense = dominant(rng, band(43, *widths), method, dtype, (batch,))
    b = normal(rng, (batch, 43), dtype)
    assert_solves_both_ways(sla.as_sparse(dense), dense, b, METHODS[method])
    assert_solves_both_ways(scrambled(rng, dense), dense, b, METHODS[method])


@each_pair(kind=["blocks", "band"], dtype=["float64", "complex64"])
def test_columns_gradients_and_determinants(kind, dtype):
    rng = np.random.default_rng(5)
    dense = dominant(
        rng, block_triangular(rng, 40) if kind == "blocks" else band(40, 1, 3), "lu", dtype
    )
    A, b = sla.as_sparse(dense), normal(rng, (40, 21), dtype)
    assert_close(sla.factor(A).T.solve(b), dense_solve(dense.T, b.T).T)
    found = jax.jit(with_gradients(solver_on(A.pattern, "lu")))(A.values, b[:, 0])
    assert_close(found, dense_with_gradients(A.pattern, A.values, b[:, 0]))
    assert_close(sla.factor(A).slogdet(), tuple(np.linalg.slogdet(dense)))
    slope = jax.grad(lambda A: sla.factor(A).slogdet()[1])(A).values
    assert_close(slope, np.linalg.inv(dense).T[A.pattern.row, A.pattern.col])


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_diagonal_blocks_that_need_pivoting(dtype):
    rng, block = np.random.default_rng(0), needs_pivoting(dtype)
    coupling = normal(rng, block.shape, dtype) * (rng.random(block.shape) < 0.05)
    dense = np.block([[block, 0 * block], [coupling, block]])
    A, b = sla.as_sparse(dense), normal(rng, 80, dtype)
    (x, info), (y, _) = solve_with_adjoint(A, b, "lu")
    assert info.pivoted
    assert_close([x, y], [dense_solve(dense, b), dense_solve(adjoint(dense), b)], epsilons=1000)
    slope = jax.grad(lambda A: sla.factor(A).slogdet()[1])(A).values
    assert_close(slope, np.linalg.inv(dense).T[A.pattern.row, A.pattern.col], epsilons=1000)


def test_a_zero_on_the_diagonal_of_a_triangle_is_singular():
    A = sla.as_sparse(scipy.sparse.tril(grid(20)))
    values = np.where((A.pattern.row == 77) & (A.pattern.col == 77), 0, A.values)
    _, info = sla.solve(sla.SparseMatrix(A.pattern, values), np.ones(400), return_info=True)
    assert info.status == sla.Status.SINGULAR


@pytest.mark.cpu_kernels
def test_only_the_diagonal_blocks_fill_in():
    A = cube(8)
    for triangle in (scipy.sparse.tril(A), scipy.sparse.triu(A)):
        assert stored_numbers(triangle) < triangle.nnz + 4 * A.shape[0]
    coupled = scipy.sparse.block_array([[A, None], [A, A]])
    assert stored_numbers(coupled) < 2.1 * stored_numbers(A) + A.nnz


def lone_solve(dense, b, method="lu"):
    """The exact solution of one system, and ours with its report."""
    A = sla.as_sparse(dense[None])
    return *sla.solve(A, b[None], method, return_info=True), exact_solutions(A, b[None])


@each_pair(part=[np.tril, np.triu], dtype=DTYPES, lead=[2, 0.3], spread=[0, 20])
def test_a_triangle_is_solved_from_its_own_entries(part, dtype, lead, spread):
    rng, n = np.random.default_rng(0), 61
    below = normal(rng, (n, n), dtype) * (part(rng.random((n, n)) < 0.1) & ~np.eye(n, dtype=bool))
    core = below + np.diag(lead * (0.5 + abs(below).sum(-1)) * (-1) ** np.arange(n))
    rows, columns = 2.0 ** rng.integers(-spread, spread + 1, (2, n))
    dense = (rows[:, None] * core * columns).astype(dtype)
    x, info, exact = lone_solve(dense, (rows * normal(rng, n, dtype)).astype(dtype))
    assert_accurate(x, info, exact, columns)


@each_pair(part=[np.tril, np.triu], n=[20, 45, 120])
def test_a_triangle_whose_inverse_grows_is_accurate_or_refused(part, n):
    """Its pivots are all 1, and its condition number is about 2^n."""
    dense = 2 * np.eye(n) - part(band(n, 7, 7))
    x, info, exact = lone_solve(dense, dense @ np.random.default_rng(0).standard_normal(n))
    assert info.ok or n > 45
    if info.ok:
        assert_accurate(x, info, exact)


@each_pair(method=METHODS, dtype=["float32", "float64"], side=[1, 8], bits=[0, 3, 5, 9, 11, 14])
def test_the_error_is_honest_however_little_the_diagonal_leads(method, dtype, side, bits):
    """The inverse of this M-matrix reaches the bound that its dominance gives."""
    rng, links = np.random.default_rng(0), band(64, 1, 1) | np.eye(64, k=side, dtype=bool)
    weights = np.triu(rng.uniform(1, 2, (64, 64)) * links, 1)
    weights += weights.T
    dense = (np.diag(weights.sum(-1) * (1 + 2.0**-bits)) - weights).astype(dtype)
    b = dense @ rng.standard_normal(64).astype(dtype)
    assert_accurate(*lone_solve(dense, b, METHODS[method]))


@pytest.mark.parametrize("side", [1, 8])
def test_a_diagonal_that_only_equals_the_rest_proves_nothing(side):
    links = np.triu(band(64, 1, 1) | np.eye(64, k=side, dtype=bool), 1) * 1.0
    links += links.T
    dense = np.diag(links.sum(-1)) - links
    _, info = sla.solve(sla.as_sparse(dense), dense @ np.arange(64.0), "lu", return_info=True)
    assert info.status == sla.Status.SINGULAR
