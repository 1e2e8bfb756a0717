"""Turns the results of the checks into a status."""

import jax
import jax.numpy as jnp

from jax_sla._checks.refinement import Attempt
from jax_sla._checks.tolerances import tolerances
from jax_sla._status import Status


def first_status(*findings: tuple[jax.Array, Status]) -> jax.Array:
    """The status of the first finding that holds, or SUCCESS."""
    status = jnp.int32(Status.SUCCESS)
    for holds, cause in reversed(findings):
        status = jnp.where(holds, jnp.int32(cause), status)
    return status


def solution_status(found: Attempt, is_finite: jax.Array) -> jax.Array:
    """The status of each solution. `is_finite` says whether its matrix and its `b` are finite."""
    allowed = tolerances(found.x.dtype)
    return first_status(
        (~is_finite, Status.NON_FINITE),
        (jnp.isinf(found.excess), Status.SINGULAR),
        (found.excess > allowed.normwise_tolerance, Status.BREAKDOWN),
        (found.error > allowed.worst_error, Status.ILL_CONDITIONED),
        (~jnp.isfinite(found.x).all(-1), Status.NON_FINITE),
    )
