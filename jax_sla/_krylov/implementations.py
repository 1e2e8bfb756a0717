"""The table of what may run a Krylov method, and the thresholds for choosing."""

from typing import Any

import jax
import numpy as np

from jax_sla._krylov.plain import PlainSolver
from jax_sla._matrix.analysis import once_per_pattern, row_plan
from jax_sla._matrix.operators import Closure
from jax_sla._matrix.pattern import Table
from jax_sla._matrix.thread_blocks import ThreadBlockPlan, dtype_code, handler_rule
from jax_sla._native.backends import GPUS
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, Implementation
from jax_sla._native.jax_lowering import jax_rule
from jax_sla._native.primitive import NO_TABLE
from jax_sla._preconditioners.choice import BuiltIn, Kind
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import solve_attributes

# These are estimates, in entries and rows together. On a GPU, one thread block beats the many
# launches of plain JAX up to the first size. Once there are enough systems to fill the device, its
# smaller traffic wins up to the second.
_MOST_FOR_A_FEW, _MOST_FOR_MANY, _MANY = 2**16, 2**20, 64
_LARGEST_JACOBI_BLOCK = 32  # each is inverted by one thread


class KrylovCall(Call):
    """A set-up, whose first operand is the values, or a solve, which has `b` and a guess first."""

    warns_without_extension = True

    @property
    def plain(self) -> PlainSolver:
        return self.params["solver"].plain

    @property
    def wanted(self) -> str:
        """`"fused"` only lifts the limits on size. What a kernel lacks still runs in plain JAX."""
        wanted = self.params["solver"].wanted
        return "auto" if wanted == "fused" else wanted

    @property
    def attributes(self) -> dict[str, Any]:
        """What a handler is told."""
        policy, preconditioner = self.params.get("policy", Policy.NAN), self.plain.preconditioner
        assert isinstance(preconditioner, BuiltIn)
        options = self.plain.options.under(policy)
        integers = {
            "recurrence": options.recurrence,
            "preconditioner": preconditioner.kind,
            "block_size": preconditioner.block_size,
            "max_iterations": options.max_iterations,
            "restart": options.restart,
            "damping_rows": options.damping_rows,
            "parts": options.parts,
        }
        given: dict[str, Any] = {name: np.int64(value) for name, value in integers.items()}
        given |= {"rtol": np.float64(options.rtol), "atol": np.float64(options.atol)}
        given |= {"checks_error": options.checks_error, "checks_symmetry": options.checks_symmetry}
        if "transpose" in self.params:
            given |= solve_attributes(self.plain, self.params["transpose"], policy)
            given["has_guess"] = self.params["has_guess"]
        return given


def why_no_kernel(plain: PlainSolver) -> str | None:
    """What stops the fused kernel on every device."""
    if isinstance(plain.operator, Closure):
        return "A is a function"
    if not isinstance(choice := plain.preconditioner, BuiltIn):
        return "the preconditioner is a function or a direct factor"
    suits = (choice.kind is Kind.UNIT_NORMS) == plain.options.is_least_squares
    return None if suits or choice.kind is Kind.IDENTITY else "it has only Jacobi for least squares"


def kernel_plan(plain: PlainSolver) -> Table:
    choice = plain.preconditioner
    assert isinstance(choice, BuiltIn)
    assert plain.pattern is not None
    if choice.hierarchy:
        return choice.hierarchy.plan
    return row_plan(plain.pattern, choice.needs_symmetric_plan)


class _CpuKernel(CpuHandler[KrylovCall]):
    name, summary = "fused", "the whole iteration in one CPU kernel"

    def obstacle(self, call: KrylovCall) -> str | None:
        return why_no_kernel(call.plain)

    def attributes(self, call: KrylovCall) -> dict[str, Any]:
        return call.attributes

    def memory(self, call: KrylovCall) -> float:
        plan = kernel_plan(call.plain)
        return plan.nbytes + cpu.cpu_workspace(
            plan, dtype_code(call), call.share_of(0), call.attributes
        )


class _GpuKernel(Implementation[KrylovCall]):
    name, summary = "fused", "the whole iteration in one GPU thread block for each system"
    backends = GPUS

    def obstacle(self, call: KrylovCall) -> str | None:
        choice = call.plain.preconditioner
        if isinstance(choice, BuiltIn) and (choice.is_incomplete_factor or choice.hierarchy):
            return "it has neither incomplete factors nor multigrid"
        if_traced = None if call.plain.pattern else "the indices are traced"
        return why_no_kernel(call.plain) or if_traced

    def drawback(self, call: KrylovCall) -> str | None:
        pattern, choice = call.plain.pattern, call.plain.preconditioner
        assert pattern is not None
        assert isinstance(choice, BuiltIn)
        if call.params["solver"].wanted == "fused":
            return None
        most = _MOST_FOR_MANY if call.share_of(0) >= _MANY else _MOST_FOR_A_FEW
        if pattern.nnz + max(pattern.shape) > most:
            return f"at this batch size it pays only up to {most:,} entries and rows"
        if choice.block_size > _LARGEST_JACOBI_BLOCK:
            return f"it pays only for Jacobi blocks of up to {_LARGEST_JACOBI_BLOCK} rows"
        return None

    def lowering(self, call: KrylovCall) -> Rule:
        handler = call.primitive.name.removeprefix("jax_sla_")
        return handler_rule(call, handler, _gpu_plan(call.plain.pattern), call.attributes)

    def memory(self, call: KrylovCall) -> float:
        return _gpu_plan(call.plain.pattern).words.nbytes


class _Xla(Implementation[KrylovCall]):
    name, summary = "xla", "plain JAX"

    def lowering(self, call: KrylovCall) -> Rule:
        def solve(*operands: jax.Array, solver: Any, has_guess: bool, **options: Any) -> Any:
            b, guess, *arrays = operands[call.primitive.tables :]
            return call.plain.apply(NO_TABLE, b, guess if has_guess else None, *arrays, **options)

        if "transpose" in call.params:
            return jax_rule(solve)
        return jax_rule(lambda *operands, solver: call.plain.prepare(*operands))


IMPLEMENTATIONS: list[Implementation[KrylovCall]] = [_CpuKernel(), _GpuKernel(), _Xla()]


@once_per_pattern
def _gpu_plan(pattern: Any) -> ThreadBlockPlan:
    return ThreadBlockPlan(*cpu.krylov_thread_block_plan(row_plan(pattern, False)))
