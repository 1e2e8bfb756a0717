"""Sets up and applies each preconditioner that is made from the entries of the matrix."""

import jax
import jax.numpy as jnp

from jax_sla._sparse.entries import Entries, magnitude, take
from jax_sla._sparse.linear_map import IDENTITY, LinearMap
from jax_sla._sparse.preconditioners import block_jacobi, incomplete_factor, multigrid
from jax_sla._sparse.preconditioners.choice import BuiltIn, Kind


def set_up(choice: BuiltIn, matrix: Entries) -> jax.Array:
    """The state of a preconditioner that has one."""
    if choice.hierarchy:
        return multigrid.set_up(choice.hierarchy, matrix)
    if choice.kind is Kind.BLOCK_JACOBI:
        return block_jacobi.set_up(matrix, choice.block_size)
    if choice.is_incomplete_factor:
        return incomplete_factor.set_up(matrix, choice.kind is Kind.INCOMPLETE_CHOLESKY)
    diagonal = matrix.safe_diagonal()
    divisor = magnitude(diagonal) if choice.kind is Kind.ABSOLUTE_JACOBI else diagonal
    return (1 / divisor).astype(diagonal.dtype)


def linear_map(choice: BuiltIn, matrix: Entries, *stored: jax.Array) -> LinearMap:
    """The preconditioner, from its stored state if there is one."""
    if choice.kind is Kind.IDENTITY or 0 in matrix.shape:
        return IDENTITY
    if choice.kind is Kind.UNIT_NORMS:
        is_wide = matrix.shape[0] < matrix.shape[1]
        return LinearMap.diagonal(_inverse_row_norms(matrix if is_wide else matrix.transposed()))
    state = stored[0] if stored else set_up(choice, matrix)
    if choice.hierarchy:
        return multigrid.linear_map(choice.hierarchy, matrix, state)
    if choice.kind is Kind.BLOCK_JACOBI:
        return block_jacobi.linear_map(state, choice.block_size)
    if choice.is_incomplete_factor:
        return incomplete_factor.linear_map(matrix, state)
    return LinearMap.diagonal(state)


def _inverse_row_norms(matrix: Entries) -> jax.Array:
    unit = 1 / matrix.row_sizes()
    squares = abs(matrix.values * take(unit, matrix.row)) ** 2
    norms = jnp.sqrt(jax.ops.segment_sum(squares, matrix.row, matrix.shape[0]))
    return unit / jnp.where(norms == 0, 1, norms)
