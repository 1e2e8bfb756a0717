"""The checked Cholesky factor. It is backward stable, so there is nothing to fall back on."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_cholesky
from jax_sla._dense.composed.powers import exponents, normaliser, times_power
from jax_sla._dense.composed.probe import SINGULAR_FROM, probe
from jax_sla._dense.composed.report import filled, first_status
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix
from jax_sla._dense.portable.members import diagonal
from jax_sla._native.backends import PORTABLE
from jax_sla._status import Status

# In units of eps. The scaled diagonal lies in [1, 4), so this allows at least 32 eps of it.
_ASYMMETRY_TOLERANCE = 128


@routines.cholesky.form(PORTABLE)
def cholesky(a: jax.Array, *, lower: bool, failure_fill: int) -> list[jax.Array]:
    scales = (normaliser(exponents(diagonal(a))[..., None]) + 1) // 2
    matrix = ScaledMatrix.of(a, scales, scales)
    asymmetry = abs(matrix.values - matrix.values.mT.conj())
    scaled, info = routines.potrf(matrix.values, lower=lower)
    found = probe(matrix, by_cholesky(scaled, lower))
    is_asymmetric = (asymmetry > _ASYMMETRY_TOLERANCE * np.finfo(a.dtype).eps).any((-2, -1))
    status = first_status(
        (~jnp.isfinite(a).all((-2, -1)), Status.NON_FINITE),
        (is_asymmetric, Status.NOT_SYMMETRIC),
        (info != 0, Status.NOT_POSITIVE_DEFINITE),
        (found.doubt >= SINGULAR_FROM, Status.SINGULAR),
    )
    c = times_power(scaled, -jnp.expand_dims(scales, -1 if lower else -2))
    c, residual = filled(c, status, found.residual, failure_fill)
    return [c, status, jnp.zeros_like(status), residual, jnp.zeros_like(status, bool)]
