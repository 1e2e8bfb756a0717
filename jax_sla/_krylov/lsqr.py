"""LSQR (Paige and Saunders), which minimises `|r|` over the Krylov space of `A^H A`."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._krylov.bidiagonal import Bidiagonal, Measure
from jax_sla._krylov.cycle import Cycle, iterate
from jax_sla._matrix.linear_map import LinearMap


def run(
    matrix: LinearMap, basis: Bidiagonal, cycle: Cycle, measure: Measure
) -> tuple[jax.Array, Cycle]:
    def step(cycle: Cycle, d: Any, basis: Bidiagonal, w: Any, phi_bar: Any, rho_bar: Any) -> Any:
        basis = basis.step(matrix)
        rho = jnp.hypot(rho_bar, basis.beta)
        cosine, sine = rho_bar / rho, basis.beta / rho
        length = cosine * phi_bar / rho
        rho_bar, phi_bar = -cosine * basis.alpha, sine * phi_bar

        cycle = cycle.admit(length)
        d, w = cycle.advanced(d, length * w), basis.v - (sine * basis.alpha / rho) * w
        cycle = cycle.record(measure(basis, phi_bar * abs(rho_bar), phi_bar))
        return cycle, d, basis, w, phi_bar, rho_bar

    return iterate(step, cycle, jnp.zeros_like(basis.v), basis, basis.v, basis.beta, basis.alpha)
