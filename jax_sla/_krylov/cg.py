"""Conjugate gradients (Hestenes and Stiefel), for Hermitian definite A and M."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._krylov.cycle import Cycle, LowerGoal, iterate
from jax_sla._krylov.reductions import inner, inner_and_later_norm, norm
from jax_sla._krylov.system import System


def run(
    system: System, r: jax.Array, cycle: Cycle, lower_goal: LowerGoal
) -> tuple[jax.Array, Cycle]:
    def step(cycle: Cycle, d: Any, r: Any, p: Any, last_rho: Any) -> tuple[Any, ...]:
        z = system.precondition(r)
        rho = inner(r, z).real
        p = z + (rho / last_rho) * p
        q = system.matrix(p)
        curvature, later_norm = inner_and_later_norm(system.devices, (p, q), r, q)
        alpha = rho / curvature.real
        cycle = cycle.admit(alpha)
        d, r = cycle.advanced(d, alpha * p), r - alpha * q
        cycle = cycle.record(later_norm(1, alpha))
        return cycle.stop_unless(cycle.estimate < ceiling), d, r, p, rho

    # The residual may rise for n steps, but only on a singular matrix by far over 1 / sqrt(eps).
    ceiling = 64 * norm(r) / jnp.finfo(r.dtype).eps ** 0.5
    zeros = jnp.zeros_like(r)
    last_rho = jnp.full_like(ceiling, jnp.inf)  # so that the first direction is z itself
    return iterate(step, cycle, zeros, r, zeros, last_rho, lower_goal=lower_goal)
