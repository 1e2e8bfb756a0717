"""Turns the `preconditioner` argument into what a solver needs."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_system_dtype
from jax_sla._checks.powers import magnitude
from jax_sla._direct.methods import LDL, LU, Cholesky, Direct
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._matrix.operators import AsFunction, Closure, FixedPattern, Operator
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._method import Prepared
from jax_sla._native.batches import vary_like
from jax_sla._native.extension import cpu
from jax_sla._preconditioners import block_jacobi, incomplete_factor, multigrid
from jax_sla._preconditioners.hierarchy import Hierarchy, hierarchy_of
from jax_sla._preconditioners.options import AMG, BlockJacobi
from jax_sla._solving.failure import Policy

Kind = cpu.PreconditionerKind
# The direct methods by which each block of a distributed matrix can precondition itself.
BLOCK_FACTORS = {"lu": LU(), "cholesky": Cholesky(), "ldl": LDL()}


@dataclasses.dataclass(frozen=True)
class BuiltIn:
    """A preconditioner that is made from the entries of the matrix."""

    kind: Kind
    block_size: int = 1
    hierarchy: Hierarchy | None = None

    @property
    def has_state(self) -> bool:
        return self.kind not in (Kind.IDENTITY, Kind.UNIT_NORMS)

    @property
    def is_diagonal(self) -> bool:
        return self.kind in (Kind.JACOBI, Kind.ABSOLUTE_JACOBI)

    @property
    def is_incomplete_factor(self) -> bool:
        return self.kind in (Kind.INCOMPLETE_LU, Kind.INCOMPLETE_CHOLESKY)

    @property
    def needs_symmetric_plan(self) -> bool:
        return self.kind in (Kind.INCOMPLETE_CHOLESKY, Kind.MULTIGRID)

    def set_up(self, matrix: Entries) -> jax.Array:
        """The state of a preconditioner that has one."""
        if self.hierarchy:
            return multigrid.set_up(self.hierarchy, matrix)
        if self.kind is Kind.BLOCK_JACOBI:
            return block_jacobi.set_up(matrix, self.block_size)
        if self.is_incomplete_factor:
            return incomplete_factor.set_up(matrix, self.kind is Kind.INCOMPLETE_CHOLESKY)
        diagonal = matrix.safe_diagonal()
        divisor = magnitude(diagonal) if self.kind is Kind.ABSOLUTE_JACOBI else diagonal
        return (1 / divisor).astype(diagonal.dtype)

    def linear_map(self, matrix: Entries, *stored: jax.Array) -> LinearMap:
        """A preconditioner that has a state, from the stored one if there is one."""
        state = stored[0] if stored else self.set_up(matrix)
        if self.hierarchy:
            return multigrid.linear_map(self.hierarchy, matrix, state)
        if self.kind is Kind.BLOCK_JACOBI:
            return block_jacobi.linear_map(state, self.block_size)
        if self.is_incomplete_factor:
            return incomplete_factor.linear_map(matrix, state)
        return LinearMap.diagonal(state)


@dataclasses.dataclass(frozen=True)
class DirectInverse:
    """Solves with an earlier direct factor, whose arrays are its values and its state."""

    method: Direct
    pattern: Pattern
    transposed: bool
    conjugated: bool

    def linear_map(self, *arrays: jax.Array) -> LinearMap:
        solver, plan, _ = self.method._solver(FixedPattern(self.pattern.shape), self.pattern)

        def solve(r: jax.Array, transpose: bool) -> jax.Array:
            return solver.apply(plan, r, None, *arrays, transpose=transpose, policy=Policy.KEEP)[0]

        inverse = LinearMap(lambda r: solve(r, False), lambda r: solve(r, True))
        return (inverse.conjugated() if self.conjugated else inverse).transposed(self.transposed)


Preconditioner = BuiltIn | DirectInverse | Closure


def resolve_preconditioner(
    method: Any, operator: Operator, pattern: Pattern | None, operands: Any
) -> tuple[Preconditioner, list[jax.Array]]:
    """The preconditioner, and the arrays that it brings, for a Krylov method.

    `operands` are `b` and the operator's arrays.
    """
    given, (m, n) = method.preconditioner, operator.shape
    if given is None or isinstance(given, str | BlockJacobi | AMG):
        return built_in(given, method, operator, pattern), []
    if m < n:
        raise ValueError(
            "A is wide, and a preconditioner on the right would change which solution "
            "has the least norm; use preconditioner='jacobi', which scales the rows"
        )
    if isinstance(given, Prepared):
        return _from_factor(given, operator, pattern, operands)
    like = vary_like(*operands)
    function = AsFunction.of("preconditioner", given, (n, n), like)
    as_system_dtype("the preconditioner's result", function.values, like.dtype)
    return function.operands(like)


def built_in(given: Any, method: Any, operator: Operator, pattern: Pattern | None) -> BuiltIn:
    is_least_squares = method._recurrence in (cpu.Recurrence.LSQR, cpu.Recurrence.LSMR)
    is_minres = method._recurrence == cpu.Recurrence.MINRES
    is_function = isinstance(operator, Closure)
    if given is None or (given == "auto" and (is_least_squares or is_function)):
        return BuiltIn(Kind.IDENTITY)
    if is_function:
        raise ValueError(
            f"preconditioner {given!r} needs the entries of A, which is a function; use None, a "
            "function, or the factor of a similar matrix"
        )
    if given in BLOCK_FACTORS:
        raise ValueError(
            f"preconditioner {given!r} factors each block of a distributed matrix, and A is not "
            f"one; use method={given!r}, or pass the factor of a similar matrix"
        )
    if given in ("auto", "jacobi"):
        jacobi = Kind.ABSOLUTE_JACOBI if is_minres else Kind.JACOBI
        return BuiltIn(Kind.UNIT_NORMS if is_least_squares else jacobi)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(
            f"preconditioner {given!r} needs a square matrix without damping; use 'jacobi'"
        )
    if given == "amg" or isinstance(given, AMG):
        if pattern is None:
            raise ValueError(
                "AMG analyses the pattern, so row and col must be concrete, not traced"
            )
        hierarchy = hierarchy_of(pattern, AMG() if given == "amg" else given)
        return BuiltIn(Kind.MULTIGRID, hierarchy=hierarchy)
    if given in ("ilu0", "ic0"):
        return BuiltIn(Kind.INCOMPLETE_LU if given == "ilu0" else Kind.INCOMPLETE_CHOLESKY)
    blocks = given if isinstance(given, BlockJacobi) else BlockJacobi()
    return BuiltIn(Kind.BLOCK_JACOBI, max(1, min(blocks.size, operator.shape[0])))


def _from_factor(
    factor: Prepared, operator: Operator, pattern: Pattern | None, operands: Any
) -> tuple[Preconditioner, list[jax.Array]]:
    matrix, n, dtype = factor._matrix, operator.shape[1], np.dtype(operands[0].dtype)
    if not isinstance(matrix, SparseMatrix):
        raise TypeError("preconditioner is the factor of a distributed matrix; use its own solve")
    if matrix.shape != (n, n):
        raise ValueError(f"preconditioner has shape {matrix.shape}, but A needs {(n, n)}")
    values = as_system_dtype("preconditioner", matrix.values, dtype)
    state = factor._method._state_as(dtype, factor._state)
    if isinstance(factor._method, Direct):
        flags = factor._transposed, factor._conjugated
        return DirectInverse(factor._method, matrix.pattern, *flags), [values, *state]
    if not hasattr(factor._method, "preconditioner"):
        raise ValueError(
            f"preconditioner is a factor by {factor._method}, which applies a pseudo-inverse; use "
            "the factor of a regular matrix, such as A + s * eye(n), by 'lu', 'cholesky' or 'ldl'"
        )
    if matrix.pattern != pattern or factor._transposed or factor._conjugated:
        raise ValueError(
            "preconditioner is the factor of a Krylov method, whose set-up serves only the same "
            "pattern, untransposed; factor a matrix on A's pattern, or use a direct factor"
        )
    inherited, arrays = resolve_preconditioner(factor._method, operator, pattern, operands)
    return inherited, [*arrays, *state]
