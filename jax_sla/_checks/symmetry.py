"""Whether a matrix is symmetric, to within rounding errors."""

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import exponents, normaliser
from jax_sla._checks.scaled_matrix import ScaledMatrix


def with_unit_diagonal(a: jax.Array) -> ScaledMatrix:
    """Scales rows and columns alike, which takes the diagonal into [1, 4)."""
    return scaled_symmetrically(a, jnp.diagonal(a, axis1=-2, axis2=-1)[..., None])


def scaled_symmetrically(a: jax.Array, entries: jax.Array) -> ScaledMatrix:
    """Row and column `i` are each divided by about the root of the largest of `entries[i]`."""
    scales = (normaliser(exponents(entries)) + 1) // 2
    return ScaledMatrix.of(a, scales, scales)


def is_asymmetric(matrix: ScaledMatrix, allowed: float, hermitian: bool = True) -> jax.Array:
    mirrored = matrix.values.mT.conj() if hermitian else matrix.values.mT
    return (abs(matrix.values - mirrored) > allowed).any((-2, -1))
