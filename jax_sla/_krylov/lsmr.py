"""LSMR (Fong and Saunders), which minimises `|A^H r|` over the Krylov space of `A^H A`.

The names are those of their paper.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._krylov.bidiagonal import Bidiagonal, Measure
from jax_sla._krylov.cycle import Cycle, iterate
from jax_sla._matrix.linear_map import LinearMap


def _residual_norm(
    state: Any, cosine: Any, sine: Any, theta_bar: Any, rho_bar: Any, zeta: Any
) -> tuple[Any, jax.Array]:
    """`|r|` from a third sequence of rotations."""
    beta_ddot, beta_dot, rho_dot, remainder = state
    rho_tilde = jnp.hypot(rho_dot, theta_bar)
    cosine_tilde, sine_tilde = rho_dot / rho_tilde, theta_bar / rho_tilde
    beta_dot = cosine_tilde * cosine * beta_ddot - sine_tilde * beta_dot
    beta_ddot, rho_dot = -sine * beta_ddot, cosine_tilde * rho_bar
    remainder = zeta - sine_tilde * rho_bar * remainder / rho_tilde
    state = beta_ddot, beta_dot, rho_dot, remainder
    return state, jnp.hypot(beta_dot - remainder / rho_dot, beta_ddot)


def run(
    matrix: LinearMap, basis: Bidiagonal, cycle: Cycle, measure: Measure
) -> tuple[jax.Array, Cycle]:
    def step(
        cycle: Cycle, d: Any, basis: Bidiagonal, h: Any, h_bar: Any, qr: Any, tail: Any
    ) -> Any:
        alpha_bar, zeta_bar, cosine_bar, sine_bar, inverse_rhos = qr
        basis = basis.step(matrix)
        rho = jnp.hypot(alpha_bar, basis.beta)
        cosine, sine = alpha_bar / rho, basis.beta / rho
        theta, theta_bar = sine * basis.alpha, sine_bar * rho

        rho_bar = jnp.hypot(cosine_bar * rho, theta)
        cosine_bar, sine_bar = cosine_bar * rho / rho_bar, theta / rho_bar
        zeta, zeta_bar = cosine_bar * zeta_bar, -sine_bar * zeta_bar
        h_bar = h - (theta_bar * rho * inverse_rhos) * h_bar
        inverse_rhos = 1 / (rho * rho_bar)

        cycle = cycle.admit(zeta * inverse_rhos)
        d, h = cycle.advanced(d, (zeta * inverse_rhos) * h_bar), basis.v - (theta / rho) * h
        tail, residual_norm = _residual_norm(tail, cosine, sine, theta_bar, rho_bar, zeta)
        qr = cosine * basis.alpha, zeta_bar, cosine_bar, sine_bar, inverse_rhos
        cycle = cycle.record(measure(basis, abs(zeta_bar), residual_norm))
        return cycle, d, basis, h, h_bar, qr, tail

    zeros, zero = jnp.zeros_like(basis.v), jnp.zeros_like(basis.beta)
    qr = basis.alpha, basis.alpha * basis.beta, zero + 1, zero, zero
    tail = basis.beta, zero, zero + 1, zero
    return iterate(step, cycle, zeros, basis, basis.v, zeros, qr, tail)
