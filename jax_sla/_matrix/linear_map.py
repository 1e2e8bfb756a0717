"""Linear maps on one vector, and `over_batch`, which runs code for one system on a batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

VectorFunction = Callable[[jax.Array], jax.Array]


class LinearMap(NamedTuple):
    """A linear function and its transpose, which is not conjugated."""

    forward: VectorFunction
    backward: VectorFunction

    def __call__(self, vector: jax.Array) -> jax.Array:
        return self.forward(vector)

    @classmethod
    def diagonal(cls, entries: Any) -> "LinearMap":
        return cls(lambda v: entries * v, lambda v: entries * v)

    def transposed(self, transpose: bool = True) -> "LinearMap":
        return LinearMap(self.backward, self.forward) if transpose else self

    def conjugated(self) -> "LinearMap":
        return LinearMap(
            lambda v: self.forward(v.conj()).conj(), lambda v: self.backward(v.conj()).conj()
        )

    def adjoint(self) -> "LinearMap":
        return self.transposed().conjugated()

    def __matmul__(self, first: "LinearMap") -> "LinearMap":
        return LinearMap(lambda v: self(first(v)), lambda v: first.backward(self.backward(v)))


IDENTITY = LinearMap(lambda v: v, lambda v: v)


def scattering(row: Any, col: Any, values: jax.Array, shape: tuple[int, int]) -> LinearMap:
    """Products by a gather and a scatter. An index outside the shape makes no entry."""

    def product(target: Any, source: Any, length: int, x: jax.Array) -> jax.Array:
        if 0 in shape:
            return jnp.zeros(length, x.dtype)
        picked = x.at[source].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        return jax.ops.segment_sum(values * picked, target, length)

    return LinearMap(
        functools.partial(product, row, col, shape[0]),
        functools.partial(product, col, row, shape[1]),
    )


def over_batch(
    function: Callable[..., Any],
    first: jax.Array,
    *others: jax.Array,
    mesh_axes: Sequence[Any] = (),
) -> Any:
    """Maps a function of flat arrays over the batch axes of `first`.

    The others have the same rank. Where they have size 1, the function sees them unbatched, so
    work on a shared matrix is done once. `mesh_axes` may name those that split each batch axis.
    """
    if first.ndim == 1:
        return function(first, *others)
    axes = [None if other.shape[0] == 1 else 0 for other in others]
    operands = [other[0] if other.shape[0] == 1 else other for other in others]
    inner = functools.partial(over_batch, function, mesh_axes=mesh_axes[1:])
    names = (mesh_axes and mesh_axes[0]) or None
    return jax.vmap(inner, (0, *axes), spmd_axis_name=names)(first, *operands)
