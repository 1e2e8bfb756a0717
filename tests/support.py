"""What tests of every part share: matrices, dense references, and checks."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import jax_sla as sla

ROOT = Path(__file__).parents[1]
DTYPES = ["float32", "float64", "complex64", "complex128"]
METHODS = {
    "lu": sla.LU(),
    "cholesky": sla.Cholesky(),
    "ldl": sla.LDL(),
    "ldl_symmetric": sla.LDL(hermitian=False),
}

each_dtype = pytest.mark.parametrize("dtype", DTYPES)
each_method = pytest.mark.parametrize("method", METHODS)


def implemented(method, implementation):
    return dataclasses.replace(METHODS[method], implementation=implementation)


def normal(rng, shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def adjoint(matrices):
    return matrices.conj().swapaxes(-1, -2)


def tridiagonal(n, lower=-1.0, diagonal=2.0, upper=-1.0):
    return diagonal * np.eye(n) + lower * np.eye(n, k=-1) + upper * np.eye(n, k=1)


def path_laplacian(n):
    """Singular, since neither end is held."""
    return tridiagonal(n) - np.diag(np.r_[1, np.zeros(n - 2), 1])


def grid(side):
    """The five-point Laplacian."""
    line = scipy.sparse.csr_array(tridiagonal(side))
    return scipy.sparse.kronsum(line, line).tocoo()


def cube(side):
    """The seven-point Laplacian."""
    return scipy.sparse.kronsum(grid(side), scipy.sparse.csr_array(tridiagonal(side))).tocsr()


def dominant(rng, mask, method="lu", dtype="float64", batch=()):
    """Dense, diagonally dominant matrices on `mask` that suit the method; indefinite for LDL."""
    n = len(mask)
    dense = normal(rng, (*batch, n, n), dtype) * (mask & ~np.eye(n, dtype=bool))
    if method != "lu":
        dense = dense + (dense.swapaxes(-1, -2) if method == "ldl_symmetric" else adjoint(dense))
    signs = 1 if method == "cholesky" else (-1) ** np.arange(n)
    diagonal = signs * (1 + np.maximum(abs(dense).sum(-1), abs(dense).sum(-2)))
    return (dense + diagonal[..., None] * np.eye(n)).astype(dtype)


def needs_pivoting(dtype="float64", n=32, spare=8):
    """Symmetric and well conditioned, but the first tiny pivot swamps all the rest.

    The spare unknowns are uncoupled, which keeps the pattern from counting as dense.
    """
    rng = np.random.default_rng(0)
    upper = np.triu(rng.uniform(1, 2, (n, n)) * rng.choice([-1, 1], (n, n)), 1)
    block = upper + upper.T + 3 * np.finfo(dtype).eps * np.eye(n)
    return scipy.linalg.block_diag(block, np.eye(spare)).astype(dtype)


def scrambled(rng, dense):
    """The same matrices with shuffled entries, some split in two, and some stored zeros."""
    stored = (dense != 0).any(axis=0) | (rng.random(dense.shape[1:]) < 0.01)
    stored |= stored.T if (np.tril(stored, -1).any() != np.triu(stored, 1).any()) else False
    entries = np.argwhere(stored)
    row, col = rng.permutation(
        np.r_[entries, entries[rng.random(len(entries)) < rng.random() - 0.5]]
    ).T
    copies = np.zeros(dense.shape[1:], np.finfo(dense.dtype).dtype)
    np.add.at(copies, (row, col), 1)
    return sla.SparseMatrix(
        sla.Pattern(row, col, copies.shape), dense[:, row, col] / copies[row, col]
    )


def system(method="lu", dtype="float64", batch=(), n=7):
    """A matrix with entries in no order, and right-hand sides."""
    rng = np.random.default_rng(0)
    mask = rng.random((n, n)) < 0.25
    dense = dominant(rng, mask, method, dtype, batch)
    stored = mask | np.eye(n, dtype=bool) | (mask.T & (method != "lu"))
    row, col = rng.permutation(np.argwhere(stored)).T
    matrix = sla.SparseMatrix(sla.Pattern(row, col, (n, n)), dense[..., row, col])
    return matrix, jnp.asarray(normal(rng, (*batch, n), dtype))


def densify(pattern, values):
    dense = jnp.zeros((*values.shape[:-1], *pattern.shape), values.dtype)
    return dense.at[..., pattern.row, pattern.col].add(values)


def solver_on(pattern, method):
    return lambda values, b: sla.solve(sla.SparseMatrix(pattern, values), b, method)


def solvers(pattern, method="lu"):
    """Ours and dense JAX's, as functions of values and one `b` for each matrix."""
    return (
        solver_on(pattern, METHODS[method]),
        lambda values, b: jnp.linalg.solve(densify(pattern, values), b[..., None])[..., 0],
    )


def with_gradients(function):
    """Gives the result, and the gradients for that result as the cotangent."""

    def run(*arrays):
        result, pull_back = jax.vjp(function, *arrays)
        return result, pull_back(result)

    return run


def dense_with_gradients(pattern, values, b):
    """What `with_gradients` gives for a solve, from NumPy. The batch axes broadcast."""
    values, b = np.asarray(values), np.asarray(b)
    dense = np.zeros((*values.shape[:-1], *pattern.shape), values.dtype)
    np.add.at(dense, (..., pattern.row, pattern.col), values)
    x = dense_solve(dense, b)
    by_b = dense_solve(dense.swapaxes(-1, -2), x)
    by_values = -by_b[..., pattern.row] * x[..., pattern.col]

    def summed_like(gradient, array):
        shape = (1,) * (gradient.ndim - array.ndim) + array.shape
        return gradient.sum(tuple(np.flatnonzero(np.equal(shape, 1)))).reshape(array.shape)

    return x, (summed_like(by_values, values), summed_like(by_b, b))


def solve_with_adjoint(A, b, method):
    """`(x, info)` for `A` in one call, and for its adjoint from a stored factor."""
    return jax.jit(
        lambda A, b: [
            sla.solve(A, b, method, return_info=True),
            sla.factor(A, method).H.solve(b, return_info=True),
        ]
    )(A, b)


def dense_solve(matrices, b):
    wide = np.result_type(np.asarray(matrices).dtype, np.asarray(b).dtype, np.float64)
    return np.linalg.solve(np.asarray(matrices, wide), np.asarray(b, wide)[..., None])[..., 0]


def backward_error(matrix, x, b):
    """Normwise, in the infinity norm."""
    x = np.asarray(x, np.result_type(x.dtype, np.float64))
    norm = abs(matrix).sum(-1).max(-1)
    product = matrix @ x if x.ndim == 1 else np.einsum("...ij,...j->...i", matrix, x)
    return np.max(abs(b - product).max(-1) / (norm * abs(x).max(-1) + abs(b).max(-1)))


def assert_close(actual, expected, epsilons=200):
    """Each leaf is finite, and within so many eps of the largest expected entry."""
    for found, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        found, wanted = np.asarray(found), np.asarray(wanted)
        assert found.shape == wanted.shape
        tolerance = epsilons * np.finfo(found.dtype).eps * abs(wanted).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False)


def factor_size(matrix, implementation):
    """The numbers of one factor, and its status."""
    F = jax.eval_shape(lambda: sla.factor(matrix, sla.Cholesky(implementation=implementation)))
    _, numbers, tag = jax.tree.leaves(F)
    return numbers.size + tag.size // 2


def compiled_text(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text()


def custom_calls(function, *arguments):
    return sorted(re.findall(r'custom_call_target="(\w+)"', compiled_text(function, *arguments)))


def run_python(*arguments, check=True, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
