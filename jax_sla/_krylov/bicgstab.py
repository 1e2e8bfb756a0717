"""BiCGStab (van der Vorst), preconditioned on the right.

A breakdown ends the cycle, and the next one starts with a new shadow residual.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import magnitude
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.cycle import Cycle, iterate
from jax_sla._krylov.reductions import inner, inners, norm
from jax_sla._krylov.system import System


def run(system: System, shadow: jax.Array, cycle: Cycle) -> tuple[jax.Array, Cycle]:
    def step(cycle: Cycle, d: Any, r: Any, p: Any, rho: Any) -> tuple[Any, ...]:
        y = system.precondition(p)
        v = system.matrix(y)
        alpha = rho / inner(shadow, v)
        cycle = cycle.admit(alpha)
        s = r - alpha * v

        z = system.precondition(s)
        t = system.matrix(z)
        overlap, square = inners(system.devices, (t, s), (t, t))
        quotient = overlap / square.real
        is_sound = jnp.isfinite(quotient)
        omega = jnp.where(is_sound, quotient, 0)
        d = cycle.advanced(d, alpha * y + jnp.where(is_sound, omega * z, 0))
        r = s - omega * t

        next_rho, square = inners(system.devices, (shadow, r), (r, r))
        beta, size = (next_rho / rho) * (alpha / omega), jnp.sqrt(square.real)
        cycle = cycle.record(size, tolerances(r.dtype).least_gain)
        # Once rho is rounding noise, so are the coefficients that follow.
        cycle = cycle.stop_unless(magnitude(next_rho) > rho_noise * size)
        return cycle, d, r, r + beta * (p - omega * v), next_rho

    rho_noise = 4 * jnp.finfo(shadow.dtype).eps * norm(shadow)
    return iterate(step, cycle, jnp.zeros_like(shadow), shadow, shadow, inner(shadow, shadow))
