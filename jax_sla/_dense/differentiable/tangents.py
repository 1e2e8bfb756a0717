"""What the derivative rules of matrix functions share.

`_solving/failed_derivatives.py` explains how they treat a member that has failed.
"""

import jax

from jax_sla._dense.arguments import promote
from jax_sla._native.batches import flatten, gathered, unflatten
from jax_sla._solving import failed_derivatives as vectors
from jax_sla._status import LAST_OK


def whole(a: jax.Array) -> jax.Array:
    """The matrices in a floating dtype, each on one device of an Explicit mesh."""
    return gathered(promote(a=a)[0], 2)


def stand_in(matrices: jax.Array, status: jax.Array) -> jax.Array:
    """Finite numbers in place of the members that have failed."""
    replaced = vectors.stand_in(flatten(matrices, 2), status[..., None] > LAST_OK)
    return unflatten(replaced, matrices.shape[-2:])


def nan_if_failed(tangent: jax.Array, status: jax.Array) -> jax.Array:
    """NaN where a member has failed and its tangent is not zero."""
    flat = vectors.nan_if_failed(flatten(tangent, tangent.ndim - status.ndim), status[..., None])
    return unflatten(flat, tangent.shape[status.ndim :])
