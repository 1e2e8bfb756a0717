"""Triangular, block triangular and banded patterns, against dense NumPy."""

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_sla as sla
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
