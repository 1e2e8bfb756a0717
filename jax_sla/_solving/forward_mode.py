"""The right-hand side `db - dA x` of a forward-mode derivative, in twice the precision.

Its terms often cancel, as when `dA` is a Laplacian and `x` is nearly constant. The error in `x` can
then outweigh what is left. So one more solve finds that error, and the product takes it in. In
least squares the same goes for the products with `dA^H`.

This only reduces rounding errors. The plain expression is still what JAX differentiates and
transposes, so reverse mode never runs that solve.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._solving.failure import Policy
from jax_sla._solving.lowering import solver_rule


def _refine(
    indices: Any, plan: Any, *operands: Any, solver: Any, transpose: bool, tangent_count: int
) -> list[jax.Array]:
    plain, b, x, is_accurate, *rest = operands
    (dvalues, *db), arrays = rest[:tangent_count], rest[tangent_count:]
    operator = solver.operator
    values, *positions = arrays[: operator.array_count]

    def residual(b: jax.Array, x: jax.Array, values: jax.Array) -> jax.Array:
        batch = jnp.broadcast_shapes(b.shape[:-1], x.shape[:-1])
        b, x = (jnp.broadcast_to(each, (*batch, each.shape[-1])) for each in (b, x))
        return operator.precise_residual(indices, b, x, values, *positions, transpose=transpose)

    r = jnp.where(is_accurate, residual(b, x, values), 0)
    error = solver.apply(plan, r, None, *arrays, transpose=transpose, policy=Policy.DERIVATIVE)[0]
    # A singular matrix may have no solution for this residual.
    error = jnp.where(jnp.isfinite(error), error, 0)
    error = jnp.broadcast_to(error, (*plain.shape[:-1], error.shape[-1]))
    refined = jnp.zeros_like(plain) + sum(db)
    if hasattr(operator, "minus_change"):
        for part in (x, error):
            refined = operator.minus_change(refined, part, values, dvalues, transpose=transpose)
    else:
        refined = residual(refined, x, dvalues)
        refined -= operator.product(indices, error, dvalues, *positions, transpose=transpose)
    return [jnp.where(is_accurate & jnp.isfinite(refined), refined, plain)]


def _refine_jvp(primals: Any, tangents: Any, **options: Any) -> tuple[Any, Any]:
    return refine_p(*primals, **options), [tangents[2]]


def _refine_transpose(cotangents: Any, *operands: Any, **_: Any) -> list[Any]:
    return [None, None, cotangents[0], *[None] * (len(operands) - 3)]


# Operands: indices, plan, the plain `db - dA x`, `b`, `x`, whether `x` is accurate, the tangent of
# the values and any of `b`, and the solve's arrays.
refine_p = BatchedPrimitive(
    "jax_sla_refine_right_hand_side", like_first, tables=2, vectors=1, native=False
)
mlir.register_lowering(refine_p, solver_rule(_refine))
ad.primitive_jvps[refine_p] = _refine_jvp
ad.primitive_transposes[refine_p] = _refine_transpose
