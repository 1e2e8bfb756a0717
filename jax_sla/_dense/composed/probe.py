"""Whether a factor can be trusted, judged by solving `A z = p` for a hostile `p`.

`ffi/core/direct/probe.h` has the argument. Here a transposed solve picks the signs of `p`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._dense.composed.factors import Solve, by_substitution
from jax_sla._dense.composed.products import times
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix

# The doubt at which a matrix is singular to working precision.
SINGULAR_FROM = 0.5


class Probe(NamedTuple):
    p: jax.Array
    z: jax.Array
    r: jax.Array  # p - A z

    @property
    def doubt(self) -> jax.Array:
        """The larger of eps times a condition estimate and the worst relative miss, or NaN."""
        each = jnp.maximum(abs(self.z) * np.finfo(self.z.dtype).eps, abs(self.r) / abs(self.p))
        return jnp.where(jnp.isnan(each), jnp.inf, each).max(-1, initial=0)

    @property
    def residual(self) -> jax.Array:
        miss, size = (jnp.linalg.norm(each, axis=-1) for each in (self.r, self.p))
        return miss / jnp.where(size == 0, 1, size)


def probe(matrix: ScaledMatrix, solve: Solve, rounds: int = 1) -> Probe:
    sizes = matrix.row_sums.astype(matrix.values.dtype)
    return _probe(functools.partial(times, matrix.values), solve, sizes, rounds)


def has_full_rank(a: jax.Array, q: jax.Array, r: jax.Array) -> jax.Array:
    """For a tall `a = q r`, whatever the scales of its columns.

    Rounding can leave `r` regular where `a` is not, so it is probed as a factor of `q^H a`.
    """
    unit = normaliser(exponents(r), -2)[..., None, :]
    a, r = times_power(a, unit), times_power(r, unit)
    size = abs(r).sum(-1).max(-1, keepdims=True, initial=0).astype(r.dtype)
    sizes = jnp.broadcast_to(size, r.shape[:-1])
    found = _probe(lambda z: times(q.mT.conj(), times(a, z)), by_substitution(r), sizes, 1)
    return found.doubt < SINGULAR_FROM


def _probe(
    multiply: Callable[[jax.Array], jax.Array], solve: Solve, sizes: jax.Array, rounds: int
) -> Probe:
    """Each round is a step of inverse iteration towards a left null vector."""
    z = start = _irregular(sizes.shape[-1], sizes.dtype)
    for step in range(rounds):
        if step:
            z = times_power(z.conj(), normaliser(exponents(z))[..., None]) + start / 8
        null = solve(z, True).conj()
        p = sizes * jnp.where(null == 0, 1, jnp.sign(null))
        z = solve(p, False)
    return Probe(p, z, p - multiply(z))


def _irregular(length: int, dtype: np.dtype) -> jax.Array:
    """Numbers of either sign, with no pattern that a matrix is likely to share."""
    numbers = np.random.default_rng(0).uniform(-1, 1, length)
    return jnp.asarray(numbers + np.sign(numbers), dtype)
