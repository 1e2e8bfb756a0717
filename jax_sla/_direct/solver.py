"""LU, Cholesky and LDL as a `Solver`, and its lowering to each form."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_sla._direct import dense
from jax_sla._direct.choice import Form, choose_form
from jax_sla._direct.factorisation import Factorisation, Structure
from jax_sla._direct.methods import Direct
from jax_sla._matrix.operators import Closure, Operator
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._matrix.thread_blocks import FactorTables, call_handler, direct_block_plan, share_of
from jax_sla._native.backends import NATIVE, lower_by_backend
from jax_sla._native.ffi_lowering import ffi_rule
from jax_sla._native.jax_lowering import jax_rule, local_jax_rule
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.implicit import solution_types, solve_attributes
from jax_sla._status import NO_FACTOR


@dataclasses.dataclass(frozen=True)
class DirectSolver:
    """Its state is one array: the factor on the static pivots, and a verdict on that factor.

    Where that cannot be stored, each solve factors anew.
    """

    operator: Operator
    task: Factorisation

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _factor_p(plan, *arrays, solver=self) if self.task.can_be_stored else []

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        if self.task.pattern is None:
            return _traced_solve_p(b, *arrays, solver=self, **options)
        return _direct_solve_p(plan, b, *arrays, solver=self, **options)


def direct_solver(
    method: Direct, operator: Operator, pattern: Pattern | None
) -> tuple[DirectSolver, Table]:
    """The solver for a method, and its plan. `pattern` is the operator's, if that is fixed."""
    if isinstance(operator, Closure):
        raise TypeError(
            f"A is a function, but {type(method).__name__} needs the entries of a matrix; use a "
            "Krylov method such as 'cg' or 'gmres'"
        )
    task = Factorisation(method, operator.shape, pattern)
    return DirectSolver(operator, task), task.plan


def _attributes(solver: DirectSolver, **options: Any) -> dict[str, Any]:
    of_solve = solve_attributes(solver, **options) if options else {}
    return {"structure": np.int64(solver.task.structure), **of_solve}


def _chosen_form(task: Factorisation, backend: str, ctx: Any, values: Any, is_stored: bool) -> Form:
    members = share_of(ctx, values)
    form = choose_form(task, backend, members, values.dtype, is_stored)
    if form is Form.DENSE and isinstance(values.size, int):
        dense.refuse_if_too_large(task, members, values.dtype)
    if backend == NATIVE and task.pattern is not None:
        task.refuse_if_too_large(values.dtype)
    return form


def _lower_factor(backend: str, ctx: Any, *operands: Any, solver: DirectSolver) -> Any:
    task = solver.task
    form = _chosen_form(task, backend, ctx, ctx.avals_in[1], is_stored=True)
    if backend == NATIVE:
        return _ON_CPU[_factor_p](*with_plan_for(form, task, ctx, *operands), solver=solver)
    if form is Form.IN_LANES:
        return jax_rule(functools.partial(_factor_in_lanes, solver))(ctx, *operands)
    if form is Form.SPARSE:
        plan = direct_block_plan(*task.analysis, FactorTables.LEVELS)
        return call_handler(ctx, operands, backend, "direct_factor", 1, plan, _attributes(solver))

    def in_jax(_: Any, values: jax.Array) -> list[jax.Array]:
        if task.is_dense:
            return dense.factor(task, values)
        return [jnp.full((*values.shape[:-1], task.stored_size), NO_FACTOR, values.dtype)]

    return local_jax_rule(in_jax)(ctx, *operands)


