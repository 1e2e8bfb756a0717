"""Matrices that have a structure to exploit, that need pivoting, or that are indefinite."""

import functools

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from benchmarks.problems import Problem, grid


def one_of(problem: Problem) -> csr_array:
    return problem.matrix(problem.draw(np.random.default_rng(1), 1)[0][0])


def stencil(dims: tuple[int, ...], diagonal: float) -> csr_array:
    """A grid with -1 between neighbours, and `diagonal` for each of its axes."""
    lines = [
        scipy.sparse.diags_array([-1.0, diagonal, -1], offsets=[-1, 0, 1], shape=(n, n))
        for n in dims
    ]
    return csr_array(functools.reduce(scipy.sparse.kronsum, lines))


def neumann(*dims: int) -> csr_array:
    A = one_of(grid(*dims))
    return csr_array(A - scipy.sparse.diags_array(A.sum(1)))


def near_an_eigenvalue(side: int) -> csr_array:
    w = 2 - 2 * np.cos(np.pi * np.array([21, 34]) / (side + 1))
    return csr_array(stencil((side, side), 2) - (w.sum() + 1e-13) * scipy.sparse.eye_array(side**2))


def one_way_coupled(*dims: int) -> csr_array:
    """Two fields on one grid, of which the first drives the second."""
    A = one_of(grid(*dims))
    return scipy.sparse.block_array([[A, None], [A / 2, A]], format="csr")


def lopsided_band(n: int, lower: int, upper: int) -> csr_array:
    rng, offsets = np.random.default_rng(0), range(-lower, upper + 1)
    diagonals = [rng.uniform(-1, 1, n - abs(k)) + len(offsets) * (k == 0) for k in offsets]
    return scipy.sparse.diags_array(diagonals, offsets=offsets, format="csr")


def flowsheet(n: int) -> csr_array:
    """Like a chemical process: short unsymmetric rows in no order, of very different sizes."""
    rng = np.random.default_rng(0)
    row = np.tile(np.arange(n), 6)
    col = np.r_[np.arange(n), (row[n:] + rng.integers(-40, 40, 5 * n)).clip(0, n - 1)]
    values = rng.choice([-1, 1], 6 * n) * 10 ** np.r_[np.zeros(n), rng.uniform(-12, -0.5, 5 * n)]
    sizes = 10 ** rng.uniform(-4, 4, (2, n))
    return csr_array((values * sizes[0, row] * sizes[1, col], (rng.permutation(n)[row], col)))


def stokes(dimension: int, refinements: int) -> csr_array:
    """Taylor-Hood elements, with no slip on one wall, and the others free."""
    import skfem
    from skfem.models.general import divergence
    from skfem.models.poisson import vector_laplace

    shape = "Tri" if dimension == 2 else "Tet"
    linear, quadratic = (getattr(skfem, f"Element{shape}P{k}")() for k in (1, 2))
    cells = getattr(skfem, f"Mesh{shape}")().refined(refinements)
    velocity = skfem.Basis(cells, skfem.ElementVector(quadratic), intorder=2)
    free = velocity.complement_dofs(velocity.get_dofs(lambda x: x[0] == 0))
    B = divergence.assemble(velocity, velocity.with_element(linear))[:, free]
    A = vector_laplace.assemble(velocity)[free][:, free]
    return scipy.sparse.block_array([[A, B.T], [B, None]], format="csr")


def optimal_control(side: int) -> csr_array:
    """The KKT system for the state, the control and the multiplier of Poisson's equation."""
    K, M = stencil((side, side), 2), scipy.sparse.eye_array(side**2) / side**2
    blocks = [[M, None, K], [None, 1e-4 * M, -M], [K, -M, None]]
    return scipy.sparse.block_array(blocks, format="csr")
