"""Makes any solver differentiable, to every order and in both modes.

Differentiating `A x = b` gives `A dx = db - dA x`: another solve with the same matrix. Its
transpose is a solve with `A^T`, so the backward pass reuses the forward factor and gives
`lam = A^-T g`, `db = lam` and `dvalues = -lam[row] * x[col]`. The solver itself is never
differentiated.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, mlir

from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._sparse.failure import Policy, raise_when_run, report_now
from jax_sla._sparse.products import matvec
from jax_sla._status import LAST_OK, SolveInfo


class Solver(Hashable, Protocol):
    """What a method supplies. `plan` is its table for the pattern, and batch axes broadcast."""

    def prepare(self, plan: Any, values: jax.Array) -> Sequence[jax.Array]:
        """The state that solves with these values share: arrays `[..., length]`."""

    def apply(
        self,
        plan: Any,
        b: jax.Array,
        values: jax.Array,
        *state: jax.Array,
        transpose: bool,
        policy: Policy,
    ) -> Sequence[jax.Array]:
        """The arrays of `solution_types`. Without state, it prepares for itself."""


def solution_types(b: Any, *_: Any, **__: Any) -> list[tuple[int, Any]]:
    """The lengths and dtypes of `x` and then of the fields of `SolveInfo`."""
    real = np.finfo(b.dtype).dtype
    return [(b.shape[-1], b.dtype), (1, np.int32), (1, np.int32), (1, real), (1, np.bool_)]


def prepare(solver: Solver, plan: Any, values: jax.Array) -> tuple[jax.Array, ...]:
    """The solver's state. It has no derivative: that of each solve goes straight to `values`."""
    return tuple(solver.prepare(plan, jax.lax.stop_gradient(values)))


def implicit_solve(
    solver: Solver,
    indices: Any,
    plan: Any,
    b: jax.Array,
    values: jax.Array,
    *state: jax.Array,
    transpose: bool,
    policy: Policy,
) -> tuple[jax.Array, SolveInfo]:
    """`A^-1 b` or `A^-T b`. `indices` holds the pattern's rows and then its columns."""
    options = {"solver": solver, "transpose": transpose, "policy": policy}
    x, *info = _solve_p(indices, plan, b, values, *state, **options)
    return x, SolveInfo(*(jnp.squeeze(field, -1) for field in info))


def _solve_eagerly(*operands: Any, policy: Policy, **options: Any) -> list[jax.Array]:
    # An array that is spread over several hosts cannot be read on one of them.
    is_readable = all(getattr(operand, "is_fully_addressable", True) for operand in operands)
    if policy not in (Policy.RAISE, Policy.WARN) or not is_readable:
        return _solve_p.run_compiled(*operands, policy=policy, **options)
    results = _solve_p.run_compiled(*operands, policy=Policy.NAN, **options)
    report_now(np.asarray(results[1])[..., 0], policy)
    return results


def _solve_compiled(
    indices: Any, *operands: Any, solver: Solver, transpose: bool, policy: Policy
) -> Sequence[jax.Array]:
    results = solver.apply(*operands, transpose=transpose, policy=policy)
    if policy is not Policy.RAISE:
        return results
    # Every result depends on the check, so XLA cannot drop it while any is used.
    passed = raise_when_run(results[1][..., 0])
    return [jnp.where(passed, result, jnp.zeros_like(result)) for result in results]


def _solve_jvp(
    primals: Any, tangents: Any, *, solver: Solver, transpose: bool, policy: Policy
) -> tuple[list[Any], list[Any]]:
    indices, plan, b, values, *state = primals
    db, dvalues = tangents[2:4]
    state = state or prepare(solver, plan, values)

    def solve(rhs: jax.Array, policy: Policy) -> list[jax.Array]:
        options = {"solver": solver, "transpose": transpose, "policy": policy}
        return _solve_p(indices, plan, rhs, values, *state, **options)

    x, status, *_ = results = solve(b, policy)
    result_tangents: list[Any] = [
        ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results
    ]
    rhs = db
    if type(dvalues) is not ad.Zero:
        if policy is Policy.KEEP:
            x = jnp.where(status > LAST_OK, jnp.nan, x)
        options = {"transpose": transpose, "zero_absorbs": True}
        change = matvec(indices, -x, dvalues, length=x.shape[-1], **options)
        rhs = change if type(db) is ad.Zero else db + change
    if type(rhs) is not ad.Zero:
        result_tangents[0] = _spoil_p(solve(rhs, Policy.DERIVATIVE)[0], status)[0]
    return results, result_tangents


def _solve_transpose(
    cotangents: Any, *operands: Any, solver: Solver, transpose: bool, policy: Policy
) -> list[Any]:
    indices, plan, _, *matrix = operands
    if any(map(ad.is_undefined_primal, matrix)):
        raise ValueError("a solve is linear in b only, so it cannot be transposed in A")
    result: list[Any] = [None] * len(operands)
    if type(cotangents[0]) is not ad.Zero:
        options = {"solver": solver, "transpose": not transpose, "policy": Policy.DERIVATIVE}
        result[2] = _solve_p(indices, plan, cotangents[0], *matrix, **options)[0]
    return result


_solve_p = BatchedPrimitive("jax_sla_solve", solution_types, tables=2, vectors=1)
_solve_p.def_impl(_solve_eagerly)
mlir.register_lowering(_solve_p, mlir.lower_fun(_solve_compiled, multiple_results=True))
ad.primitive_jvps[_solve_p] = _solve_jvp
ad.primitive_transposes[_solve_p] = _solve_transpose


def _spoil(tangent: jax.Array, status: jax.Array) -> list[jax.Array]:
    """A derivative through a failed solve is NaN unless it is zero: linear, and self-adjoint."""
    return [jnp.where((status > LAST_OK) & (tangent != 0), tangent * jnp.nan, tangent)]


def _spoil_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _spoil_p(*primals), _spoil_p(ad.instantiate_zeros(tangents[0]), primals[1])


def _spoil_transpose(cotangents: Any, tangent: Any, status: Any) -> list[Any]:
    return [None if type(cotangents[0]) is ad.Zero else _spoil_p(cotangents[0], status)[0], None]


_spoil_p = BatchedPrimitive(
    "jax_sla_spoil", lambda tangent, _: [(tangent.shape[-1], tangent.dtype)], tables=0, vectors=2
)
mlir.register_lowering(_spoil_p, mlir.lower_fun(_spoil, multiple_results=True))
ad.primitive_jvps[_spoil_p] = _spoil_jvp
ad.primitive_transposes[_spoil_p] = _spoil_transpose
