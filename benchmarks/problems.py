"""Families of sparse systems that share a pattern."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse


class UnavailableError(Exception):
    """A problem's data is not on this machine."""


@dataclasses.dataclass(frozen=True)
class Problem:
    """A pattern without duplicates, and a source of new values and right-hand sides for it."""

    row: np.ndarray
    col: np.ndarray
    n: int
    positive_definite: bool
    draw: Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]
    near_null_space: np.ndarray | None = None  # if it is not the constant

    def matrix(self, values: np.ndarray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array((values, (self.row, self.col)), shape=(self.n, self.n))


def _assembled(
    row: np.ndarray, col: np.ndarray, weight: np.ndarray, source: np.ndarray, symmetric: bool
) -> Problem:
    """Entry (row, col) sums `weight` times the conductance `source`, drawn from U(0.5, 2)."""
    n = int(row.max()) + 1
    positions, entry = np.unique(row.astype(np.int64) * n + col, return_inverse=True)
    assembly = scipy.sparse.csr_array((weight, (entry, source)))

    def draw(rng: np.random.Generator, batch: int) -> tuple[np.ndarray, np.ndarray]:
        values = assembly @ rng.uniform(0.5, 2, (assembly.shape[1], batch))
        return np.ascontiguousarray(values.T), rng.standard_normal((batch, n))

    return Problem((positions // n).astype("i4"), (positions % n).astype("i4"), n, symmetric, draw)


def grid(*dims: int, upwind: float = 1, contrast: float = 1) -> Problem:
    """Diffusion with Dirichlet boundaries. `upwind` multiplies the entries below the diagonal.

    `contrast` multiplies the conductance in a random third of the blocks that are 10 nodes wide.
    """
    nodes = np.pad(np.arange(np.prod(dims)).reshape(dims), 1, constant_values=-1)
    lines = [np.moveaxis(nodes, axis, 0) for axis in range(len(dims))]
    low = np.concatenate([line[:-1].ravel() for line in lines])
    high = np.concatenate([line[1:].ravel() for line in lines])
    row, col = np.r_[low, low, high, high], np.r_[low, high, high, low]
    is_dense = np.random.default_rng(0).uniform(size=np.array(dims) // 10 + 1) < 1 / 3
    block = tuple(index // 10 for index in np.unravel_index(np.maximum(low, high).clip(0), dims))
    weight = np.outer([1.0, -1, upwind, -upwind], np.where(is_dense[block], contrast, 1)).ravel()
    inside = (row >= 0) & (col >= 0)
    _, edge = np.unique(np.tile(np.arange(len(low)), 4)[inside], return_inverse=True)
    return _assembled(row[inside], col[inside], weight[inside], edge, upwind == 1)


def band(n: int, width: int) -> Problem:
    """Each node is joined to the next `width`, and to the ground."""
    low, high = np.nonzero(np.tri(n, k=width) - np.tri(n))
    nodes, edges = np.arange(n), np.arange(len(low))
    row, col = np.r_[low, high, low, high, nodes], np.r_[low, high, high, low, nodes]
    weight = np.r_[np.repeat([1.0, -1], 2 * len(low)), np.ones(n)]
    return _assembled(row, col, weight, np.r_[np.tile(edges, 4), len(low) + nodes], True)


def hollow_grid(*dims: int) -> Problem:
    """A grid's pattern with normal entries and zeros on the diagonal, to defeat static pivots."""
    pattern = grid(*dims)

    def draw(rng: np.random.Generator, batch: int) -> tuple[np.ndarray, np.ndarray]:
        values = rng.standard_normal((batch, len(pattern.row))) * (pattern.row != pattern.col)
        return values, rng.standard_normal((batch, pattern.n))

    return dataclasses.replace(pattern, positive_definite=False, draw=draw)


def mesh(nodes: int) -> Problem:
    """P1 diffusion on a Delaunay mesh of random points in a disc, with a value per triangle."""
    import skfem
    from scipy.spatial import Delaunay
    from skfem.models import laplace

    rng, rim = np.random.default_rng(0), int(3.5 * nodes**0.5)
    radius = np.r_[0.97 * np.sqrt(rng.uniform(size=nodes)), np.ones(rim)]
    angle = 2 * np.pi * np.r_[rng.uniform(size=nodes), np.arange(rim) / rim]
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)])
    triangles = skfem.MeshTri(points, np.ascontiguousarray(Delaunay(points.T).simplices.T))
    local = laplace.elemental(skfem.Basis(triangles, skfem.ElementTriP1()))
    row, col = local.indices
    triangle = np.arange(len(row)) % triangles.nelements
    inside = (row < nodes) & (col < nodes)
    return _assembled(row[inside], col[inside], local.data[inside], triangle[inside], True)


def elastic_cube(cells: int) -> Problem:
    """Trilinear elasticity with Poisson's ratio 0.3, one face clamped, and a modulus per cell."""
    import skfem
    from skfem.models.elasticity import lame_parameters, linear_elasticity

    cell = skfem.MeshHex()
    basis = skfem.Basis(cell, skfem.ElementVector(skfem.ElementHex1()))
    local = linear_elasticity(*lame_parameters(1.0, 0.3)).assemble(basis).toarray()
    points = np.indices((cells, cells + 1, cells + 1)).reshape(3, -1)
    # The nodes of the clamped face have negative numbers.
    strides = np.array([(cells + 1) ** 2, cells + 1, 1])
    origins = strides @ np.indices(3 * (cells,)).reshape(3, -1) - strides[0]
    corners = origins[:, None] + strides @ cell.p.astype(int)
    unknowns = (3 * corners[..., None] + np.arange(3)).reshape(-1, 24)
    free = unknowns >= 0
    element, i, j = np.nonzero(free[:, :, None] & free[:, None, :])
    problem = _assembled(unknowns[element, i], unknowns[element, j], local[i, j], element, True)
    shifts = [np.tile(axis, points.shape[1]) for axis in np.eye(3)]
    turns = [np.cross(axis, points.T).ravel() for axis in np.eye(3)]
    return dataclasses.replace(problem, near_null_space=np.stack(shifts + turns, 1))


def combustion(name: str) -> Problem:
    """A batch of chemistry Jacobians, repeated, with each member scaled anew at each draw."""
    default = Path(__file__).parents[2] / "shared" / "matrices"
    folder = Path(os.environ.get("JAX_SLA_MATRICES", default)) / name
    files = sorted(folder.glob("A_*.mtx"))
    if not files:
        raise UnavailableError(f"no {name}/A_*.mtx in the folder that JAX_SLA_MATRICES names")
    dense = np.stack([scipy.io.mmread(file, spmatrix=False).toarray() for file in files])
    b = np.stack([scipy.io.mmread(folder / file.name.replace("A", "b")).ravel() for file in files])
    row, col = np.nonzero(dense.any(axis=0))

    def draw(rng: np.random.Generator, batch: int) -> tuple[np.ndarray, np.ndarray]:
        member = np.arange(batch) % len(files)
        return dense[:, row, col][member] * rng.uniform(0.5, 2, (batch, 1)), b[member]

    return Problem(row.astype("i4"), col.astype("i4"), dense.shape[1], False, draw)
