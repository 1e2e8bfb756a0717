"""A `SparseMatrix` as a lineax operator."""

from typing import Any

import jax
import lineax as lx

from jax_sla._arguments import as_dtype, floating_dtype
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse, band


class SparseOperator(lx.AbstractLinearOperator):
    """One sparse matrix, acting on flat vectors of its own dtype.

    To declare a property, such as symmetry, wrap it in `lineax.TaggedLinearOperator`.

    Args:
        matrix: A `SparseMatrix` without batch axes, or anything that `as_sparse` takes.
    """

    matrix: SparseMatrix

    def __init__(self, matrix: Any) -> None:
        matrix = as_sparse(matrix)
        if matrix.batch_shape:
            raise ValueError(
                f"matrix has batch shape {matrix.batch_shape}, but an operator is one matrix; "
                "use jax.vmap"
            )
        values = as_dtype(matrix.values, floating_dtype(matrix=matrix.values))
        self.matrix = SparseMatrix(matrix.pattern, values)

    def mv(self, vector: jax.Array) -> jax.Array:
        return self.matrix @ vector

    def as_matrix(self) -> jax.Array:
        return self.matrix.todense()

    def transpose(self) -> "SparseOperator":
        return SparseOperator(self.matrix.T)

    def in_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.matrix.shape[1:], self.matrix.dtype)

    def out_structure(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.matrix.shape[:1], self.matrix.dtype)


@lx.conj.register(SparseOperator)
def _conjugate(operator: SparseOperator) -> SparseOperator:
    return SparseOperator(operator.matrix.H.T)


@lx.diagonal.register(SparseOperator)
def _diagonal(operator: SparseOperator) -> jax.Array:
    return operator.matrix.diagonal()


@lx.tridiagonal.register(SparseOperator)
def _three_diagonals(operator: SparseOperator) -> tuple[jax.Array, ...]:
    return tuple(band(operator.matrix, offset) for offset in (0, -1, 1))


for _conversion in (lx.linearise, lx.materialise):
    _conversion.register(SparseOperator, lambda operator: operator)

for _property in (
    lx.has_unit_diagonal,
    lx.is_diagonal,
    lx.is_lower_triangular,
    lx.is_negative_semidefinite,
    lx.is_positive_semidefinite,
    lx.is_symmetric,
    lx.is_tridiagonal,
    lx.is_upper_triangular,
):
    _property.register(SparseOperator, lambda _: False)
