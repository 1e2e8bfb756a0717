"""The determinant of a factored matrix, with the gradient of its logarithm, as one primitive."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._direct import dense
from jax_sla._direct.choice import choose_form
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.solver import with_plan_for
from jax_sla._matrix.thread_blocks import share_of
from jax_sla._native.backends import NATIVE, lower_by_backend
from jax_sla._native.ffi_lowering import ffi_rule
from jax_sla._native.jax_lowering import jax_rule, local_jax_rule
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._status import NO_FACTOR


def determinant(
    task: Factorisation, values: jax.Array, *state: jax.Array, with_gradient: bool
) -> list[jax.Array]:
    """The sign, the logarithm of the size, the status, `pivoted`, the error, and any gradient."""
    return _determinant_p(task.plan, values, *state, task=task, with_gradient=with_gradient)


def determinant_types(values: Any, *_: Any, with_gradient: bool, **__: Any) -> list[Any]:
    real = np.finfo(values.dtype).dtype
    scalars = values.dtype, real, np.int32, np.bool_, real
    return [(1, dtype) for dtype in scalars] + [(values.shape[-1], values.dtype)] * with_gradient


def _lower(backend: str, ctx: Any, *operands: Any, task: Factorisation, with_gradient: bool) -> Any:
    def densely(_: Any, values: jax.Array, *__: Any) -> list[jax.Array]:
        return dense.determinant(task, values, with_gradient)

    def in_blocks(_: Any, values: jax.Array, *__: Any) -> list[jax.Array]:
        """The CPU's dense factor has no determinant, so the blocked kernels make their own."""
        blocked = task.implemented("blocked")
        empty = jnp.full_like(values, NO_FACTOR, shape=(*values.shape[:-1], blocked.stored_size))
        return determinant(blocked, values, empty, with_gradient=with_gradient)

    members, dtype = share_of(ctx, ctx.avals_in[1]), ctx.avals_in[1].dtype
    form = choose_form(task, backend, members, dtype, is_stored=True)
    if backend != NATIVE:
        dense.refuse_if_too_large(task, members, dtype)
        return local_jax_rule(densely)(ctx, *operands)
    if task.is_dense:
        return jax_rule(in_blocks)(ctx, *operands)
    return _ON_CPU(*with_plan_for(form, task, ctx, *operands), task=task)


_determinant_p = BatchedPrimitive(
    "jax_sla_direct_determinant", determinant_types, tables=1, vectors=2
)
_ON_CPU = ffi_rule(_determinant_p, lambda task: {"structure": np.int64(task.structure)})
lower_by_backend(_determinant_p, _lower)
