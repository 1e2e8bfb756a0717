"""MINRES (Paige and Saunders), for Hermitian A and positive definite M.

Its own estimate is of the residual in the norm that M defines. The goal is in the 2-norm, so the
residual vector is updated as well.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.cycle import Cycle, LowerGoal, iterate
from jax_sla._krylov.reductions import inner, inner_and_later_norm
from jax_sla._krylov.system import System


def run(
    system: System, r: jax.Array, cycle: Cycle, lower_goal: LowerGoal
) -> tuple[jax.Array, Cycle]:
    # u is the Lanczos vector times beta, z is M u, and w is a search direction.
    def step(cycle: Cycle, d: Any, r: Any, lanczos: Any, directions: Any, qr: Any) -> Any:
        last_u, u, z, beta, growth = lanczos
        v = z * (1 / beta)
        next_u = system.matrix(v) - growth * last_u
        alpha = inner(v, next_u).real
        next_u -= (alpha / beta) * u
        z = system.precondition(next_u)
        square, later_norm = inner_and_later_norm(system.devices, (next_u, z), r, next_u)
        next_beta = jnp.sqrt(square.real)
        lanczos = u, next_u, z, next_beta, next_beta / beta

        # The last two rotations act on the new column of the tridiagonal matrix, then a new one.
        cosine, sine, delta_bar, epsilon, phi_bar = qr
        delta, gamma_bar = cosine * delta_bar + sine * alpha, sine * delta_bar - cosine * alpha
        gamma = jnp.hypot(gamma_bar, next_beta)
        new_cosine, new_sine = gamma_bar / gamma, next_beta / gamma
        phi = new_cosine * phi_bar
        qr = new_cosine, new_sine, -cosine * next_beta, sine * next_beta, new_sine * phi_bar

        last_w, w = directions
        next_w = (v - epsilon * last_w - delta * w) * (1 / gamma)
        cycle = cycle.admit(phi / gamma)
        d, r = cycle.advanced(d, phi * next_w), new_sine**2 * r - (phi / gamma) * next_u
        cycle = cycle.record(later_norm(new_sine**2, phi / gamma), tolerances(r.dtype).least_gain)
        return cycle, d, r, lanczos, (w, next_w), qr

    z = system.precondition(r)
    beta = jnp.sqrt(inner(r, z).real)
    zeros, zero = jnp.zeros_like(r), jnp.zeros_like(beta)
    start = (zeros, r, z, beta, zero), (zeros, zeros), (zero - 1, zero, zero, zero, beta)
    return iterate(step, cycle, zeros, r, *start, lower_goal=lower_goal)
