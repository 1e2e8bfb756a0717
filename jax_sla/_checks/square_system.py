"""A square system `A x = b`, with the operations that refinement needs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.backward_error import excess_backward_error
from jax_sla._checks.extra_precision import Pair
from jax_sla._checks.powers import peak
from jax_sla._checks.probe import Solve, irregular
from jax_sla._checks.products import precise_residual, times
from jax_sla._checks.refinement import relative_error
from jax_sla._checks.scaled_matrix import ScaledMatrix


@dataclasses.dataclass(frozen=True)
class SquareSystem:
    """A `System`, from a factorisation of the matrix and the condition that its probe found."""

    matrix: ScaledMatrix
    solve: Solve
    condition: jax.Array | float

    @property
    def scales(self) -> Pair:
        return self.matrix.rows, self.matrix.columns

    def first_solution(self, b: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The bound is the condition times the componentwise backward error, plus rounding."""
        x, limits = self.solve(b, False), np.finfo(b.dtype)
        r = b - self.image(x)
        terms = abs(b) + times(abs(self.matrix.values), abs(x))
        backward_error = peak(r / (terms + limits.tiny / limits.eps)) + limits.eps
        bound = (self.condition * backward_error * peak(x))[..., None]
        return x, bound, excess_backward_error(self.matrix, b, x, r)

    def correction(self, b: jax.Array, x: Pair) -> tuple[jax.Array, jax.Array]:
        r = precise_residual((b, jnp.zeros_like(b)), self.matrix.values, x)
        return self.solve(r, False), excess_backward_error(self.matrix, b, x[0], r)

    def relative_error(self, error: jax.Array, x: jax.Array) -> jax.Array:
        return relative_error(error, x, self.matrix.columns)

    def hidden_error(self, x: jax.Array) -> jax.Array:
        """Solves for noise as large as a precise residual's rounding, and as entries' underflow.

        It matters where an entry of `x` is tiny when scaled, but large in the caller's units.
        """
        limits = np.finfo(x.dtype)
        noise = limits.eps**2 * times(abs(self.matrix.values), abs(x))
        noise = noise * irregular(x.shape[-1], x.dtype)
        lost = limits.tiny * peak(x)[..., None]
        return self.relative_error(abs(self.solve(noise, False)) + lost, x)

    def image(self, x: jax.Array) -> jax.Array:
        return times(self.matrix.values, x)
