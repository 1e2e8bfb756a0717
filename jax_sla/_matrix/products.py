"""The two bilinear maps on a pattern. Each is the other's transpose, so derivatives stay closed.

matvec:  y[row] += values * x[col]          outer:  values = y[row] * x[col]

With a `width`, a vector is a flattened matrix with so many columns, and `outer` sums over those.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._checks.extra_precision import precise_sum, sums_of_runs, two_product
from jax_sla._matrix.analysis import kept_with_pattern
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.row_sums import row_sums
from jax_sla._native.batches import flatten, sum_shared_axes, unflatten
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import BatchedPrimitive


def matvec(
    indices: Any,
    x: jax.Array,
    values: jax.Array,
    *,
    length: int,
    transpose: bool = False,
    precise: bool = False,
    pattern: Pattern | None = None,
    width: int = 1,
) -> jax.Array:
    """`A x` or `A^T x`, of the given length. `indices` holds all rows and then all columns.

    If `precise`, sums are formed in twice the working precision, which takes several times as long.
    With the `pattern` of those indices it runs along rows, which is faster, and may have a `width`.
    """
    if pattern is not None:
        indices = sorted_lines(pattern, transpose)
    options = {"precise": precise, "pattern": pattern, "width": width}
    return _matvec_p(indices, x, values, length=length, transpose=transpose, **options)[0]


def times_columns(pattern: Pattern, x: jax.Array, values: jax.Array, precise: bool) -> jax.Array:
    """`A X` for columns `[..., n, k]`, which are not transposed on the way."""
    shape = pattern.shape[0], x.shape[-1]
    options: dict[str, Any] = {"precise": precise, "pattern": pattern, "width": shape[1]}
    y = matvec(pattern._indices, flatten(x, 2), values, length=shape[0] * shape[1], **options)
    return unflatten(y, shape)


def entries_at(source: Any, values: jax.Array) -> jax.Array:
    """`values[..., source]`. XLA's own gather would transpose a batch there and back."""
    indices, one = jnp.pad(source, (0, len(source))), jnp.ones(1, values.dtype)
    options = {"precise": False, "pattern": None, "width": 1}
    return _outer_p(indices, values, one, length=len(source), **options)[0]


def precise_residual(
    indices: Any, b: jax.Array, x: jax.Array, values: jax.Array, *, transpose: bool
) -> jax.Array:
    """`b - A x` or `b - A^T x`, rounded once, as the precise product of `[A, I]` and `[-x, b]`."""
    row, col = _rows_and_columns(indices)[:: -1 if transpose else 1]
    length = b.shape[-1]
    diagonal = jnp.arange(length, dtype=row.dtype)
    wider = jnp.concatenate([row, diagonal, col, x.shape[-1] + diagonal])
    values = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, length)], constant_values=1)
    return matvec(wider, jnp.concatenate([-x, b], -1), values, length=length, precise=True)


def _result_type(first: Any, second: Any, *, length: int, **_: Any) -> list[tuple[int, Any]]:
    return [(length, first.dtype)]


_matvec_p = BatchedPrimitive("jax_sla_matvec", _result_type, tables=1, vectors=1)
_outer_p = BatchedPrimitive("jax_sla_sampled_outer", _result_type, tables=1, vectors=2)


