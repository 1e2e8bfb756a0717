"""Test matrices and references that owe nothing to the code under test."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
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


def normal(rng, shape, dtype="float64"):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def adjoint(matrices):
    return matrices.conj().swapaxes(-1, -2)


def tridiagonal(n, lower=-1.0, diagonal=2.0, upper=-1.0):
    return diagonal * np.eye(n) + lower * np.eye(n, k=-1) + upper * np.eye(n, k=1)


def grid(side):
    """The five-point Laplacian."""
    line = scipy.sparse.csr_array(tridiagonal(side))
    return scipy.sparse.kronsum(line, line).tocoo()


def dominant(rng, mask, method="lu", dtype="float64", batch=()):
    """Dense, diagonally dominant matrices on `mask` that suit the method; indefinite for LDL."""
    n = len(mask)
    dense = normal(rng, (*batch, n, n), dtype) * (mask & ~np.eye(n, dtype=bool))
    if method != "lu":
        dense = dense + (dense.swapaxes(-1, -2) if method == "ldl_symmetric" else adjoint(dense))
    signs = 1 if method == "cholesky" else (-1) ** np.arange(n)
    diagonal = signs * (1 + np.maximum(abs(dense).sum(-1), abs(dense).sum(-2)))
    return (dense + diagonal[..., None] * np.eye(n)).astype(dtype)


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


def solvers(pattern, method="lu"):
    """Ours and dense JAX's, as functions of values and one `b` for each matrix."""
    return (
        lambda values, b: sla.solve(sla.SparseMatrix(pattern, values), b, METHODS[method]),
        lambda values, b: jnp.linalg.solve(densify(pattern, values), b[..., None])[..., 0],
    )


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
