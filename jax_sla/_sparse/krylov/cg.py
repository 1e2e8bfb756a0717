"""Conjugate gradients (Hestenes and Stiefel), for Hermitian definite A and M."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._sparse.krylov.cycle import Cycle, System, inner, iterate, norm


def run(system: System, r: jax.Array, cycle: Cycle) -> tuple[jax.Array, Cycle]:
    def step(cycle: Cycle, d: Any, r: Any, p: Any, rho: Any) -> tuple[Any, ...]:
        q = system.matrix(p)
        alpha = rho / inner(p, q).real
        cycle = cycle.admit(alpha)
        d, r = cycle.advanced(d, alpha * p), r - alpha * q
        z = system.preconditioner(r)
        next_rho = inner(r, z).real
        return cycle.record(norm(r)), d, r, z + (next_rho / rho) * p, next_rho

    z = system.preconditioner(r)
    return iterate(step, cycle, jnp.zeros_like(r), r, z, inner(r, z).real)
