"""Checks on the matrices that users pass to `sla.dense`."""

from typing import Any

import jax

from jax_sla._arguments import as_choice, as_dtype, as_numbers, floating_dtype
from jax_sla._arguments.narrowing import dense_scales


def as_matrices(name: str, value: Any, *, square: bool = False) -> jax.Array:
    """`value` as an array `[..., m, n]`, still in its own dtype."""
    array = as_numbers(name, value, scales=dense_scales)
    wanted = "square matrices [..., n, n]" if square else "matrices [..., m, n]"
    if array.ndim < 2 or (square and array.shape[-1] != array.shape[-2]):
        raise ValueError(f"{name} has shape {array.shape}; pass {wanted}, with batch axes first")
    return array


def width_of_q(mode: Any, complete: int, a: jax.Array) -> int:
    """How many orthonormal vectors the `mode` of a QR or RQ factorisation of `a` asks for."""
    is_complete = as_choice("mode", mode, "reduced", "complete") == "complete"
    return complete if is_complete else min(a.shape[-2:])


def promote(**arrays: jax.Array) -> list[jax.Array]:
    """The arrays in the one floating dtype that JAX promotes them to."""
    dtype = floating_dtype(**arrays)
    return [as_dtype(array, dtype) for array in arrays.values()]
