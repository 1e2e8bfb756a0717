"""The Golub-Kahan bidiagonalisation that LSQR and LSMR share.

beta u = B v - alpha u        alpha v = B^H u - beta v
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._krylov.cycle import reciprocal_or_zero
from jax_sla._krylov.reductions import norm
from jax_sla._matrix.linear_map import LinearMap

# Takes the basis and estimates of |B^H r| and |r|, and gives the norm that must meet the goal.
Measure = Callable[["Bidiagonal", jax.Array, jax.Array], jax.Array]


def _unit(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
    length = norm(vector)
    return vector * reciprocal_or_zero(length), length


class Bidiagonal(NamedTuple):
    u: jax.Array
    beta: jax.Array
    v: jax.Array
    alpha: jax.Array
    matrix_norm: jax.Array  # a lower bound

    @classmethod
    def start(cls, r: jax.Array, normal: jax.Array) -> "Bidiagonal":
        """`normal` is `B^H r`, the only product that cancels and so needs extra precision."""
        u, beta = _unit(r)
        v, alpha = _unit(normal * reciprocal_or_zero(beta))
        return cls(u, beta, v, alpha, alpha)

    def step(self, matrix: LinearMap) -> "Bidiagonal":
        u, beta = _unit(matrix(self.v) - self.alpha * self.u)
        v, alpha = _unit(matrix.adjoint()(u) - beta * self.v)
        return Bidiagonal(u, beta, v, alpha, jnp.maximum(self.matrix_norm, jnp.hypot(alpha, beta)))
