"""Starts and lengths as users give them, checked at full width before they are narrowed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import check_integers, is_traced, on_host
from jax_sla._native.batches import gathered

INT32_MAX = 2**31 - 1


def as_integers(name: str, value: Any, stays_sharded: bool = False) -> Any:
    """A vector of integers, exactly as given: a NumPy array, or a tracer if they are traced."""
    if not is_traced(value):
        return _exact_integers(name, value)
    if isinstance(value, list | tuple):
        if any(isinstance(item, list | tuple) for item in value):
            raise ValueError(f"{name} must be a flat list of integers")
        # Stacking them as they are would wrap wide constants.
        widest = jax.dtypes.canonicalize_dtype(np.int64)
        items = (item[None] if isinstance(item, jax.Array) else [item] for item in value)
        return jnp.concatenate([saturated(as_integers(name, item), widest) for item in items])
    array = jnp.asarray(value)
    _require_vector(name, array)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} has dtype {array.dtype}; use integers")
    return array if stays_sharded else gathered(array, 1)


def as_integer_table(name: str, value: Any) -> Any:
    """Integers of any shape, exactly as given: a NumPy array, or a tracer if any is traced."""
    if not is_traced(value):
        table = on_host(name, value)
        check_integers(name, table)
        return table
    leaves = jax.tree.leaves(value)
    constants = [np.asarray(leaf) for leaf in leaves if not is_traced(leaf)]
    for each in (*constants, *filter(is_traced, leaves)):
        check_integers(name, each)
    dtype = jnp.result_type(int, *(leaf for leaf in leaves if not isinstance(leaf, int)))
    for each in constants:
        if (misfits := each[(each < jnp.iinfo(dtype).min) | (each > jnp.iinfo(dtype).max)]).size:
            raise ValueError(
                f"{name} mixes traced values with {misfits[0]}, which does not fit their dtype "
                f"{dtype}; use numbers that do"
            )
    return jnp.asarray(value, dtype)


def saturated(array: Any, dtype: Any) -> Any:
    """A copy in `dtype`. A value that does not fit is clipped, so it cannot wrap to a valid one."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if array.dtype == object:
        return array.clip(least, most).astype(dtype)
    if (given := jnp.iinfo(array.dtype)).max > most:
        array = array.clip(*np.array([max(given.min, least), most], array.dtype))
    return array.astype(dtype)


def as_row_counts(name: str, value: Any, stays_sharded: bool = False) -> Any:
    """`as_integers` in int32. Concrete entries that are negative or do not fit are refused."""
    array = as_integers(name, value, stays_sharded)
    if not is_traced(array):
        refuse_first(
            (array < 0) | (array > INT32_MAX),
            lambda i: f"{name}[{i}] is {array[i]}; use integers from 0 to {INT32_MAX}",
        )
    return saturated(array, np.int32)


def as_member_lengths(
    name: str, value: Any, members: int, rows: int, stays_sharded: bool = False
) -> Any:
    """`as_row_counts`, one for each member of a padded batch. Concrete ones must fit its rows."""
    lengths = as_row_counts(name, value, stays_sharded)
    if len(lengths) != members:
        raise ValueError(
            f"{name} has {len(lengths)} entries; give one for each of {members} members"
        )
    refuse_longer(name, lengths, rows, f"the padded length {rows}")
    return lengths


def refuse_longer(name: str, lengths: Any, most: int, limit: str) -> None:
    """Raises if a concrete length exceeds `most`. Traced lengths are checked on the device."""
    if not is_traced(lengths):
        refuse_first(lengths > most, lambda i: f"{name}[{i}] is {lengths[i]}, over {limit}")


def refuse_first(is_bad: np.ndarray, describe: Callable[[int], str]) -> None:
    if is_bad.any():
        raise ValueError(describe(int(is_bad.argmax())))


def on_device(array: Any) -> jax.Array:
    """Concrete values stay concrete inside jit, so that later calls can still check them."""
    if isinstance(array, jax.Array):
        return array
    with jax.ensure_compile_time_eval():
        return jnp.asarray(array)


def _require_vector(name: str, array: Any) -> None:
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; give a vector, and use vmap for a batch")


def _exact_integers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a flat list of integers") from None
    _require_vector(name, array)
    if array.dtype.kind in "iu":
        return array
    # NumPy makes floats or objects of a list whose integers fit no single dtype.
    items = list(value) if isinstance(value, list | tuple) else array.tolist()
    if others := [i for i, item in enumerate(items) if np.asarray(item).dtype.kind not in "iu"]:
        wrong = [i for i in others if type(items[i]) is not int]
        fractions = [i for i in wrong if isinstance(items[i], float) and items[i] % 1]
        if wrong:
            i = (fractions or wrong)[0]
            raise TypeError(f"{name}[{i}] is {items[i]!r}; use integers")
    return np.array([int(item) for item in items], object)
