"""Derivatives through a failed solve: NaN, unless the tangent or cotangent is zero.

That lets a caller mask a failed system. Its x is NaN, and zero times NaN would still be NaN. So the
derivative rule works on a finite stand-in for x, and then puts NaN wherever the result is not zero.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from jax_sla._native.primitive import BatchedPrimitive, like_first
from jax_sla._status import LAST_OK


def stand_in(vector: jax.Array, failed: jax.Array) -> jax.Array:
    """`vector`, or where its system has failed, numbers that no ordinary matrix annihilates."""
    irregular = 2 + jnp.cos(jnp.arange(vector.shape[-1], dtype=vector.real.dtype))
    return jnp.where(failed, irregular.astype(vector.dtype), vector)


def nan_if_failed(tangent: jax.Array, status: jax.Array) -> jax.Array:
    """NaN where the system has failed and the tangent is not zero. It is its own transpose."""
    return _nan_if_failed_p(tangent, status)[0]


def nan_where_failed(result: jax.Array, status: jax.Array) -> jax.Array:
    """`result` with NaN for each failed system, and with `nan_if_failed` on its derivatives."""
    return nan_if_failed(result, status) + jnp.where(status > LAST_OK, jnp.nan, 0).astype(
        result.dtype
    )


def with_failed_derivatives(x: jax.Array, status: jax.Array, inputs: Sequence[Any]) -> jax.Array:
    """`x`. If it has failed, its derivative in each input is NaN, unless a caller masks it."""
    zero = jnp.zeros((), x.real.dtype)
    for each in filter(is_inexact, inputs):
        change = jnp.where(jnp.isfinite(each), each - jax.lax.stop_gradient(each), 0).ravel()
        change *= stand_in(jax.lax.stop_gradient(change), jnp.bool_(True))
        zero += (change.real + change.imag).sum().astype(zero.dtype)
    # It is still zero, but none of its derivatives is, at any order.
    zeros = jnp.broadcast_to(jnp.where(status > LAST_OK, jnp.expm1(zero), 0), x.shape).astype(
        x.dtype
    )
    return x + nan_if_failed(zeros * (1 + 1j) if jnp.iscomplexobj(x) else zeros, status[None])


def is_inexact(array: Any) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact)


def _nan_if_failed(tangent: jax.Array, status: jax.Array) -> list[jax.Array]:
    return [jnp.where((status > LAST_OK) & (tangent != 0), tangent * jnp.nan, tangent)]


def _nan_if_failed_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    tangent = ad.instantiate_zeros(tangents[0])
    return _nan_if_failed_p(*primals), _nan_if_failed_p(tangent, primals[1])


def _nan_if_failed_transpose(cotangents: Any, tangent: Any, status: Any) -> list[Any]:
    return [None if type(cotangents[0]) is ad.Zero else nan_if_failed(cotangents[0], status), None]


_nan_if_failed_p = BatchedPrimitive("jax_sla_nan_if_failed", like_first, tables=0, vectors=2)
mlir.register_lowering(_nan_if_failed_p, mlir.lower_fun(_nan_if_failed, multiple_results=True))
ad.primitive_jvps[_nan_if_failed_p] = _nan_if_failed_jvp
ad.primitive_transposes[_nan_if_failed_p] = _nan_if_failed_transpose
