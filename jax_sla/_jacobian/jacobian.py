"""The public functions `jacobian` and `hessian`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jax_sla._arguments import is_traced
from jax_sla._jacobian.detection import detected_pattern
from jax_sla._jacobian.flat_function import FlatFunction, derivative
from jax_sla._jacobian.off_pattern import explanation, nan_if_off_pattern
from jax_sla._jacobian.pattern_check import missed_row
from jax_sla._jacobian.recovery import coloured_products, layout_of, read_values
from jax_sla._matrix.analysis import require_room
from jax_sla._matrix.convert import as_pattern
from jax_sla._matrix.derived import derived
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._native.warning import warn_when_run


def jacobian(f: Callable[[Any], Any], x: Any, pattern: Any = None) -> SparseMatrix:
    """The Jacobian of `f` at `x`, from a few coloured JVPs. No dense matrix is formed.

    It is differentiable in `x` and in what `f` closes over. If the Jacobian has an entry outside
    `pattern`, all values are NaN, and on a CPU a `SolveWarning` names the row. Outside any
    transformation it is a `ValueError`.

    Args:
        f: A function of `x` alone. If `x` is complex, it must be holomorphic.
        x: An array or a pytree of arrays. It and the result of `f` are numbered as by
            `jax.flatten_util.ravel_pytree`.
        pattern: Where the Jacobian may be nonzero, with a row for each number in `f(x)`. It may be
            a `Pattern` or a matrix, and by default it is `jacobian_pattern(f, x)`. The first of any
            duplicates takes the whole value.
    """
    function = FlatFunction.of(f, x)
    return _matrix(function, _pattern_for(function, pattern))


def hessian(f: Callable[[Any], Any], x: Any, pattern: Any = None) -> SparseMatrix:
    """The Hessian of `f` at `x`, as the `jacobian` of its gradient, on a symmetric pattern.

    Args:
        f: A function of `x` alone, whose result is a real scalar.
        x: A real array or a pytree of them, numbered as by `jax.flatten_util.ravel_pytree`.
        pattern: As for `jacobian`. It gets any mirror entries that it lacks, so a triangle will do.
    """
    scalar = FlatFunction.of(f, x)
    if scalar.result.size != 1 or "c" in (scalar.point.dtype.kind, scalar.result.dtype.kind):
        raise TypeError(
            f"f maps {scalar.point.dtype} to {scalar.result.size} of {scalar.result.dtype}, "
            "but hessian needs a real x and one real result; sum the results, and pass real and "
            "imaginary parts as real arrays"
        )
    gradient = FlatFunction.of(jax.grad(lambda vector: scalar.at(vector)[0]), scalar.point)
    return _matrix(gradient, _symmetric(_pattern_for(gradient, pattern)))


def _pattern_for(function: FlatFunction, given: Any) -> Pattern:
    if given is None:
        return detected_pattern(function.at, function.point)
    pattern, shape = as_pattern(given), (function.result.size, function.point.size)
    if pattern.shape != shape:
        raise ValueError(
            f"pattern has shape {pattern.shape}, but the derivative maps {shape[1]} numbers to "
            f"{shape[0]}; give it shape {shape}"
        )
    return pattern


@derived
def _symmetric(pattern: Pattern) -> Pattern:
    """The pattern, followed by the mirror entries that it lacks."""
    require_room(pattern, per_line=16, per_entry=32)
    entries = csr_array((np.ones(pattern.nnz, bool), (pattern.row, pattern.col)), pattern.shape)
    row, col = (entries < entries.T).nonzero()
    return Pattern(np.r_[pattern.row, row], np.r_[pattern.col, col], pattern.shape)


def _matrix(function: FlatFunction, pattern: Pattern) -> SparseMatrix:
    jaxpr, point, captured, result = function
    if point.dtype.kind == "c" and result.dtype.kind != "c":
        raise TypeError(
            f"x is {point.dtype} and f(x) is {result.dtype}, so f is not holomorphic; pass the "
            "real and imaginary parts of x as real arrays"
        )
    if 0 in pattern.shape:
        return SparseMatrix(pattern, jnp.zeros(0, result.dtype))
    map_at = functools.partial(derivative, jaxpr)
    linear, layout = map_at(point, *captured), layout_of(pattern)
    products = coloured_products(linear, point, pattern)
    missed = missed_row(map_at(*jax.lax.stop_gradient([point, *captured])), point, products, layout)
    values = read_values(products, layout)
    refuse = functools.partial(_refuse_missed_row, point.dtype)
    if not is_traced(values, missed):
        refuse(missed)
        return SparseMatrix(pattern, values)
    if not pattern.nnz:  # There is no value to make NaN, and no result for a check to hold up.
        jax.debug.callback(refuse, missed)
        return SparseMatrix(pattern, values)
    missed, zero = warn_when_run(missed, explanation(point.dtype)), np.zeros((), values.dtype)
    flag = nan_if_off_pattern(map_at, pattern, zero, missed, point, *captured)
    return SparseMatrix(pattern, values + flag)


def _refuse_missed_row(dtype: np.dtype, row: jax.Array) -> None:
    if int(row) >= 0:
        raise ValueError(explanation(dtype).format(row))
