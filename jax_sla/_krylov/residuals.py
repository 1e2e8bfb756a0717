"""The residual `r = b - A x` of least squares, accurate enough for a derivative.

The derivative multiplies the error of `r` by the square of the condition number. Where `r` is not
far above its own rounding, it is therefore found again in twice the precision. One more solve then
removes the part in the range of `A`, which comes from the rounding of `x`.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._matrix.linear_map import over_batch, scattering
from jax_sla._matrix.operators import TracedPattern
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._solving.failure import Policy


def _refine(indices: Any, plan: Any, *operands: Any, solver: Any, transpose: bool) -> list[Any]:
    residual, b, x, *arrays = operands
    operator, length = solver.operator, b.shape[-1]
    own = arrays[: operator.array_count]

    def is_near_rounding(r: Any, x: Any, values: Any, *rest: Any) -> jax.Array:
        positions = rest[0] if isinstance(operator, TracedPattern) else indices
        row, col = jnp.split(positions, 2)[:: -1 if transpose else 1]
        terms = scattering(row, col, abs(values), (length, len(x)))
        rounding, rows = jnp.finfo(x.dtype).eps * terms(abs(x)), terms(jnp.ones_like(x.real))
        # In dA^H r, a heavy row's error counts for more.
        weights = jnp.stack([jnp.ones_like(rows), rows / rows.max()])
        allowed = tolerances(x.dtype).target_error * (weights * abs(r)).max(-1)
        return (allowed < (weights * rounding).max(-1)).any(keepdims=True)

    def refine() -> jax.Array:
        r = operator.precise_residual(indices, b, x, *own, transpose=transpose)
        r = jnp.where(wanted, r, 0)
        options = {"transpose": transpose, "policy": Policy.DERIVATIVE}
        error = solver.apply(plan, r, None, *arrays, **options)[0]
        r -= operator.product(indices, error, *own, transpose=transpose)
        return jnp.where(wanted, r, residual)

    if 0 in operator.shape:
        return [residual]
    wanted = over_batch(is_near_rounding, residual, x, *own)
    return [jax.lax.cond(wanted.any(), refine, lambda: residual)]


# Operands: indices, plan, the rough residual, b, x, the operator's arrays and any state.
refine_p = BatchedPrimitive(
    "jax_sla_refine_residual", like_first, tables=2, vectors=3, native=False
)
lower_to_jax(refine_p, _refine)
