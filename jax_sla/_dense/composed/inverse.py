"""The checked inverse: by LU if a probe clears it, and otherwise by a checked solve per column."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.backward_error import excess_backward_error
from jax_sla._checks.powers import peak, times_power
from jax_sla._checks.probe import probe
from jax_sla._checks.products import times
from jax_sla._checks.refinement import relative_error
from jax_sla._checks.scaled_matrix import equilibrated
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.report import filled
from jax_sla._native.batches import flatten
from jax_sla._solving.failure import Policy
from jax_sla._status import Status, first_status


def inv(a: jax.Array, *, failure_fill: int) -> list[jax.Array]:
    matrix, allowed = equilibrated(a), tolerances(a.dtype)
    scaled, _ = routines.getri(*routines.getrf(matrix.values)[:2])
    found = probe(matrix, lambda b, transpose: times(scaled.mT if transpose else scaled, b))
    # Rounding the inverse X moves z by up to eps |X| |p|, so that stands for the size of z.
    excess = excess_backward_error(matrix, found.p, times(abs(scaled), abs(found.p)), found.r)
    scales = matrix.columns[..., :, None] + matrix.rows[..., None, :]
    entries = flatten(scaled, 2)
    bound = (found.singularity_score * peak(entries))[..., None]
    error = relative_error(bound, entries, flatten(scales, 2))
    is_stable = (found.singularity_score < allowed.clear_below) & (excess == 0)
    is_open = matrix.is_finite & ~(is_stable & (error <= allowed.target_error))

    inverse = times_power(scaled, scales)
    is_finite = matrix.is_finite & jnp.isfinite(inverse).all((-2, -1))
    status = first_status((~is_finite, Status.NON_FINITE))
    report = status, jnp.zeros_like(status), found.residual, jnp.zeros_like(is_open), error

    def solve_for_columns() -> tuple[jax.Array, ...]:
        identity = jnp.eye(a.shape[-1], dtype=a.dtype)
        options = {"transpose": False, "failure_fill": Policy.KEEP.fill}
        columns, *fields = routines.solve(identity, a[..., None, :, :], **options)
        worst = (field.max(-1, initial=np.zeros((), field.dtype)) for field in fields)
        rest = (jnp.where(is_open, *pair) for pair in zip(worst, report, strict=True))
        return jnp.where(is_open[..., None, None], columns.mT, inverse), *rest

    inverse, status, steps, residual, pivoted, error = jax.lax.cond(
        is_open.any(), solve_for_columns, lambda: (inverse, *report)
    )
    inverse, residual, error = filled(inverse, status, residual, error, failure_fill)
    return [inverse, status, steps, residual, pivoted | (is_open & ~is_stable), error]
