"""Derivatives through a failed solve: NaN, unless the tangent or cotangent is zero.

That is what lets a caller mask a failed system. Its x is NaN, and zero times NaN is NaN, so the
derivative rule works on a finite stand-in and spoils the result instead.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import zero_from_primal
from jax.interpreters import ad, mlir

from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._status import LAST_OK


def stand_in(vector: jax.Array, failed: jax.Array) -> jax.Array:
    """`vector`, or where its system has failed, numbers that no ordinary matrix annihilates."""
    irregular = 2 + jnp.cos(jnp.arange(vector.shape[-1], dtype=vector.real.dtype))
    return jnp.where(failed, irregular.astype(vector.dtype), vector)


def spoil(tangent: jax.Array, status: jax.Array) -> jax.Array:
    """NaN where the system has failed and the tangent is not zero: linear, and self-adjoint."""
    return _spoil_p(tangent, status)[0]


def no_tangent(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: zero_from_primal(leaf, symbolic_zeros=True), tree)


def _spoil(tangent: jax.Array, status: jax.Array) -> list[jax.Array]:
    return [jnp.where((status > LAST_OK) & (tangent != 0), tangent * jnp.nan, tangent)]


def _spoil_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _spoil_p(*primals), _spoil_p(ad.instantiate_zeros(tangents[0]), primals[1])


def _spoil_transpose(cotangents: Any, tangent: Any, status: Any) -> list[Any]:
    return [None if type(cotangents[0]) is ad.Zero else spoil(cotangents[0], status), None]


_spoil_p = BatchedPrimitive(
    "jax_sla_spoil", lambda tangent, _: [(tangent.shape[-1], tangent.dtype)], tables=0, vectors=2
)
mlir.register_lowering(_spoil_p, mlir.lower_fun(_spoil, multiple_results=True))
ad.primitive_jvps[_spoil_p] = _spoil_jvp
ad.primitive_transposes[_spoil_p] = _spoil_transpose
