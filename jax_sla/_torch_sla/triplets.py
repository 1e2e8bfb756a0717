"""Matrices as `(val, row, col, shape)`, with indices that are concrete or traced."""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import check_integers, is_traced
from jax_sla._arguments.narrowing import Scales, row_scales, sparse_scales
from jax_sla._matrix.operators import OnPattern, OnTracedIndices, Shape
from jax_sla._matrix.pattern import (
    Pattern,
    check_count,
    check_paired,
    checked_indices,
    checked_shape,
)
from jax_sla._matrix.sparse_matrix import as_sparse


@dataclasses.dataclass(frozen=True)
class Indices:
    """Checked int32 rows and columns. If they are traced, a bad one has become -1."""

    row: Any
    col: Any
    shape: Shape
    pattern: Pattern | None

    @classmethod
    def of(cls, row: Any, col: Any, shape: Any) -> "Indices":
        if not is_traced(row, col):
            pattern = Pattern(row, col, shape)
            return cls(pattern.row, pattern.col, pattern.shape, pattern)
        shape = checked_shape(shape)
        row, col = _narrowed("row", row, shape[0]), _narrowed("col", col, shape[1])
        check_paired(row, col)
        return cls(row, col, shape, None)

    @property
    def scales(self) -> Scales:
        """What a tiny value is measured against, before it is narrowed."""
        return row_scales if self.pattern is None else sparse_scales(self.row, self.col, self.shape)

    def holding(self, values: jax.Array) -> OnPattern | OnTracedIndices:
        """The matrices with these values."""
        check_count(values, len(self.row))
        if self.pattern is None:
            return OnTracedIndices(values, self.row, self.col, self.shape)
        return OnPattern(values, self.pattern)


def _narrowed(name: str, given: Any, size: int) -> Any:
    if not is_traced(given):
        return checked_indices(name, given, size).astype(np.int32)
    indices = jnp.asarray(given)
    if indices.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {indices.shape}; use jax.vmap")
    check_integers(name, indices)
    wide = indices if indices.dtype.itemsize >= 4 else indices.astype(np.int32)
    return jnp.where((wide >= 0) & (wide < size), wide.astype(np.int32), -1)


def triplets_of(name: str, matrix: Any, values: Any = None) -> tuple[Any, Any, Any, Shape]:
    """The triplets of a `BCOO`, a `BCSR` or what `as_sparse` takes, perhaps with new values."""
    sparse = sys.modules.get("jax.experimental.sparse")
    if sparse and isinstance(matrix, sparse.BCSR) and is_traced(matrix.indices, matrix.indptr):
        matrix = matrix.to_bcoo()
    if not (sparse and isinstance(matrix, sparse.BCOO)):
        matrix = as_sparse(matrix)
        pattern = matrix.pattern
        return matrix.values if values is None else values, pattern.row, pattern.col, pattern.shape
    if matrix.ndim != 2 or matrix.n_sparse != 2:
        raise ValueError(
            f"{name} has shape {matrix.shape} with n_sparse={matrix.n_sparse}, but must be one "
            "matrix with both axes sparse"
        )
    values = matrix.data if values is None else values
    check_count(values, matrix.nse)
    if is_traced(matrix.indices):
        # The number of entries is static, so padding becomes zeros in the first position.
        is_real = (matrix.indices < np.array(matrix.shape)).all(axis=1)
        row, col = jnp.where(is_real, matrix.indices.T, 0)
        return jnp.where(is_real, values, 0), row, col, matrix.shape
    indices = np.asarray(matrix.indices)
    real = np.flatnonzero((indices < matrix.shape).all(axis=1))
    if len(real) < len(indices):
        values = (values if is_traced(values) else np.asarray(values))[..., real]
    return values, *indices[real].T, matrix.shape
