"""The two bilinear maps on a pattern. Each is the other's transpose, so derivatives stay closed.

matvec:  y[row] += values * x[col]          outer:  values = y[row] * x[col]
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from jax_sla._native.batches import sum_shared_axes
from jax_sla._native.ffi_lowering import lower_to_ffi
from jax_sla._native.primitive import BatchedPrimitive


def matvec(
    indices: Any, x: jax.Array, values: jax.Array, *, length: int, transpose: bool = False
) -> jax.Array:
    """`A x` or `A^T x`, of the given length. `indices` holds all rows and then all columns."""
    return _matvec_p(indices, x, values, length=length, transpose=transpose)[0]


def _outer(indices: Any, y: jax.Array, x: jax.Array) -> jax.Array:
    return _outer_p(indices, y, x, length=len(indices) // 2)[0]


def _result_type(first: Any, second: Any, *, length: int, **_: Any) -> list[tuple[int, Any]]:
    return [(length, first.dtype)]


_matvec_p = BatchedPrimitive("jax_sla_matvec", _result_type, tables=1, vectors=1)
_outer_p = BatchedPrimitive("jax_sla_sampled_outer", _result_type, tables=1, vectors=2)


def _transpose_matvec(
    cotangent: Any, indices: Any, x: Any, values: Any, *, transpose: bool
) -> tuple[Any, Any]:
    if ad.is_undefined_primal(x):
        return matvec(
            indices, cotangent, values, length=x.aval.shape[-1], transpose=not transpose
        ), None
    left, right = (x, cotangent) if transpose else (cotangent, x)
    each = _outer(indices, left, right)
    return None, sum_shared_axes(each, values.aval)


def _transpose_outer(cotangent: Any, indices: Any, y: Any, x: Any) -> tuple[Any, Any]:
    transpose = ad.is_undefined_primal(x)
    known, unknown = (y, x) if transpose else (x, y)
    result = matvec(indices, known, cotangent, length=unknown.aval.shape[-1], transpose=transpose)
    return (None, result) if transpose else (result, None)


def _define_bilinear(primitive: BatchedPrimitive, transpose_rule: Any) -> None:
    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        (indices, a, b), (_, da, db) = primals, tangents
        pairs = [pair for pair in ((da, b), (a, db)) if ad.Zero not in map(type, pair)]
        terms = [primitive(indices, *pair, **params)[0] for pair in pairs]
        return primitive(*primals, **params), [sum(terms[1:], start=terms[0])]

    def transpose(cotangents: Any, *operands: Any, length: int, **params: Any) -> tuple[Any, ...]:
        if type(cotangents[0]) is ad.Zero:
            return None, None, None
        return None, *transpose_rule(cotangents[0], *operands, **params)

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose


def _rows_and_columns(indices: jax.Array) -> list[jax.Array]:
    # The barrier keeps XLA from constant-folding arithmetic on a large table.
    return jnp.split(jax.lax.optimization_barrier(indices), 2)


def portable_matvec(
    indices: Any, x: Any, values: Any, *, length: int, transpose: bool
) -> list[jax.Array]:
    """`matvec` in plain JAX, for devices without a kernel."""
    row, col = _rows_and_columns(indices)[:: -1 if transpose else 1]
    terms = values * x[..., col]
    return [jnp.zeros((*x.shape[:-1], length), x.dtype).at[..., row].add(terms)]


def portable_outer(indices: Any, y: Any, x: Any, *, length: int) -> list[jax.Array]:
    """The sampled outer product in plain JAX, for devices without a kernel."""
    row, col = _rows_and_columns(indices)
    return [y[..., row] * x[..., col]]


_define_bilinear(_matvec_p, _transpose_matvec)
_define_bilinear(_outer_p, _transpose_outer)
lower_to_ffi(_matvec_p, lambda length, **options: options, portable_matvec)
lower_to_ffi(_outer_p, lambda length, **options: options, portable_outer)