def _transpose_matvec(
    cotangent: Any, indices: Any, x: Any, values: Any, *, transpose: bool, **options: Any
) -> tuple[Any, Any]:
    if ad.is_undefined_primal(x):
        options |= {"length": x.aval.shape[-1], "transpose": not transpose}
        return matvec(indices, cotangent, values, **options), None
    left, right = (x, cotangent) if transpose else (cotangent, x)
    indices = indices if options["pattern"] is None else options["pattern"]._indices
    (each,) = _outer_p(indices, left, right, **options | {"length": len(indices) // 2})
    return None, sum_shared_axes(each, values.aval)


def _transpose_outer(
    cotangent: Any, indices: Any, y: Any, x: Any, **options: Any
) -> tuple[Any, Any]:
    transpose = ad.is_undefined_primal(x)
    known, unknown = (y, x) if transpose else (x, y)
    options |= {"length": unknown.aval.shape[-1], "transpose": transpose}
    result = matvec(indices, known, cotangent, **options)
    return (None, result) if transpose else (result, None)


def define_bilinear_jvp(primitive: BatchedPrimitive) -> None:
    """The product rule, for a primitive that is bilinear in the two operands after its tables."""
    k = primitive.tables

    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        (a, b, *rest), (da, db, *_) = primals[k:], tangents[k:]
        pairs = [pair for pair in ((da, b), (a, db)) if ad.Zero not in map(type, pair)]
        terms = [primitive(*primals[:k], *pair, *rest, **params)[0] for pair in pairs]
        return primitive(*primals, **params), [sum(terms[1:], start=terms[0])]

    ad.primitive_jvps[primitive] = jvp


def define_bilinear(primitive: BatchedPrimitive, transpose_rule: Any) -> None:
    """Both derivative rules. `transpose_rule` gives the cotangents of those two operands."""

    def transpose(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
        results: list[Any] = [None] * len(operands)
        if type(cotangents[0]) is not ad.Zero:
            k = primitive.tables
            results[k : k + 2] = transpose_rule(cotangents[0], *operands, **params)
        return results

    define_bilinear_jvp(primitive)
    ad.primitive_transposes[primitive] = transpose


def _rows_and_columns(indices: Any) -> list[jax.Array]:
    # The barrier keeps XLA from constant-folding arithmetic on a large table.
    return jnp.split(jax.lax.optimization_barrier(indices), 2)


def _as_columns(x: jax.Array, width: int) -> jax.Array:
    """`[..., width, n]`"""
    return unflatten(x, (x.shape[-1] // width, width)).mT


def _sum_precisely(high: jax.Array, low: jax.Array) -> jax.Array:
    high, low = precise_sum((high, jnp.where(jnp.isfinite(low), low, 0)))
    return high + jnp.where(jnp.isfinite(low), low, 0)


def portable_matvec(
    indices: Any,
    x: Any,
    values: Any,
    *,
    length: int,
    transpose: bool,
    precise: bool = False,
    pattern: Pattern | None = None,
    width: int = 1,
) -> list[jax.Array]:
    """`matvec` in plain JAX, for devices without a kernel."""
    row, col = _rows_and_columns(pattern._indices if pattern else indices)
    if transpose:
        row, col = col, row
    if pattern is not None and pattern.nnz:
        factors = values[..., None, :], _as_columns(x, width)[..., col]
        by_row = row_sums(pattern, transpose)
        if precise:
            return [flatten(by_row(_sum_precisely, *two_product(*factors)).mT, 2)]
        return [flatten(by_row(lambda terms: terms.sum(-1), factors[0] * factors[1]).mT, 2)]
    if precise and len(row):
        order = jnp.argsort(row)
        row, (high, low) = row[order], two_product(values[..., order], x[..., col[order]])
        sums = sums_of_runs(row, high, jnp.where(jnp.isfinite(low), low, 0))
        terms = jnp.where(jnp.diff(row, prepend=-1) > 0, sums, 0)  # a row's first has its sum
    else:
        terms = values * x[..., col]
    return [jnp.zeros((*x.shape[:-1], length), x.dtype).at[..., row].add(terms)]


def portable_outer(indices: Any, y: Any, x: Any, *, width: int = 1, **_: Any) -> list[jax.Array]:
    """The sampled outer product in plain JAX, for devices without a kernel."""
    row, col = _rows_and_columns(indices)
    return [(_as_columns(y, width)[..., row] * _as_columns(x, width)[..., col]).sum(-2)]


@kept_with_pattern
def sorted_lines(pattern: Pattern, transpose: bool) -> Table:
    row, col, (m, n) = pattern.row, pattern.col, pattern.shape
    lines = cpu.sorted_lines(col, row, n, m) if transpose else cpu.sorted_lines(row, col, m, n)
    return as_table(lines)


class _NativeOuter(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        return {"width": np.int64(call.params["width"])}


class _NativeMatvec(_NativeOuter):
    """Given a pattern, its table is the compressed rows, not the indices."""

    def attributes(self, call: Call) -> dict[str, Any]:
        flags = {name: call.params[name] for name in ("transpose", "precise")}
        pattern = call.params["pattern"]
        columns = np.int64(pattern.shape[not flags["transpose"]] if pattern else 0)
        return super().attributes(call) | flags | {"by_rows": bool(pattern), "columns": columns}


define_bilinear(_matvec_p, _transpose_matvec)
define_bilinear(_outer_p, _transpose_outer)
lower_by_choice(_matvec_p, [_NativeMatvec(), PlainJax(portable_matvec)])
lower_by_choice(_outer_p, [_NativeOuter(), PlainJax(portable_outer)])
