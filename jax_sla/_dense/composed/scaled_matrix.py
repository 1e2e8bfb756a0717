"""Equilibration. Factors, residuals and probes all work on the scaled matrix."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._dense import routines
from jax_sla._dense.composed.products import product, times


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
        """Valid where the scales have brought the largest entries near 1."""
        return jnp.isfinite(self.row_sums).all(-1)


def equilibrated(a: jax.Array, first_columns: jax.Array | None = None) -> ScaledMatrix:
    """Takes the largest entry of each row, and then of each column, into [1, 2)."""
    sizes = exponents(a)
    rows = normaliser(sizes if first_columns is None else sizes + first_columns[..., None, :])
    return ScaledMatrix.of(a, rows, normaliser(sizes + rows[..., None], -2))


def with_unit_columns(a: jax.Array) -> ScaledMatrix:
    """Leaves the rows alone: in a least-squares problem they are weights."""
    sizes = exponents(a)
    return ScaledMatrix.of(a, jnp.zeros_like(sizes, shape=a.shape[:-1]), normaliser(sizes, -2))


def balancing_columns(a: jax.Array) -> jax.Array:
    """Column exponents that undo any scaling that `a` was given, in O(n^3).

    Largest entries can mislead where there are many zeros. These scales, with the best for the
    rows, minimise the sum of squared exponents over all other entries (Curtis and Reid).
    """
    limits, n = np.finfo(a.dtype), a.shape[-1]
    links = (a != 0).astype(limits.dtype)
    averaging = links / jnp.maximum(links.sum(-1, keepdims=True), 1)
    sizes = exponents(a) * links
    pull = ((averaging * sizes).sum(-1, keepdims=True) * links - sizes).sum(-2)

    # Eliminating the rows leaves a graph Laplacian. It is singular, so shift it and iterate.
    identity, degrees = jnp.eye(n, dtype=limits.dtype), links.sum(-2, keepdims=True)
    laplacian = identity * degrees - product(links.mT, averaging)
    shift = 8 * math.sqrt(n) * float(limits.eps) * (degrees + 1)
    c, _ = routines.potrf(laplacian + identity * shift, lower=True)

    def improve(_: jax.Array, columns: jax.Array) -> jax.Array:
        miss = pull - times(laplacian, columns)
        return columns + routines.potrs(miss[..., None], c, lower=True)[0][..., 0]

    columns = jax.lax.fori_loop(0, 4, improve, jnp.zeros_like(pull))
    return jnp.round(jnp.nan_to_num(columns)).astype(np.int32)