def _lower_solve(
    primitive: BatchedPrimitive,
    backend: str,
    ctx: Any,
    *operands: Any,
    solver: DirectSolver,
    **options: Any,
) -> Any:
    task, tables = solver.task, primitive.tables
    b, values, *state = ctx.avals_in[tables:]
    form = _chosen_form(task, backend, ctx, values, is_stored=bool(state))
    if backend == NATIVE:
        return _ON_CPU[primitive](
            *with_plan_for(form, task, ctx, *operands), solver=solver, **options
        )
    if form is Form.IN_LANES:
        return jax_rule(functools.partial(_solve_in_lanes, solver, **options))(ctx, *operands)
    if form is Form.DENSE:
        return local_jax_rule(lambda *arrays: dense.solve(task, *arrays[tables:], **options))(
            ctx, *operands
        )
    attributes = _attributes(solver, **options)
    if form is Form.LIBRARY:
        return _call_library(
            ctx.replace(avals_in=ctx.avals_in[:3]), operands[:3], backend, task, attributes
        )
    if state or b.shape[:-1] == values.shape[:-1] or not task.can_be_stored:
        plan = direct_block_plan(*task.analysis, FactorTables.LEVELS)
        return call_handler(ctx, operands, backend, "direct_solve", 1, plan, attributes)

    def factor_once(plan: Any, b: jax.Array, values: jax.Array) -> list[jax.Array]:
        return solver.apply(plan, b, None, values, *solver.prepare(plan, values), **options)

    return jax_rule(factor_once)(ctx, *operands)


# A factor made in lanes lies at the start of the blocked one's array, whose last number then says
# NO_FACTOR to the blocked kernels. Either kind factors anew when it meets the other's.


def with_plan_for(form: Form, task: Factorisation, ctx: Any, *operands: Any) -> tuple[Any, ...]:
    """The arguments of a lowering for the CPU, whose lanes use the blocked array as it is."""
    if form is not Form.IN_LANES:
        return ctx, *operands
    plan = task.for_lanes.plan
    types = ShapedArray(plan.shape, plan.dtype), *ctx.avals_in[1:]
    return ctx.replace(avals_in=types), mlir.ir_constant(plan), *operands[1:]


def _factor_in_lanes(blocked: DirectSolver, _: Any, values: jax.Array) -> list[jax.Array]:
    solver = DirectSolver(blocked.operator, blocked.task.for_lanes)
    (factor,) = solver.prepare(solver.task.plan, values)
    padding = [(0, 0)] * (factor.ndim - 1) + [(0, blocked.task.stored_size - factor.shape[-1])]
    return [jnp.pad(factor, padding, constant_values=NO_FACTOR)]


def _solve_in_lanes(
    blocked: DirectSolver,
    _: Any,
    b: jax.Array,
    values: jax.Array,
    *state: jax.Array,
    **options: Any,
) -> list[jax.Array]:
    solver = DirectSolver(blocked.operator, blocked.task.for_lanes)
    size = solver.task.stored_size
    own = (jnp.where(each[..., -1:] == NO_FACTOR, each[..., :size], NO_FACTOR) for each in state)
    return solver.apply(solver.task.plan, b, None, values, *own, **options)


def _call_library(
    ctx: Any, operands: Any, backend: str, task: Factorisation, attributes: Any
) -> Any:
    is_cholesky = task.structure == Structure.POSITIVE_DEFINITE
    filled = FactorTables.FILLED_TRIANGLE if is_cholesky else FactorTables.FILLED_PATTERN
    plan = direct_block_plan(
        *task.analysis, FactorTables.OWN_ANALYSIS if backend == "cuda" else filled
    )
    further = {"pattern": plan.fingerprint, "factor_size": np.int64(task.stored_size)}
    return call_handler(
        ctx, operands, backend, "library_solve", 1, plan, attributes | further, has_workspace=False
    )


_factor_p = BatchedPrimitive(
    "jax_sla_direct_factor",
    lambda values, solver: [(solver.task.stored_size, values.dtype)],
    tables=1,
    vectors=1,
)
_direct_solve_p = BatchedPrimitive("jax_sla_direct_solve", solution_types, tables=1, vectors=1)
_traced_solve_p = BatchedPrimitive(
    "jax_sla_direct_traced_solve", solution_types, tables=0, vectors=1
)
_ON_CPU = {
    each: ffi_rule(each, _attributes) for each in (_factor_p, _direct_solve_p, _traced_solve_p)
}
lower_by_backend(_factor_p, _lower_factor)
for _each in (_direct_solve_p, _traced_solve_p):
    lower_by_backend(_each, functools.partial(_lower_solve, _each))
