"""A scaling that does not depend on the units in which a matrix is given."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents
from jax_sla._checks.products import product, times
from jax_sla._checks.scaled_matrix import ScaledMatrix, equilibrated
from jax_sla._dense import routines

SCALINGS = 2


def rescaled(a: jax.Array, turn: jax.Array) -> ScaledMatrix:
    """The usual equilibration in turn 0, and in turn 1 the one that follows balancing."""
    none = jnp.zeros_like(a, np.int32, shape=a.shape[:-1])
    return equilibrated(a, jax.lax.cond(turn == 0, lambda: none, lambda: _balancing_columns(a)))


def _balancing_columns(a: jax.Array) -> jax.Array:
    """Column exponents that undo any scaling that `a` was given, in O(n^3).

    Largest entries can mislead where there are many zeros. These scales, with the best for the
    rows, minimise the sum of squared exponents over all other entries (Curtis and Reid).
    """
    limits, n = np.finfo(a.dtype), a.shape[-1]
    links = (a != 0).astype(limits.dtype)
    averaging = links / jnp.maximum(links.sum(-1, keepdims=True), 1)
    sizes = exponents(a) * links
    pull = ((averaging * sizes).sum(-1, keepdims=True) * links - sizes).sum(-2)

    # Eliminating the rows leaves a graph Laplacian. It is singular, so shift it and iterate.
    identity, degrees = jnp.eye(n, dtype=limits.dtype), links.sum(-2, keepdims=True)
    laplacian = identity * degrees - product(links.mT, averaging)
    shift = 8 * math.sqrt(n) * float(limits.eps) * (degrees + 1)
    c, _ = routines.potrf(laplacian + identity * shift, lower=True)

    def improve(_: jax.Array, columns: jax.Array) -> jax.Array:
        miss = pull - times(laplacian, columns)
        return columns + routines.potrs(miss[..., None], c, lower=True)[0][..., 0]

    columns = jax.lax.fori_loop(0, 4, improve, jnp.zeros_like(pull))
    return jnp.round(jnp.nan_to_num(columns)).astype(np.int32)
