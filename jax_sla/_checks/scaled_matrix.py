"""Equilibration. Factors, residuals and probes all work on the scaled matrix."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import exponents, normaliser, times_power


@dataclasses.dataclass(frozen=True)
class ScaledMatrix:
    """`values[i, j] = a[i, j] * 2**(rows[i] + columns[j])`"""

    values: jax.Array
    rows: jax.Array
    columns: jax.Array

    @classmethod
    def of(cls, a: jax.Array, rows: jax.Array, columns: jax.Array) -> "ScaledMatrix":
        return cls(times_power(a, rows[..., :, None] + columns[..., None, :]), rows, columns)

    def transposed(self, transpose: bool = True) -> "ScaledMatrix":
        return ScaledMatrix(self.values.mT, self.columns, self.rows) if transpose else self

    @property
    def row_sums(self) -> jax.Array:
        return abs(self.values).sum(-1)

    @property
    def is_finite(self) -> jax.Array:
        """Tested on the row sums, which cannot overflow once the largest entries are near 1."""
        return jnp.isfinite(self.row_sums).all(-1)

    def is_asymmetric(self, allowed: float, hermitian: bool = True) -> jax.Array:
        """Whether some entry is further from its mirror image than rounding errors explain."""
        mirrored = self.values.mT.conj() if hermitian else self.values.mT
        return (abs(self.values - mirrored) > allowed).any((-2, -1))


def equilibrated(a: jax.Array, first_columns: jax.Array | None = None) -> ScaledMatrix:
    """Takes the largest entry of each row, and then of each column, into [1, 2)."""
    sizes = exponents(a)
    rows = normaliser(sizes if first_columns is None else sizes + first_columns[..., None, :])
    return ScaledMatrix.of(a, rows, normaliser(sizes + rows[..., None], -2))


def with_unit_columns(a: jax.Array) -> ScaledMatrix:
    """Scales only the columns, since scaling the rows would change a least-squares solution."""
    sizes = exponents(a)
    return ScaledMatrix.of(a, jnp.zeros_like(sizes, shape=a.shape[:-1]), normaliser(sizes, -2))


def with_unit_diagonal(a: jax.Array) -> ScaledMatrix:
    """Scales rows and columns alike, which takes the diagonal into [1, 4)."""
    return scaled_symmetrically(a, jnp.linalg.diagonal(a)[..., None])


def scaled_symmetrically(a: jax.Array, entries: jax.Array) -> ScaledMatrix:
    """Row and column `i` are each divided by about the root of the largest of `entries[i]`."""
    scales = (normaliser(exponents(entries)) + 1) // 2
    return ScaledMatrix.of(a, scales, scales)
