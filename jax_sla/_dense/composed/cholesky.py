"""The checked Cholesky factor of a matrix's Hermitian part.

It is backward stable whatever the condition, so the check is that it multiplies back to the matrix.
A vendor's library can return a corrupt factor and report success. Ours then makes it again.
"""

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import peak, times_power
from jax_sla._checks.probe import irregular
from jax_sla._checks.products import times
from jax_sla._checks.scaled_matrix import with_unit_diagonal
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.report import filled
from jax_sla._dense.portable import cholesky as portable
from jax_sla._status import Status, first_status


def cholesky(a: jax.Array, *, lower: bool, failure_fill: int) -> list[jax.Array]:
    matrix, allowed = with_unit_diagonal(a), tolerances(a.dtype)
    hermitian = (matrix.values + matrix.values.mT.conj()) / 2

    def with_error(c: jax.Array, info: jax.Array) -> list[jax.Array]:
        p = irregular(a.shape[-1], a.dtype)
        miss = times(hermitian, p) - times(c, times(c.mT.conj(), p))
        return [c, info, peak(miss / abs(hermitian).sum(-1))]

    first = with_error(*routines.potrf(hermitian, lower=True))
    is_corrupt = (first[1] == 0) & (first[2] > allowed.factor_tolerance)

    def remade() -> list[jax.Array]:
        again = with_error(*portable.potrf(hermitian, lower=True))
        flags = is_corrupt[..., None, None], is_corrupt, is_corrupt
        return list(map(jnp.where, flags, again, first))

    scaled, info, error = jax.lax.cond(is_corrupt.any(), remade, lambda: first)
    status = first_status(
        (~jnp.isfinite(a).all((-2, -1)), Status.NON_FINITE),
        (matrix.is_asymmetric(allowed.hermitian_part_tolerance), Status.NOT_SYMMETRIC),
        (info != 0, Status.NOT_POSITIVE_DEFINITE),
        (error > allowed.factor_tolerance, Status.BREAKDOWN),
    )
    c = times_power(scaled, -matrix.rows[..., None])
    c, residual, error = filled(c if lower else c.mT.conj(), status, error, error, failure_fill)
    return [c, status, jnp.zeros_like(status), residual, jnp.zeros_like(status, bool), error]
