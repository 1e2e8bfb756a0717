"""Checks and conversions for the arrays and flags that users pass."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_SOLVE_DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))


def as_numbers(name: str, value: Any, wanted: str = "a dense array of numbers") -> jax.Array:
    """`value` as a JAX array. Integers too wide for JAX become floats instead of wrapping."""
    given = type(value).__name__
    if isinstance(value, list | tuple) and any(
        isinstance(item, jax.Array) for item in jax.tree.leaves(value)
    ):
        value = jnp.asarray(value)
    if not isinstance(value, jax.Array):
        try:
            host = np.asarray(value)
        except ValueError as problem:
            raise ValueError(f"{name} must be a rectangular array: {problem}") from None
        value = host if host.dtype.isnative else host.astype(host.dtype.newbyteorder())
    if not (jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool):
        detail = f" of {value.dtype}" if value.ndim else ""
        raise TypeError(f"{name} must be {wanted}, not {given}{detail}")
    if isinstance(value, jax.Array):
        return value
    if value.dtype.kind in "iu" and value.size:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
        if int(value.min()) < limits.min or int(value.max()) > limits.max:
            value = value.astype(np.float64)
    return jnp.asarray(value)


def floating_dtype(**arrays: jax.Array) -> np.dtype:
    """The dtype that JAX promotes the arrays to, with integers made floating."""
    dtype = jnp.result_type(*arrays.values())
    if not jnp.issubdtype(dtype, jnp.inexact):
        dtype = jnp.result_type(float)
    if dtype not in _SOLVE_DTYPES:
        given = " and ".join(f"{name} has dtype {array.dtype}" for name, array in arrays.items())
        raise TypeError(f"{given}; convert to float32, float64, complex64 or complex128")
    return dtype


def as_dtype(array: jax.Array, dtype: np.dtype) -> jax.Array:
    """`array` with exactly this dtype, never weakly typed."""
    is_exact = isinstance(array, jax.Array) and array.dtype == dtype and not array.weak_type
    return array if is_exact else jnp.asarray(array, dtype)


def as_flag(name: str, value: Any) -> bool:
    """`value`, which decides the shape of a program and so cannot be traced."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a Python True or False, not {value!r}")
    return bool(value)
