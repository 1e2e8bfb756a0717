"""`jacobian`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, inexact_dtype, is_traced
from jax_sla._jacobian.alarm import alarm
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._jacobian.recovery import Products, coloured_products, missed_row, read_values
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
    products_at = functools.partial(_products, traced.jaxpr, pattern)
    products = products_at(point, *traced.consts)
    values = read_values(products, pattern) + alarm(
        products_at, pattern, jax.lax.stop_gradient(products), point, *traced.consts
    )
    if not is_traced(values) and np.isnan(values).all():
        _refuse_missed_row(products, pattern, point.dtype)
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
