"""Tests a factor by solving `A z = p`, for a right-hand side `p` chosen to make `z` large.

The size of `z` estimates the condition number, and its residual exposes a singular matrix, as
`ffi/core/checks/probe.h` explains. Here a solve with the transpose chooses the signs of `p`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, peak, times_power
from jax_sla._checks.products import times
from jax_sla._checks.scaled_matrix import ScaledMatrix

# (b, transpose) -> A^-1 b or A^-T b
Solve = Callable[[jax.Array, bool], jax.Array]


class Probe(NamedTuple):
    p: jax.Array
    z: jax.Array
    r: jax.Array  # p - A z

    @property
    def condition(self) -> jax.Array:
        """A lower estimate of the condition number, since `p` is as large as the row sums."""
        return peak(self.z)

    @property
    def singularity_score(self) -> jax.Array:
        """The larger of `eps * condition` and the largest `|r| / |p|` of a row. It is never NaN."""
        return jnp.maximum(self.condition * np.finfo(self.z.dtype).eps, peak(self.r / abs(self.p)))

    @property
    def residual(self) -> jax.Array:
        miss, size = (jnp.linalg.norm(each, axis=-1) for each in (self.r, self.p))
        return miss / jnp.where(size == 0, 1, size)


def probe(matrix: ScaledMatrix, solve: Solve, rounds: int = 1) -> Probe:
    sizes = matrix.row_sums.astype(matrix.values.dtype)
    return probe_function(functools.partial(times, matrix.values), solve, sizes, rounds)


def probe_function(
    multiply: Callable[[jax.Array], jax.Array], solve: Solve, sizes: jax.Array, rounds: int = 1
) -> Probe:
    """Each round is a step of inverse iteration towards a left null vector."""
    z = start = irregular(sizes.shape[-1], sizes.dtype)
    for step in range(rounds):
        if step:
            z = times_power(z.conj(), normaliser(exponents(z))[..., None]) + start / 4
        null = solve(z, True).conj()
        p = sizes * jnp.where(null == 0, 1, jnp.sign(null))
        z = solve(p, False)
    return Probe(p, z, p - multiply(z))


def irregular(length: int, dtype: np.dtype) -> jax.Array:
    """Numbers of either sign and a size from 1/2 to 1, in no pattern that a matrix would share."""
    numbers = np.random.default_rng(0).uniform(-1, 1, length)
    return jnp.asarray((numbers + np.sign(numbers)) / 2, dtype)
