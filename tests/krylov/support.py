"""One suite runs both forms of each method: the fused kernel and plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.support import system

# Each method, and the direct method whose test matrices suit it.
KRYLOV = {
    "cg": (sla.CG, "cholesky"),
    "bicgstab": (sla.BiCGStab, "lu"),
    "gmres": (sla.GMRES, "lu"),
    "minres": (sla.MINRES, "ldl"),
    "lsqr": (sla.LSQR, "lu"),
    "lsmr": (sla.LSMR, "lu"),
}
SQUARE, LEAST_SQUARES = list(KRYLOV)[:4], list(KRYLOV)[4:]

each_form = pytest.mark.parametrize("form", ["auto", "xla"])
each_krylov = pytest.mark.parametrize("name", KRYLOV)
each_square = pytest.mark.parametrize("name", SQUARE)
each_least_squares = pytest.mark.parametrize("name", LEAST_SQUARES)


def krylov(name, form="auto", **options):
    return KRYLOV[name][0](implementation=form, **options)


def tight(name, form="auto", dtype="float64", **options):
    """Solves to within a few eps of what rounding allows."""
    return krylov(name, form, rtol=16 * float(np.finfo(dtype).eps), **options)


def system_for(name, dtype="float64", batch=(), n=7):
    return system(KRYLOV[name][1], dtype, batch, n)


def solve(A, b, method, **options):
    """The last iterate and the report, as NumPy arrays."""
    x, info = sla.solve(A, b, method, return_info=True, **{"on_failure": "keep", **options})
    return np.asarray(x), jax.tree.map(np.asarray, info)


def relative_residual(matrix, x, b):
    wide = np.result_type(x.dtype, np.float64)
    product = np.einsum("...ij,...j->...i", np.asarray(matrix, wide), np.asarray(x, wide))
    return np.linalg.norm(b - product, axis=-1) / np.linalg.norm(np.asarray(b, wide), axis=-1)


def dense_solution(dense, b, damp=0):
    """Of damped least squares, or of least norm, by the normal equations."""
    (m, n), adjoint = dense.shape, dense.conj().T
    if m < n:
        return adjoint @ jnp.linalg.solve(dense @ adjoint + damp**2 * jnp.eye(m), b)
    return jnp.linalg.solve(adjoint @ dense + damp**2 * jnp.eye(n), adjoint @ b)
