"""The Krylov methods as a `Solver`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._krylov import residuals
from jax_sla._krylov.implementations import IMPLEMENTATIONS, KrylovCall, kernel_plan, why_no_kernel
from jax_sla._krylov.plain import PlainSolver
from jax_sla._matrix.operators import Closure, Operator
from jax_sla._matrix.pattern import Table
from jax_sla._native.extension import cpu
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive
from jax_sla._solving import projection
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import solution_types


@dataclasses.dataclass(frozen=True)
class KrylovSolver:
    """Its state is the preconditioner's set-up, which is the same in every implementation."""

    plain: PlainSolver
    wanted: str  # the method's `implementation`

    @property
    def operator(self) -> Operator:
        return self.plain.operator

    @property
    def reports_rank(self) -> bool:
        return self.plain.options.is_least_squares

    @property
    def is_plain_everywhere(self) -> bool:
        """Then it skips the primitives, which would give a function's arrays one batch shape."""
        return self.wanted == "xla" or why_no_kernel(self.plain) is not None

    @property
    def plan(self) -> Table:
        """The table that the CPU's kernel reads."""
        needs_plan = self.plain.pattern is not None and not self.is_plain_everywhere
        return kernel_plan(self.plain) if needs_plan else NO_TABLE

    @property
    def _refines_residuals(self) -> bool:
        """Unless the operator is a function, or the caller has set a tolerance."""
        return not isinstance(self.operator, Closure) and self.plain.options.derivatives_check_error

    @property
    def null_part(self) -> Any:
        return projection.null_part if self._refines_residuals else None

    def refined_residual(self, *operands: Any, transpose: bool) -> jax.Array:
        if not self._refines_residuals:
            return operands[2]
        return residuals.refine_p(*operands, solver=self, transpose=transpose)[0]

    def project(
        self, indices: Any, plan: Any, v: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        """The part of `v` in the null space, which is a residual for the adjoint."""
        b, own, other = v.conj(), arrays[: self.operator.array_count], not transpose
        y = self.apply(plan, b, None, *arrays, transpose=other, policy=Policy.DERIVATIVE)[0]
        image = self.operator.product(indices, y, *own, transpose=other)
        rough = jnp.where((y == 0).all(-1, keepdims=True), b, b - image)  # a masked A may be NaN
        return self.refined_residual(indices, plan, rough, b, y, *arrays, transpose=other).conj()

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        if self.is_plain_everywhere or not self.plain.makes_state(arrays):
            return self.plain.prepare(plan, *arrays)
        return _set_up_p(plan, *arrays, solver=self)

    def apply(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        results = self._run(plan, b, guess, *arrays, **options)
        if not self.reports_rank:
            return results
        # The implementations say in the place of `pivoted` whether the rank may be lacking.
        *first, may_lack_rank, error = results
        return [*first, jnp.zeros_like(may_lack_rank), error, may_lack_rank]

    def _run(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        if self.is_plain_everywhere:
            return self.plain.apply(plan, b, guess, *arrays, **options)
        operands = b, b if guess is None else guess, *arrays
        options = {"solver": self, "has_guess": guess is not None, **options}
        if self.plain.pattern is None:
            return _traced_solve_p(*operands, **options)
        return _solve_p(plan, *operands, **options)

    def choice(self, backend: str, b: Any, values: Any) -> tuple[Any, KrylovCall]:
        """The table for a solve on operands of these types, and the call to choose for."""
        params = {"solver": self, "has_guess": False, "transpose": False, "policy": Policy.NAN}
        return IMPLEMENTATIONS, KrylovCall(_solve_p, backend, [b, b, values], params)


def _state_type(values: Any, solver: Any) -> list[Any]:
    choice = solver.plain.preconditioner
    return [(cpu.state_size(solver.plan, choice.kind, choice.block_size), values.dtype)]


_set_up_p = BatchedPrimitive("jax_sla_krylov_set_up", _state_type, tables=1, vectors=1)
_solve_p = BatchedPrimitive("jax_sla_krylov_solve", solution_types, tables=1, vectors=2)
_traced_solve_p = BatchedPrimitive(
    "jax_sla_krylov_traced_solve", solution_types, tables=0, vectors=2
)
for _each in (_set_up_p, _solve_p, _traced_solve_p):
    lower_by_choice(_each, IMPLEMENTATIONS, KrylovCall)
