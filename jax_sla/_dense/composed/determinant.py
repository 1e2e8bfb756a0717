"""Determinants from LU. Scaling first keeps a large row from swamping the others."""

import math

import jax
import jax.numpy as jnp

from jax_sla._dense import routines
from jax_sla._dense.composed.scaled_matrix import equilibrated
from jax_sla._dense.portable.members import diagonal


def log_determinant(a: jax.Array) -> list[jax.Array]:
    """The sign, and the logarithm of the size."""
    matrix = equilibrated(a)
    lu, pivots, info = routines.getrf(matrix.values)
    exchanges = (pivots != jnp.arange(a.shape[-1])).sum(-1)
    sign = jnp.sign(diagonal(lu)).prod(-1)
    sign = jnp.where(info == 0, jnp.sign(jnp.where(exchanges % 2 == 1, -sign, sign)), 0)
    log_size = jnp.log(abs(diagonal(lu))).sum(-1)
    log_size -= (matrix.rows + matrix.columns).sum(-1).astype(log_size.dtype) * math.log(2)
    is_finite = jnp.isfinite(lu).all((-2, -1))
    return [jnp.where(is_finite, each, jnp.nan) for each in (sign, log_size)]
