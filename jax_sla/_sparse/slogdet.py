"""The log-determinant of a direct factor, differentiable in the values.

`d log det A = trace(A^-1 dA)`, so the gradient is `A^-T` on the pattern: a selected inverse. The
derivative of that needs all of `A^-1`, and so takes a solve for each column.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jax_sla._solving.failure import Policy
from jax_sla._solving.spoil import no_tangent, spoil, stand_in
from jax_sla._sparse.coefficients import OnPattern
from jax_sla._sparse.direct.determinant import determinant
from jax_sla._sparse.direct.factorisation import Factorisation
from jax_sla._sparse.dispatch import Systems
from jax_sla._sparse.entries import constant
from jax_sla._status import LAST_OK, SolveInfo

_COLUMNS_AT_ONCE = 32


@functools.partial(jax.jit, static_argnums=(0, 3))
def slogdet(
    task: Factorisation, values: jax.Array, state: tuple[jax.Array, ...], policy: Policy
) -> tuple[tuple[jax.Array, jax.Array], SolveInfo]:
    results = _determinant(task, policy, False, values, state)
    sign, log_size, status, pivoted = (jnp.squeeze(each, -1) for each in results)
    return (sign, log_size), SolveInfo(
        status,
        jnp.zeros_like(status),
        jnp.zeros_like(log_size),
        pivoted,
        jnp.full_like(log_size, jnp.inf),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _determinant(
    task: Factorisation, policy: Policy, with_gradient: bool, values: jax.Array, state: Any
) -> list[jax.Array]:
    sign, log_size, status, *rest = determinant(task, values, *state, with_gradient=with_gradient)
    if policy is not Policy.KEEP:
        sign, log_size = (jnp.where(status > LAST_OK, jnp.nan, each) for each in (sign, log_size))
    return [sign, log_size, status, *rest]


@functools.partial(_determinant.defjvp, symbolic_zeros=True)
def _determinant_jvp(
    task: Factorisation, policy: Policy, with_gradient: bool, primals: Any, tangents: Any
) -> Any:
    (values, state), dvalues = primals, tangents[0]
    if isinstance(dvalues, SymbolicZero):  # the state has no derivative
        results = _determinant(task, policy, with_gradient, values, state)
        return results, no_tangent(results)
    *results, gradient = _determinant(task, policy, True, values, state)
    sign, _, status, _ = results
    failed = status > LAST_OK
    change = (stand_in(gradient, failed) * dvalues).sum(-1, keepdims=True)
    changes = no_tangent(results)
    changes[1] = spoil(change.real, status)
    if jnp.iscomplexobj(sign):
        changes[0] = spoil(jnp.where(failed, 1, sign) * (change - change.conj()) / 2, status)
    if not with_gradient:
        return results, changes
    by_solves = functools.partial(_gradient_by_solves, task, state)
    return [*results, gradient], [*changes, jax.jvp(by_solves, (values,), (dvalues,))[1]]


def _gradient_by_solves(task: Factorisation, state: Any, values: jax.Array) -> jax.Array:
    assert task.pattern is not None
    n, width = task.shape[0], min(task.shape[0], _COLUMNS_AT_ONCE)
    if n == 0:
        return values
    systems = Systems(OnPattern(values, task.pattern), task.method, state)
    row, col = constant(task.pattern.row), constant(task.pattern.col)

    @jax.checkpoint
    def fill(gradient: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
        units = jax.nn.one_hot(
            block * width + np.arange(width, dtype=np.int32), n, dtype=values.dtype, axis=0
        )
        columns, _ = systems.solve(units, Policy.NAN, columns=True)
        return jnp.where(row // width == block, columns[..., col, row % width], gradient), None

    return jax.lax.scan(fill, jnp.zeros_like(values), np.arange(-(-n // width), dtype=np.int32))[0]
