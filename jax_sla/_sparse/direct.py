"""LU, Cholesky and LDL as a `Solver`, on the native kernels."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from jax_sla._native.extension import cpu
from jax_sla._native.lowering import lower_to_ffi
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._sparse.analysis import plan_for
from jax_sla._sparse.failure import Policy
from jax_sla._sparse.implicit import solution_types
from jax_sla._sparse.methods import LDL, LU, Cholesky, Method
from jax_sla._sparse.pattern import Pattern, Table


class Structure(enum.IntEnum):
    """The kernels' `Structure`."""

    GENERAL = 0
    SYMMETRIC = 1
    HERMITIAN = 2
    POSITIVE_DEFINITE = 3


_STRUCTURES: dict[Method, Structure] = {
    LU(): Structure.GENERAL,
    LDL(hermitian=False): Structure.SYMMETRIC,
    LDL(hermitian=True): Structure.HERMITIAN,
    Cholesky(): Structure.POSITIVE_DEFINITE,
}


@dataclasses.dataclass(frozen=True)
class DirectSolver:
    """Its state is one array: the factor on the static pivots, and a verdict on that factor."""

    structure: Structure
    factor_size: int

    def prepare(self, plan: Any, values: jax.Array) -> list[jax.Array]:
        return _factor_p(plan, values, solver=self)

    def apply(
        self, plan: Any, b: jax.Array, *matrix: jax.Array, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        return _direct_solve_p(plan, b, *matrix, solver=self, transpose=transpose, policy=policy)


def direct_solver(method: Method, pattern: Pattern) -> tuple[DirectSolver, Table]:
    """The solver for a method, and its plan for a pattern."""
    if pattern.shape[0] != pattern.shape[1]:
        raise ValueError(f"A has shape {pattern.shape}, but {method} needs a square matrix")
    structure = _STRUCTURES[method]
    plan = plan_for(pattern, symmetric=structure != Structure.GENERAL)
    return DirectSolver(structure, cpu.stored_factor_size(plan, structure)), plan


def _attributes(solver: DirectSolver) -> dict[str, Any]:
    return {"structure": np.int32(solver.structure)}


def _solve_attributes(solver: DirectSolver, transpose: bool, policy: Policy) -> dict[str, Any]:
    return {**_attributes(solver), "transpose": transpose, "failure_fill": np.int32(policy.fill)}


_factor_p = BatchedPrimitive(
    "jax_sla_direct_factor",
    lambda values, solver: [(solver.factor_size, values.dtype)],
    tables=1,
    vectors=1,
)
_direct_solve_p = BatchedPrimitive("jax_sla_direct_solve", solution_types, tables=1, vectors=1)
lower_to_ffi(_factor_p, _attributes)
lower_to_ffi(_direct_solve_p, _solve_attributes)
