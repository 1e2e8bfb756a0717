"""The log-determinant of a direct factor, differentiable in the values.

`d log det A = trace(A^-1 dA)`, so the gradient is `A^-T` on the pattern: a selected inverse. The
derivative of that needs all of `A^-1`, and so takes a solve for each column.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._direct.methods import Direct
from jax_sla._direct.solver import determinant_types
from jax_sla._matrix.entries import constant
from jax_sla._matrix.operators import FixedPattern, OnPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.failed_derivatives import nan_if_failed, stand_in
from jax_sla._solving.failure import Policy
from jax_sla._sparse.systems import Systems
from jax_sla._status import LAST_OK, SolveInfo

_COLUMNS_AT_ONCE = 32


def slogdet(
    method: Direct, pattern: Pattern, values: jax.Array, state: list[jax.Array], policy: Policy
) -> tuple[tuple[jax.Array, jax.Array], SolveInfo]:
    options = {"method": method, "pattern": pattern, "policy": policy}
    results = _slogdet_p(values, *state, **options, with_gradient=False)
    sign, log_size, status, pivoted, error = (jnp.squeeze(each, -1) for each in results)
    info = SolveInfo(status, jnp.zeros_like(status), jnp.zeros_like(error), pivoted, error)
    return (sign, log_size), info


def _filled_determinant(
    *arrays: jax.Array, method: Direct, pattern: Pattern, policy: Policy, with_gradient: bool
) -> list[jax.Array]:
    solver, *_ = method._solver(FixedPattern(pattern.shape), pattern)
    sign, log_size, status, *rest = solver.determinant(*arrays, with_gradient=with_gradient)
    if policy is not Policy.KEEP:
        sign, log_size = (jnp.where(status > LAST_OK, jnp.nan, each) for each in (sign, log_size))
    return [sign, log_size, status, *rest]


def _slogdet_jvp(primals: Any, tangents: Any, *, with_gradient: bool, **options: Any) -> Any:
    (values, *state), dvalues = primals, tangents[0]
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
    by_solves = functools.partial(_gradient_by_solves, options["method"], options["pattern"], state)
    return [*results, gradient], [*changes, jax.jvp(by_solves, (values,), (dvalues,))[1]]


def _zero_tangents(results: list[jax.Array]) -> list[Any]:
    return [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]


def _gradient_by_solves(
    method: Direct, pattern: Pattern, state: Any, values: jax.Array
) -> jax.Array:
    n, width = pattern.shape[0], min(pattern.shape[0], _COLUMNS_AT_ONCE)
    if n == 0:
        return values
    systems = Systems(OnPattern(values, pattern), method, state)
    row, col = constant(pattern.row), constant(pattern.col)

    @jax.checkpoint
    def fill(gradient: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
        units = jax.nn.one_hot(
            block * width + np.arange(width, dtype=np.int32), n, dtype=values.dtype, axis=0
        )
        columns, _ = systems.solve(units, Policy.NAN, columns=True)
        return jnp.where(row // width == block, columns[..., col, row % width], gradient), None

    return jax.lax.scan(fill, jnp.zeros_like(values), np.arange(-(-n // width), dtype=np.int32))[0]


# The rule belongs to a primitive, since JAX may drop a `custom_jvp` under scan and checkpoint.
_slogdet_p = BatchedPrimitive("jax_sla_slogdet", determinant_types, tables=0, vectors=None)
lower_to_jax(_slogdet_p, _filled_determinant)
ad.primitive_jvps[_slogdet_p] = _slogdet_jvp
