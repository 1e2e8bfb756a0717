"""Meshes, matrices, and references from SciPy."""

import math
import re

import jax
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
from jax.sharding import AxisType

import jax_sla as sla
from tests.support import normal

COLLECTIVE = r"= (.+?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\("


def row_mesh(devices, axis_type=AxisType.Explicit):
    return jax.make_mesh((devices,), ("rows",), (axis_type,), devices=jax.devices()[:devices])


def on_rows(array, mesh):
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P(*[None] * (array.ndim - 1), "rows")))


def triangulated(n, flow=0, dtype="float64", seed=0):
    """Diffusion on random triangles, in no order. With a flow, its pattern is unsymmetric too."""
    rng = np.random.default_rng(seed)
    corners = scipy.spatial.Delaunay(rng.random((n, 2))).simplices
    ends = corners.ravel(), np.roll(corners, 1, 1).ravel()
    edges = scipy.sparse.csr_array((rng.uniform(0.5, 2, corners.size), ends), (n, n))
    if np.dtype(dtype).kind == "c":
        edges.data = edges.data * np.exp(0.2j * rng.standard_normal(edges.nnz))
    weights = edges + edges.conj().T
    weights = weights + flow * scipy.sparse.random_array((n, n), density=2 / n, rng=rng)
    return (scipy.sparse.diags_array(abs(weights).sum(1) + 0.05) - weights).astype(dtype).tocsr()


def vectors(*shape, dtype="float64", seed=1):
    return normal(np.random.default_rng(seed), shape, dtype)


def exact(matrix, b):
    wide = np.result_type(matrix.dtype, b.dtype, np.float64)
    return scipy.sparse.linalg.spsolve(matrix.astype(wide).tocsc(), b.astype(wide))


def error(found, expected):
    return abs(np.asarray(found) - expected).max() / abs(expected).max()


def gathered(D):
    """SciPy's copy, without the padding."""
    values, row, col = map(np.asarray, (D.values, D.row, D.col))
    is_padding = (row == 0) & (col == 0)
    is_padding[np.argmax(is_padding)] = False
    return scipy.sparse.csr_array((np.where(is_padding, 0, values), (row, col)), D.shape)


def solution_and_gradients(matrix, b, method, mesh):
    """Ours and SciPy's `x`, and gradients of `|x|^2 / 2` in the values and in `b`. Then `info`."""
    A = sla.as_sparse(matrix)

    def loss(values, b):
        D = sla.distribute(sla.SparseMatrix(A.pattern, values), mesh, "rows")
        x, info = sla.solve(D, b, method, return_info=True)
        return (abs(x) ** 2).sum() / 2, (x, info)

    gradients, (x, info) = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(A.values, b)
    wanted = exact(matrix, b)
    adjoint = exact(matrix.T, wanted.conj())
    expected = wanted, -adjoint[A.pattern.row] * wanted[A.pattern.col], adjoint
    return list(zip((x, *gradients), expected, strict=True)), info


def largest_message(text, kind=""):
    """The most numbers in the result of a collective in a compiled program."""
    results = "".join(result for result, name in re.findall(COLLECTIVE, text) if kind in name)
    shapes = re.findall(r"\[([\d,]+)\]", results)
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)
