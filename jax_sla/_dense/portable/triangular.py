"""Solves with a triangular matrix."""

import jax
import jax.numpy as jnp

from jax_sla._dense.portable.members import as_wide_system, diagonal, first_flagged, nan_unless


def substitute(
    a: jax.Array,
    b: jax.Array,
    *,
    lower: bool,
    transpose: bool = False,
    conjugate: bool = False,
    unit_diagonal: bool = False,
) -> jax.Array:
    """Solves with one triangle of `a`, which has the batch shape of `b`."""
    return jax.lax.linalg.triangular_solve(
        a,
        b,
        left_side=True,
        lower=lower,
        transpose_a=transpose,
        conjugate_a=conjugate,
        unit_diagonal=unit_diagonal,
    )


def trtrs(b: jax.Array, a: jax.Array, **options: bool) -> list[jax.Array]:
    x = as_wide_system(lambda wide: substitute(a, wide, **options), b, a)
    info = first_flagged((diagonal(a) == 0) & (not options["unit_diagonal"]))
    return [nan_unless(info == 0, x), jnp.broadcast_to(info, b.shape[:-2])]
