"""Solves with a triangular matrix."""

import functools

import jax
import jax.numpy as jnp
from jax.numpy.linalg import diagonal

from jax_sla._dense.portable.members import as_wide_system, first_flagged, nan_unless

# Solves with one triangle of `a`, which has the batch shape of `b`.
substitute = functools.partial(jax.lax.linalg.triangular_solve, left_side=True)


def triangle(a: jax.Array, lower: bool, strict: bool = False) -> jax.Array:
    """`a`, with zeros outside one triangle."""
    rows, columns = a.shape[-2:]
    inside = jnp.tri(rows, columns, k=-strict if lower else strict - 1, dtype=bool) == lower
    return jnp.where(jnp.expand_dims(inside, range(a.ndim - 2)), a, 0)


def trtrs(
    b: jax.Array, a: jax.Array, *, transpose: bool, conjugate: bool, **options: bool
) -> list[jax.Array]:
    solve = functools.partial(substitute, a, transpose_a=transpose, conjugate_a=conjugate)
    x = as_wide_system(lambda wide: solve(wide, **options), b, a)
    return with_info(x, a, options["unit_diagonal"])


def with_info(x: jax.Array, a: jax.Array, unit_diagonal: bool) -> list[jax.Array]:
    """The results of `trtrs`. A zero on the diagonal sets `info`, and makes `x` NaN."""
    info = first_flagged((diagonal(a) == 0) & (not unit_diagonal))
    return [nan_unless(info == 0, x), jnp.broadcast_to(info, x.shape[:-2])]
