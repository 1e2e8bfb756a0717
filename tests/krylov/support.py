"""One suite runs both forms of each method: the fused kernel and plain JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from tests.pairs import rows_of_each_value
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

# Plain JAX takes seconds to compile for each solve, so most of its cases are slow tests.
each_form = pytest.mark.parametrize("form", ["auto", pytest.param("xla", marks=pytest.mark.slow)])
each_krylov = pytest.mark.parametrize("name", KRYLOV)
each_square = pytest.mark.parametrize("name", SQUARE)


def each_case(*, is_quick=False, **parameters):
    """The kernels get every combination, and plain JAX each value: in slow tests, unless quick."""
    marks, columns = [] if is_quick else [pytest.mark.slow], parameters.values()
    cases = [("auto", *row) for row in itertools.product(*columns)]
    cases += [pytest.param("xla", *row, marks=marks) for row in rows_of_each_value(columns)]
    return pytest.mark.parametrize(("form", *parameters), cases)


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
