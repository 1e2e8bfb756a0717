"""Without `jax_enable_x64`, JAX narrows double precision to single, which has a smaller range too.

Numbers that would leave that range are refused, unless they are too small to matter. Narrowed
arrays are remembered, so that the report on a failed solve can name the likely cause.
"""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

Array = TypeVar("Array")
# Takes the magnitudes of an array's entries, and gives the size that each is measured against.
Scales = Callable[[np.ndarray], Any]

_narrowed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_narrowed(array: Any) -> bool:
    """Whether a JAX array came from wider numbers, or JAX will narrow a NumPy one."""
    if isinstance(array, np.ndarray):
        dtype = array.dtype
        return dtype.kind in "fc" and jax.dtypes.canonicalize_dtype(dtype) != dtype
    return id(array) in _narrowed


def made_from(array: Array, *sources: Any) -> Array:
    """`array`, which counts as narrowed if one of its sources does."""
    if any(map(is_narrowed, sources)):
        _narrowed[id(array)] = array
    return array


def check_range(name: str, array: np.ndarray, scales: Scales) -> None:
    """Raises if narrowing overflows, or flushes to zero more than rounding would have lost."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    limits = np.finfo(dtype)
    parts = abs(np.stack([array.real, array.imag]) if dtype.kind == "c" else array[None])
    if (is_huge := parts > limits.max).any() and (is_huge := is_huge & np.isfinite(parts)).any():
        size, fate = parts[is_huge].max(), "infinite"
    elif (is_tiny := (parts < limits.tiny) & (parts > 0)).any():
        matters = is_tiny & (parts > limits.eps * scales(parts.max(0)))
        if not matters.any():
            return
        size, fate = parts[matters].max(), "zero"
    else:
        return
    raise ValueError(
        f"{name} has a number of size {size:.3g}, which would become {fate} when it is narrowed "
        f"from {array.dtype} to {dtype}; set jax_enable_x64, or change the units"
    )


def row_scales(sizes: np.ndarray) -> Any:
    """The `Scales` for a batch of values whose positions are not known: each member's largest."""
    return np.atleast_1d(sizes).max(-1, keepdims=True)


def dense_scales(sizes: np.ndarray) -> Any:
    """The `Scales` for matrices `[..., m, n]`, from the largest entry of each row and column."""
    if sizes.ndim < 2:
        return sizes.max()
    rows, columns = (sizes.max(axis, keepdims=True) for axis in (-1, -2))
    return _decisive(rows, columns, sizes.shape[-2:])


def sparse_scales(row: np.ndarray, col: np.ndarray, shape: tuple[int, ...]) -> Scales:
    """The same as `dense_scales`, for values `[..., nnz]` at these positions."""

    def peaks(sizes: np.ndarray, index: np.ndarray) -> np.ndarray:
        lines, line = np.unique(index, return_inverse=True)
        found = np.zeros((*sizes.shape[:-1], len(lines)))
        np.maximum.at(found.T, line, sizes.T)
        return found[..., line]

    def scales(sizes: np.ndarray) -> Any:
        if sizes.shape[-1:] != row.shape:  # which the caller refuses
            return sizes.max()
        return _decisive(peaks(sizes, row), peaks(sizes, col), shape)

    return scales


def _decisive(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Picks the scale that matters: a tall matrix can lose a tiny row, a wide one a tiny column."""
    if shape[0] == shape[1]:
        return np.minimum(rows, columns)
    return columns if shape[0] > shape[1] else rows
