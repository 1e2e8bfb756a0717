"""The public function `jacobian`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, inexact_dtype, is_traced
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._jacobian.off_pattern import explanation, nan_if_off_pattern
from jax_sla._jacobian.pattern_check import missed_row
from jax_sla._jacobian.recovery import coloured_products, layout_of, read_values
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import Pattern, check_pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._native.batches import vary_like
from jax_sla._native.warning import warn_when_run


def jacobian(f: Callable[[Any], Any], x: Any, pattern: Pattern) -> SparseMatrix:
    """The Jacobian of `f` at `x`, from a few coloured JVPs. No dense matrix is formed.

    It is differentiable in `x` and in what `f` closes over. If the Jacobian has an entry outside
    `pattern`, all values are NaN, and on a CPU a `SolveWarning` names the row. Outside any
    transformation it is a `ValueError`.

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
    # Inside `shard_map`, the check's seeds will also vary wherever what `f` closes over does.
    if (varying := vary_like(point, *traced.consts)) is not point:
        point, traced = varying, jax.make_jaxpr(flat_function)(varying)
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
    map_at = functools.partial(_derivative, traced.jaxpr)
    linear, layout = map_at(point, *traced.consts), layout_of(pattern)
    products = coloured_products(linear, point, pattern)
    missed = missed_row(
        map_at(*jax.lax.stop_gradient([point, *traced.consts])), point, products, layout
    )
    values = read_values(products, layout)
    refuse = functools.partial(_refuse_missed_row, point.dtype)
    if not is_traced(values, missed):
        refuse(missed)
        return SparseMatrix(pattern, values)
    if not pattern.nnz:  # There is no value to make NaN, and no result for a check to hold up.
        jax.debug.callback(refuse, missed)
        return SparseMatrix(pattern, values)
    missed, zero = warn_when_run(missed, explanation(point.dtype)), np.zeros((), values.dtype)
    flag = nan_if_off_pattern(map_at, pattern, zero, missed, point, *traced.consts)
    return SparseMatrix(pattern, values + flag)


def _refuse_missed_row(dtype: np.dtype, row: jax.Array) -> None:
    if int(row) >= 0:
        raise ValueError(explanation(dtype).format(row))


def _as_inexact(leaf: Any) -> jax.Array:
    array = as_numbers("x", leaf, "an array or a pytree of arrays")
    return as_dtype(array, inexact_dtype(array))


def _derivative(jaxpr: Any, x: jax.Array, *captured: Any) -> VectorFunction:
    def function(x: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(jaxpr, captured, x)[0]

    return lambda v: jax.jvp(function, (x,), (v,))[1]
