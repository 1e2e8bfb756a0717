"""The checked inverse: by LU if a probe clears it, and otherwise by a checked solve per column."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import times_power
from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_inverse
from jax_sla._dense.composed.probe import probe
from jax_sla._dense.composed.products import times
from jax_sla._dense.composed.refinement import shortfall
from jax_sla._dense.composed.report import filled, first_status
from jax_sla._dense.composed.scaled_matrix import equilibrated
from jax_sla._dense.composed.solve import CLEAR_BELOW
from jax_sla._native.backends import PORTABLE
from jax_sla._solving.failure import Policy
from jax_sla._status import Status


@routines.inv.form(PORTABLE)
def inv(a: jax.Array, *, failure_fill: int) -> list[jax.Array]:
    matrix = equilibrated(a)
    scaled, _ = routines.getri(*routines.getrf(matrix.values)[:2])
    found = probe(matrix, by_inverse(scaled))
    # Rounding the inverse X moves z by up to eps |X| |p|, so that stands for the size of z.
    error = shortfall(matrix, found.p, times(abs(scaled), abs(found.p)), found.r)
    is_open = matrix.is_finite & ~((found.doubt < CLEAR_BELOW) & (error == 0))

    inverse = times_power(scaled, matrix.columns[..., :, None] + matrix.rows[..., None, :])
    status = first_status((~jnp.isfinite(inverse).all((-2, -1)), Status.NON_FINITE))
    status = jnp.where(matrix.is_finite, status, Status.NON_FINITE.value)
    first = inverse, status, jnp.zeros_like(status), found.residual

    def solve_for_columns() -> tuple[jax.Array, ...]:
        identity = jnp.eye(a.shape[-1], dtype=a.dtype)
        options = {"transpose": False, "failure_fill": Policy.KEEP.fill}
        columns, *fields, _, _ = routines.solve(identity, a[..., None, :, :], **options)
        worst = (field.max(-1, initial=np.zeros((), field.dtype)) for field in fields)
        rest = (jnp.where(is_open, *pair) for pair in zip(worst, first[1:], strict=True))
        return jnp.where(is_open[..., None, None], columns.mT, inverse), *rest

    inverse, status, steps, residual = jax.lax.cond(is_open.any(), solve_for_columns, lambda: first)
    inverse, residual = filled(inverse, status, residual, failure_fill)
    return [inverse, status, steps, residual, is_open, jnp.full_like(residual, jnp.inf)]
