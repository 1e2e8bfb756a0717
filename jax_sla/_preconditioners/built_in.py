"""Sets up and applies each preconditioner that is made from the entries of the matrix."""

import jax

from jax_sla._checks.powers import magnitude
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._preconditioners import block_jacobi, incomplete_factor, multigrid
from jax_sla._preconditioners.choice import BuiltIn, Kind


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
    """A preconditioner that has a state, from the stored one if there is one."""
    state = stored[0] if stored else set_up(choice, matrix)
    if choice.hierarchy:
        return multigrid.linear_map(choice.hierarchy, matrix, state)
    if choice.kind is Kind.BLOCK_JACOBI:
        return block_jacobi.linear_map(state, choice.block_size)
    if choice.is_incomplete_factor:
        return incomplete_factor.linear_map(matrix, state)
    return LinearMap.diagonal(state)
