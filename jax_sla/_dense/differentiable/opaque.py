"""Plain JAX code as one primitive, which transformations and promotion settings do not enter."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive


def opaque(
    function: Callable[..., Sequence[jax.Array]],
    count: int,
    types: Callable[..., Sequence[tuple[int, Any]]],
) -> Callable[..., list[jax.Array]]:
    """`function` of `count` batches of matrices, with its results flattened to `[..., length]`.

    `types(dtype, *shapes)` gives their lengths and dtypes. There is no derivative.
    """

    def on_flat(*flat: jax.Array, shapes: Any) -> list[jax.Array]:
        results = function(*map(unflatten, flat, shapes))
        return [flatten(each, each.ndim - flat[0].ndim + 1) for each in results]

    def call(*matrices: jax.Array) -> list[jax.Array]:
        flat = (flatten(jax.lax.stop_gradient(each), 2) for each in matrices)
        return primitive(*flat, shapes=tuple(each.shape[-2:] for each in matrices))

    primitive = BatchedPrimitive(
        f"jax_sla_{function.__name__.strip('_')}",
        lambda first, *_, shapes: types(first.dtype, *shapes),
        tables=0,
        vectors=count,
    )
    lower_to_jax(primitive, on_flat)
    return call
