"""The log-determinant of a direct factor and its gradient, both differentiable in the values.

`d log det A = trace(A^-1 dA)`, so the gradient is `A^-T` on the pattern: a selected inverse.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_sla._direct.solver import DirectSolver, determinant_types
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.failed_derivatives import nan_if_failed, stand_in
from jax_sla._solving.failure import Policy
from jax_sla._sparse.inverse_tangent import inverse_tangent
from jax_sla._status import LAST_OK, SolveInfo


def slogdet(
    solver: DirectSolver, values: jax.Array, state: list[jax.Array], policy: Policy
) -> tuple[tuple[jax.Array, jax.Array], SolveInfo]:
    sign, log_size, *report = _slogdet_p(
        values, *state, solver=solver, policy=policy, with_gradient=False
    )
    return (jnp.squeeze(sign, -1), jnp.squeeze(log_size, -1)), _info(*report)


def transposed_inverse(
    solver: DirectSolver, values: jax.Array, state: list[jax.Array]
) -> tuple[jax.Array, SolveInfo]:
    """`A^-T` at each entry of the pattern, or NaN."""
    options = {"solver": solver, "policy": Policy.NAN, "with_gradient": True}
    _, _, status, pivoted, error, gradient = _slogdet_p(values, *state, **options)
    return gradient, _info(status, pivoted, error)


def _info(*fields: jax.Array) -> SolveInfo:
    status, pivoted, error = (jnp.squeeze(each, -1) for each in jax.lax.stop_gradient(fields))
    return SolveInfo(status, jnp.zeros_like(status), jnp.zeros_like(error), pivoted, error)


def _filled_determinant(
    *arrays: jax.Array, solver: DirectSolver, policy: Policy, with_gradient: bool
) -> list[jax.Array]:
    sign, log_size, status, pivoted, error, *gradient = solver.determinant(
        *arrays, with_gradient=with_gradient
    )
    if policy is not Policy.KEEP:
        numbers = sign, log_size, *gradient
        sign, log_size, *gradient = (jnp.where(status > LAST_OK, jnp.nan, x) for x in numbers)
    return [sign, log_size, status, pivoted, error, *gradient]


def _slogdet_jvp(primals: Any, tangents: Any, *, with_gradient: bool, **options: Any) -> Any:
    values, dvalues = primals[0], tangents[0]
    if type(dvalues) is ad.Zero:  # the state has no derivative
        results = _slogdet_p(*primals, **options, with_gradient=with_gradient)
        return results, _zero_tangents(results)
    *results, gradient = _slogdet_p(*primals, **options, with_gradient=True)
    sign, _, status, *_ = results
    failed = status > LAST_OK
    change = (stand_in(gradient, failed) * dvalues).sum(-1, keepdims=True)
    changes = _zero_tangents(results)
    changes[1] = nan_if_failed(change.real, status)
    if jnp.iscomplexobj(sign):
        turn = jnp.where(failed, 1, sign) * (change - change.conj()) / 2
        changes[0] = nan_if_failed(turn, status)
    if not with_gradient:
        return results, changes
    of_gradient = inverse_tangent(options["solver"], values, dvalues)
    return [*results, gradient], [*changes, nan_if_failed(of_gradient, status)]


def _zero_tangents(results: list[jax.Array]) -> list[Any]:
    return [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]


# The rule belongs to a primitive, since JAX may drop a `custom_jvp` under scan and checkpoint.
_slogdet_p = BatchedPrimitive("jax_sla_slogdet", determinant_types, tables=0, vectors=None)
lower_to_jax(_slogdet_p, _filled_determinant)
ad.primitive_jvps[_slogdet_p] = _slogdet_jvp
