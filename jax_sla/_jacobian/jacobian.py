"""`jacobian`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jax_sla._arguments import as_dtype, as_numbers, inexact_dtype, is_traced
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._jacobian.recovery import (
    Products,
    coloured_products,
    irregular,
    missed_row,
    read_values,
)
from jax_sla._native.batches import vary_like
from jax_sla._sparse.matrix import SparseMatrix
from jax_sla._sparse.pattern import Pattern, check_pattern


def jacobian(f: Callable[[Any], Any], x: Any, pattern: Pattern) -> SparseMatrix:
    """The Jacobian of `f` at `x`, from a few coloured JVPs. No dense matrix is formed.

    It is differentiable in `x` and in what `f` closes over. If the Jacobian has an entry outside
    `pattern`, all values are NaN; outside any transformation, that is a `ValueError`.

    Args:
        f: A function of `x` alone. If `x` is complex, it must be holomorphic.
        x: An array or a pytree of arrays. It and the result of `f` are numbered as by
            `jax.flatten_util.ravel_pytree`.
        pattern: Where the Jacobian may be nonzero, with a row for each number in `f(x)`. The first
            of any duplicates takes the whole value.
    """
    if not callable(f):
        raise TypeError(f"f must be a function of x, not {type(f).__name__}")
    check_pattern(pattern)
    x = jax.tree.map(_as_inexact, x)
    inputs = FlatLayout.of("x", x)

    def flat_function(vector: jax.Array) -> jax.Array:
        result = jax.tree.map(jnp.asarray, f(inputs.unflatten(vector)))
        return FlatLayout.of("f(x)", result).flatten(result)

    point = inputs.flatten(x)
    traced, result = jax.make_jaxpr(flat_function, return_shape=True)(point)
    if pattern.shape != (result.size, point.size):
        raise ValueError(
            f"pattern has shape {pattern.shape}, but f maps {point.size} numbers to "
            f"{result.size}; give it shape {(result.size, point.size)}"
        )
    if point.dtype.kind == "c" and result.dtype.kind != "c":
        raise TypeError(
            f"x is {point.dtype} and f(x) is {result.dtype}, so f is not holomorphic; pass the "
            "real and imaginary parts of x as real arrays"
        )
    if 0 in pattern.shape:
        return SparseMatrix(pattern, jnp.zeros(0, result.dtype))
    arguments: Any = traced.jaxpr, pattern, point, *traced.consts
    values = _values(*arguments)
    if not is_traced(values) and np.isnan(values).all():
        _refuse_missed_row(_products(*arguments), pattern, point.dtype)
    return SparseMatrix(pattern, values)


def _refuse_missed_row(products: Products, pattern: Pattern, dtype: np.dtype) -> None:
    if (row := int(missed_row(products, pattern, dtype))) >= 0:
        or_else = ", or f is not holomorphic" if dtype.kind == "c" else ""
        raise ValueError(
            f"pattern lacks an entry in row {row} of the Jacobian{or_else}; add every column "
            f"that number {row} of f(x) depends on"
        )


def _as_inexact(leaf: Any) -> jax.Array:
    array = as_numbers("x", leaf, "an array or a pytree of arrays")
    return as_dtype(array, inexact_dtype(array))


def _products(jaxpr: Any, pattern: Pattern, x: jax.Array, *captured: Any) -> Products:
    def product(v: jax.Array) -> jax.Array:
        return jax.jvp(lambda x: jax.core.eval_jaxpr(jaxpr, captured, x)[0], (x,), (v,))[1]

    return coloured_products(product, x, pattern)


def _nan_if_missed(products: Products, pattern: Pattern, x: jax.Array) -> jax.Array:
    """A factor rather than a choice, so that it spoils derivatives too."""
    is_missed = missed_row(products, pattern, x.dtype) >= 0
    return jnp.where(is_missed, jnp.nan, 1).astype(products.forward.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _values(jaxpr: Any, pattern: Pattern, x: jax.Array, *captured: Any) -> jax.Array:
    products = _products(jaxpr, pattern, x, *captured)
    return read_values(products, pattern) * _nan_if_missed(products, pattern, x)


def _values_jvp(jaxpr: Any, pattern: Pattern, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """An entry that is missing may be zero here and yet have a slope, so slopes are checked too."""
    moving = {
        k: primal
        for k, (primal, tangent) in enumerate(zip(primals, tangents, strict=True))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def products_at(moved: Any) -> Products:
        return _products(jaxpr, pattern, *map(moved.get, range(len(primals)), primals))

    products, change = jax.linearize(products_at, moving)
    direction = {
        k: vary_like(jnp.asarray(irregular(jnp.shape(each), each.dtype, seed=1 + k)), each)
        for k, each in moving.items()
    }
    guard = _nan_if_missed(products, pattern, primals[0])
    slope_guard = guard * _nan_if_missed(change(direction), pattern, primals[0])
    slopes = read_values(change({k: tangents[k] for k in moving}), pattern)
    return read_values(products, pattern) * guard, slopes * slope_guard


_values.defjvp(_values_jvp, symbolic_zeros=True)
