"""`P A = L U` with partial pivoting."""

import jax
import jax.numpy as jnp
from jax.numpy.linalg import diagonal

from jax_sla._dense import routines
from jax_sla._dense.pivots import bad_lu_pivots
from jax_sla._dense.portable.members import as_wide_system, first_flagged, nan_unless, take_rows
from jax_sla._dense.portable.triangular import substitute


def getrf(a: jax.Array) -> list[jax.Array]:
    lu, pivots, _ = jax.lax.linalg.lu(a)
    return [lu, pivots, first_flagged(diagonal(lu) == 0)]


def getrs(
    b: jax.Array, lu: jax.Array, pivots: jax.Array, *, transpose: bool, conjugate: bool
) -> list[jax.Array]:
    n = lu.shape[-1]

    def solve(x: jax.Array) -> jax.Array:
        order = jax.lax.linalg.lu_pivots_to_permutation(jnp.clip(pivots, 0, n - 1), n)
        if not transpose:
            x = substitute(lu, take_rows(x, order), lower=True, unit_diagonal=True)
            return substitute(lu, x, lower=False)
        flipped = {"transpose_a": True, "conjugate_a": conjugate}
        x = substitute(lu, x, lower=False, **flipped)
        x = substitute(lu, x, lower=True, unit_diagonal=True, **flipped)
        return take_rows(x, jnp.argsort(order))

    return [nan_unless(~bad_lu_pivots(pivots).any(-1), as_wide_system(solve, b, lu))]


def getri(lu: jax.Array, pivots: jax.Array) -> list[jax.Array]:
    identity = jnp.eye(lu.shape[-1], dtype=lu.dtype)
    (inverse,) = routines.getrs(identity, lu, pivots, transpose=False, conjugate=False)
    singular = first_flagged(diagonal(lu) == 0)
    info = jnp.where(bad_lu_pivots(pivots).any(-1), routines.INVALID_PIVOTS, singular)
    return [nan_unless(info == 0, inverse), info]
