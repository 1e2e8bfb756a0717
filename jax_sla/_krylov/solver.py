"""The Krylov methods as a `Solver`: the fused kernel where there is one, else plain JAX."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_sla._krylov.methods import Krylov
from jax_sla._krylov.options import Options
from jax_sla._krylov.plain import PlainSolver
from jax_sla._krylov.residuals import refined_residual
from jax_sla._matrix.analysis import count_parts, row_plan
from jax_sla._matrix.operators import Closure, Operator
from jax_sla._matrix.pattern import NO_TABLE, Pattern, Table
from jax_sla._matrix.thread_blocks import call_handler, krylov_block_plan, share_of
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import lower_to_ffi
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._preconditioners.choice import BuiltIn, Kind, resolve_preconditioner
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import solution_types, solve_attributes

# Estimates, for a GPU. One block beats the launches of the plain form up to the first size, and
# once the systems fill the device its smaller traffic wins up to the second.
_ENTRIES_FOR_A_BLOCK, _ENTRIES_IN_A_CROWD, _CROWD = 2**16, 2**20, 64
_LARGEST_JACOBI_BLOCK = 32  # each is inverted by one thread


@dataclasses.dataclass(frozen=True)
class FusedSolver:
    """Runs the whole iteration in one native call. A device without that kernel gets `plain`."""

    plain: PlainSolver
    preconditioner: BuiltIn
    state_size: int
    at_any_size: bool

    @property
    def operator(self) -> Operator:
        return self.plain.operator

    @property
    def reports_rank(self) -> bool:
        return self.plain.reports_rank

    def refined_residual(self, *operands: Any, transpose: bool) -> jax.Array:
        return refined_residual(self, self.plain.options, *operands, transpose=transpose)

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _set_up_p(plan, *arrays, solver=self) if self.plain.makes_state(arrays) else []

    def suits_a_block(self, systems: int) -> bool:
        """Whether a GPU with so many systems gives each to one thread block."""
        assert self.plain.pattern is not None
        if self.preconditioner.is_incomplete_factor or self.preconditioner.hierarchy:
            return False
        size = self.plain.pattern.nnz + max(self.plain.pattern.shape)
        most = _ENTRIES_IN_A_CROWD if systems >= _CROWD else _ENTRIES_FOR_A_BLOCK
        is_small = size <= most and self.preconditioner.block_size <= _LARGEST_JACOBI_BLOCK
        return is_small or self.at_any_size

    def apply(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        operands = b, b if guess is None else guess, *arrays
        options = {"solver": self, "has_guess": guess is not None, **options}
        if self.plain.pattern is None:
            return _traced_solve_p(*operands, **options)
        return _solve_p(plan, *operands, **options)


def krylov_solver(
    method: Krylov, operator: Operator, pattern: Pattern | None, operands: Any, damping_rows: int
) -> tuple[FusedSolver | PlainSolver, Table, list[jax.Array]]:
    """The solver, its plan, and its preconditioner's arrays, for b and the matrix's `operands`."""
    preconditioner, arrays = resolve_preconditioner(method, operator, pattern, operands)
    options = Options.of(method, operator.shape, operands[0].dtype, damping_rows)
    if pattern is not None and options.derivatives_check_error and not options.is_least_squares:
        options = dataclasses.replace(options, parts=count_parts(pattern))
    plain = PlainSolver(operator, pattern, options, preconditioner)
    if (
        method.implementation == "xla"
        or isinstance(operator, Closure)
        or not isinstance(preconditioner, BuiltIn)
        or not _kernel_takes(preconditioner.kind, options)
    ):
        return plain, NO_TABLE, arrays
    at_any_size = method.implementation == "fused"
    if pattern is None:
        return FusedSolver(plain, preconditioner, 0, at_any_size), NO_TABLE, arrays
    if preconditioner.hierarchy:
        plan = preconditioner.hierarchy.plan
    else:
        plan = row_plan(pattern, preconditioner.needs_symmetric_plan)
    size = cpu.state_size(plan, preconditioner.kind, preconditioner.block_size)
    return FusedSolver(plain, preconditioner, size, at_any_size), plan, arrays


def _kernel_takes(kind: Kind, options: Options) -> bool:
    return kind is Kind.IDENTITY or (kind is Kind.UNIT_NORMS) == options.is_least_squares


def _attributes(solver: FusedSolver, policy: Policy = Policy.NAN) -> dict[str, Any]:
    options = solver.plain.options.under(policy)
    integers = {
        "recurrence": options.recurrence,
        "preconditioner": solver.preconditioner.kind,
        "block_size": solver.preconditioner.block_size,
        "max_iterations": options.max_iterations,
        "restart": options.restart,
        "damping_rows": options.damping_rows,
        "parts": options.parts,
    }
    tolerances = {"rtol": np.float64(options.rtol), "atol": np.float64(options.atol)}
    checks = {"checks_error": options.checks_error, "checks_symmetry": options.checks_symmetry}
    return {**tolerances, **checks, **{name: np.int64(value) for name, value in integers.items()}}


def _solve_attributes(
    solver: FusedSolver, has_guess: bool, transpose: bool, policy: Policy
) -> dict[str, Any]:
    common = solve_attributes(solver, transpose, policy)
    return {**_attributes(solver, policy), **common, "has_guess": has_guess}


def _solve_plainly(
    b: Any, guess: Any, *arrays: Any, solver: FusedSolver, has_guess: bool, **options: Any
) -> list[jax.Array]:
    return solver.plain.apply(NO_TABLE, b, guess if has_guess else None, *arrays, **options)


def _lower_fused(primitive: BatchedPrimitive, attributes: Callable[..., Any], plain: Any) -> None:
    def on_gpu(backend: str, ctx: Any, *operands: Any, solver: FusedSolver, **options: Any) -> Any:
        if not solver.plain.pattern or not solver.suits_a_block(share_of(ctx, ctx.avals_in[1])):
            return None
        handler, given = primitive.name.removeprefix("jax_sla_"), attributes(solver, **options)
        plan = krylov_block_plan(solver.plain.pattern)
        return call_handler(ctx, operands, backend, handler, primitive.vectors, plan, given)

    lower_to_ffi(primitive, attributes, plain, on_gpu)


_set_up_p = BatchedPrimitive(
    "jax_sla_krylov_set_up",
    lambda values, solver: [(solver.state_size, values.dtype)],
    tables=1,
    vectors=1,
)
_solve_p = BatchedPrimitive("jax_sla_krylov_solve", solution_types, tables=1, vectors=2)
_traced_solve_p = BatchedPrimitive(
    "jax_sla_krylov_traced_solve", solution_types, tables=0, vectors=2
)
_lower_fused(_set_up_p, _attributes, lambda *operands, solver: solver.plain.prepare(*operands))
_lower_fused(_solve_p, _solve_attributes, lambda _, *rest, **given: _solve_plainly(*rest, **given))
lower_to_ffi(_traced_solve_p, _solve_attributes, _solve_plainly)
