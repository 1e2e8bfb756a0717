"""Derivatives through a failed solve: NaN, unless the tangent or cotangent is zero.

That lets a caller mask a failed system. Its x is NaN, and zero times NaN would still be NaN. So the
derivative rule works on a finite stand-in for x, and then puts NaN wherever the result is not zero.
"""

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
