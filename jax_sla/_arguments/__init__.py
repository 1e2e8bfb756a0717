"""Checks and conversions for the arrays and flags that users pass."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments.narrowing import Scales, check_range, is_narrowed, made_from

_SOLVE_DTYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
_NUMBERS = "a dense array of numbers"


def as_numbers(name: str, value: Any, wanted: str = _NUMBERS, scales: Scales = np.max) -> jax.Array:
    """`value` as a JAX array. `scales` says which numbers are too small to matter."""
    array = checked_numbers(name, value, wanted, scales)
    return array if isinstance(array, jax.Array) else made_from(_on_device(array), array)


def _on_device(array: np.ndarray) -> jax.Array:
    """Large arrays avoid `jnp.asarray`, which is quicker but keeps a program for each new shape."""
    if array.size < 64 or not jax.sharding.get_abstract_mesh().empty:
        return jnp.asarray(array)
    return jax.device_put(array.astype(jax.dtypes.canonicalize_dtype(array.dtype)))


def checked_numbers(name: str, value: Any, wanted: str = _NUMBERS, scales: Scales = np.max) -> Any:
    """`value` as a JAX or NumPy array. Integers too wide for JAX become floats, and do not wrap."""
    given = type(value).__name__
    if isinstance(value, list | tuple) and any(
        isinstance(item, jax.Array) for item in jax.tree.leaves(value)
    ):
        value = jnp.asarray(value)
    if not isinstance(value, jax.Array):
        host = on_host(name, value)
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
    if is_narrowed(value):
        check_range(name, value, scales)
    return value


def on_host(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as problem:
        raise ValueError(f"{name} must be a rectangular array: {problem}") from None


def check_integers(name: str, array: Any) -> None:
    # Python integers past 64 bits arrive as objects.
    is_huge = array.dtype == object and all(isinstance(each, int) for each in array.flat)
    if array.size and array.dtype.kind not in "iu" and not is_huge:
        raise TypeError(f"{name} must hold integers, not {array.dtype}; use astype(int)")


def inexact_dtype(*arrays: jax.Array) -> np.dtype:
    """The dtype that JAX promotes the arrays to, with integers made floating."""
    dtype = jnp.result_type(*arrays)
    return dtype if jnp.issubdtype(dtype, jnp.inexact) else jnp.result_type(float)


def floating_dtype(**arrays: jax.Array) -> np.dtype:
    """`inexact_dtype`, which must be one that a solve takes."""
    dtype = inexact_dtype(*arrays.values())
    if dtype not in _SOLVE_DTYPES:
        given = " and ".join(f"{name} has dtype {array.dtype}" for name, array in arrays.items())
        raise TypeError(f"{given}; convert to float32, float64, complex64 or complex128")
    return dtype


def as_dtype(array: jax.Array, dtype: np.dtype) -> jax.Array:
    """`array` with exactly this dtype, never weakly typed."""
    is_exact = isinstance(array, jax.Array) and array.dtype == dtype and not array.weak_type
    return array if is_exact else jnp.asarray(array, dtype)


def as_system_dtype(name: str, array: jax.Array, dtype: np.dtype) -> jax.Array:
    """Converts an array such as `x0`, which takes no part in promotion, to the solve's dtype."""
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise TypeError(
            f"{name} is {array.dtype}, but A and b are {dtype}; make it real, or b complex"
        )
    return as_dtype(array, dtype)


def as_flag(name: str, value: Any) -> bool:
    """`value`, which decides the shape of a program and so cannot be traced."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a Python True or False, not {value!r}")
    return bool(value)


def as_choice(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} is {value!r}; use {listed} or {choices[-1]!r}")
    return value


def as_count(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    """`value`, a concrete integer within the bounds."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a concrete integer, not {value!r}") from None
    if isinstance(value, bool) or not least <= count <= most:
        raise ValueError(f"{name} is {value}; use an integer from {least} to {most}")
    return count


def as_real(name: str, value: Any) -> float:
    """`value`, a concrete real number that is finite."""
    is_number = not is_traced(value) and np.ndim(value) == 0
    if not is_number or not jnp.isdtype(np.asarray(value).dtype, ("integral", "real floating")):
        raise TypeError(f"{name} must be a concrete real number, not {value!r}")
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} is {value}; use a finite number")
    return float(value)


def as_size(name: str, value: Any) -> float:
    """`value`, a concrete real number that is finite and not negative."""
    if (size := as_real(name, value)) < 0:
        raise ValueError(f"{name} is {value}; use a finite number that is not negative")
    return size


def is_traced(*values: Any) -> bool:
    """Whether any of the values, or of their items, is known only to a transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
