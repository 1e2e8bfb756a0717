"""The checked Cholesky factor. It is backward stable, so there is nothing to fall back on."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_cholesky
from jax_sla._dense.composed.probe import SINGULAR_FROM, probe
from jax_sla._dense.composed.report import filled, first_status
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix
from jax_sla._dense.portable.members import diagonal
from jax_sla._native.backends import PORTABLE
from jax_sla._status import Status

# In units of eps. The scaled diagonal lies in [1, 4), so this allows at least 32 eps of it.
_ASYMMETRY_TOLERANCE = 128


def diagonal_scales(a: jax.Array) -> jax.Array:
    """The exponents, for rows and columns alike, that take the diagonal into [1, 4)."""
    return (normaliser(exponents(diagonal(a))[..., None]) + 1) // 2


def is_asymmetric(scaled: jax.Array, hermitian: bool = True) -> jax.Array:
    difference = abs(scaled - (scaled.mT.conj() if hermitian else scaled.mT))
    return (difference > _ASYMMETRY_TOLERANCE * np.finfo(scaled.dtype).eps).any((-2, -1))


@routines.cholesky.form(PORTABLE)
def cholesky(a: jax.Array, *, lower: bool, failure_fill: int) -> list[jax.Array]:
    scales = diagonal_scales(a)
    matrix = ScaledMatrix.of(a, scales, scales)
    scaled, info = routines.potrf(matrix.values, lower=lower)
    found = probe(matrix, by_cholesky(scaled, lower))
    status = first_status(
        (~jnp.isfinite(a).all((-2, -1)), Status.NON_FINITE),
        (is_asymmetric(matrix.values), Status.NOT_SYMMETRIC),
        (info != 0, Status.NOT_POSITIVE_DEFINITE),
        (found.doubt >= SINGULAR_FROM, Status.SINGULAR),
    )
    c = times_power(scaled, -jnp.expand_dims(scales, -1 if lower else -2))
    c, residual = filled(c, status, found.residual, failure_fill)
    return [
        c,
        status,
        jnp.zeros_like(status),
        residual,
        jnp.zeros_like(status, bool),
        jnp.full_like(residual, jnp.inf),
    ]
