"""LU, Cholesky and LDL as a `Solver`, on the native kernels."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from jax_sla._native.extension import cpu
from jax_sla._native.lowering import lower_to_ffi
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import solution_types, solve_attributes
from jax_sla._sparse.analysis import direct_plan
from jax_sla._sparse.methods import LDL, LU, Cholesky, Direct
from jax_sla._sparse.operators import Operator, TracedPattern
from jax_sla._sparse.pattern import NO_TABLE, Pattern, Table


class Structure(enum.IntEnum):
    """The kernels' `Structure`."""

    GENERAL = 0
    SYMMETRIC = 1
    HERMITIAN = 2
    POSITIVE_DEFINITE = 3


_STRUCTURES: dict[Direct, Structure] = {
    LU(): Structure.GENERAL,
    LDL(hermitian=False): Structure.SYMMETRIC,
    LDL(hermitian=True): Structure.HERMITIAN,
    Cholesky(): Structure.POSITIVE_DEFINITE,
}


@dataclasses.dataclass(frozen=True)
class DirectSolver:
    """Its state is one array: the factor on the static pivots, and a verdict on that factor.

    With traced indices the size of that is unknown, so each solve analyses and factors anew.
    """

    operator: Operator
    structure: Structure
    factor_size: int = 0

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        is_traced = isinstance(self.operator, TracedPattern)
        return [] if is_traced else _factor_p(plan, *arrays, solver=self)

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        if isinstance(self.operator, TracedPattern):
            return _traced_solve_p(b, *arrays, solver=self, **options)
        return _direct_solve_p(plan, b, *arrays, solver=self, **options)


def direct_solver(
    method: Direct, operator: Operator, pattern: Pattern | None
) -> tuple[DirectSolver, Table]:
    """The solver for a method, and its plan. `pattern` is the operator's, if that is fixed."""
    structure = _STRUCTURES[method]
    if isinstance(operator, TracedPattern):
        return DirectSolver(operator, structure), NO_TABLE
    if pattern is None:
        raise TypeError(
            f"A is a function, but {type(method).__name__} needs the entries of a matrix; use a "
            "Krylov method such as 'cg' or 'gmres'"
        )
    plan = direct_plan(pattern, structure != Structure.GENERAL)
    return DirectSolver(operator, structure, cpu.stored_factor_size(plan, structure)), plan


def _attributes(solver: DirectSolver) -> dict[str, Any]:
    return {"structure": np.int64(solver.structure)}


def _solve_attributes(solver: DirectSolver, transpose: bool, policy: Policy) -> dict[str, Any]:
    return {**_attributes(solver), **solve_attributes(solver, transpose, policy)}


_factor_p = BatchedPrimitive(
    "jax_sla_direct_factor",
    lambda values, solver: [(solver.factor_size, values.dtype)],
    tables=1,
    vectors=1,
)
_direct_solve_p = BatchedPrimitive("jax_sla_direct_solve", solution_types, tables=1, vectors=1)
_traced_solve_p = BatchedPrimitive(
    "jax_sla_direct_traced_solve", solution_types, tables=0, vectors=1
)
lower_to_ffi(_factor_p, _attributes)
lower_to_ffi(_direct_solve_p, _solve_attributes)
lower_to_ffi(_traced_solve_p, _solve_attributes)
