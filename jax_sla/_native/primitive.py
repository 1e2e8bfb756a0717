"""The one kind of primitive in this library: its shapes, batching and sharding.

Operands come in three groups:

- tables: flat index arrays that all systems share;
- vectors: arrays `[*batch, length]`;
- matrices: arrays `[*batch, length]` whose batch axes may have size 1, to be shared.

Every result is `[*batch, length]`. A vmap adds a batch axis, so it stays one call.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, xla
from jax.sharding import NamedSharding, PartitionSpec

# The length and dtype of each result, from the types of the operands after the tables.
ResultTypes = Callable[..., Sequence[tuple[int, Any]]]


class BatchedPrimitive(Primitive):
    """Call it, rather than `bind`, so that batch axes broadcast.

    A kernel needs its matrices in one batch shape. A primitive that is not `native` leaves each
    its own, so that a large shared operand is not copied for the sake of a small batched one.
    With `vectors=None` there are no matrices, however many operands there are.
    """

    multiple_results = True

    def __init__(
        self,
        name: str,
        result_types: ResultTypes,
        *,
        tables: int,
        vectors: int | None,
        native: bool = True,
    ) -> None:
        super().__init__(name)
        self.tables = tables
        self.vectors = sys.maxsize if vectors is None else vectors
        self._native = native
        self._result_types = result_types
        self.def_impl(self.run_compiled)
        self.def_abstract_eval(self._result_avals)
        batching.primitive_batchers[self] = self._vmap

    def __call__(self, *operands: Any, **params: Any) -> list[jax.Array]:
        aligned = align(operands[self.tables :], self.vectors, self._native)
        return self.bind(*operands[: self.tables], *aligned, **params)

    def run_compiled(self, *operands: Any, **params: Any) -> list[jax.Array]:
        """Evaluates the primitive on concrete operands."""
        return xla.apply_primitive(self, *operands, **params)

    def _result_avals(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        # Derived from an operand, so that they keep its sharding and its varying mesh axes.
        model = avals[self.tables]
        return [
            model.update(shape=(*model.shape[:-1], length), dtype=np.dtype(dtype), weak_type=False)
            for length, dtype in self._result_types(*avals[self.tables :], **params)
        ]

    def _vmap(
        self, operands: Sequence[Any], axes: Sequence[int | None], **params: Any
    ) -> tuple[list[jax.Array], list[int]]:
        moved = [
            operand if axis is None else jnp.moveaxis(operand, axis, 0)
            for operand, axis in zip(operands, axes, strict=True)
        ]
        moved[: self.tables] = map(_one_copy, moved[: self.tables])
        results = self(*moved, **params)
        return results, [0] * len(results)


def gathered(array: jax.Array, rank: int) -> jax.Array:
    """With its last `rank` axes whole, if an Explicit mesh shards them."""
    batch, sharding = array.ndim - rank, jax.typeof(array).sharding
    if not any(tuple(sharding.spec)[batch:]):
        return array
    whole = PartitionSpec(*tuple(sharding.spec)[:batch])
    return jax.sharding.reshard(array, sharding.update(spec=whole))


def flatten(array: jax.Array, rank: int) -> jax.Array:
    """Merges the last `rank` axes."""
    batch = array.ndim - rank
    return gathered(array, rank).reshape(*array.shape[:batch], math.prod(array.shape[batch:]))


def unflatten(array: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return array.reshape(*array.shape[:-1], *shape)


def sum_shared_axes(cotangent: jax.Array, matrix: ShapedArray) -> jax.Array:
    """The cotangent of a matrix operand, from one for each system that uses it."""
    axes = [i for i, size in enumerate(matrix.shape) if size != cotangent.shape[i]]
    return cotangent.sum(axes, keepdims=True) if axes else cotangent


def _one_copy(table: Any) -> Any:
    """No caller can map over a table, but a vmap of `lax.cond` broadcasts all its operands."""
    if table.ndim == 1:
        return table
    sharding = jax.typeof(table).sharding
    if any(sharding.spec):
        table = jax.sharding.reshard(table, sharding.update(spec=PartitionSpec()))
    return table[0] if table.shape[0] != 0 else jnp.zeros(table.shape[1:], table.dtype)


def align(operands: Sequence[Any], vectors: int, joint_matrices: bool = True) -> list[Any]:
    """Gives the operands one batch shape, one sharding and one set of varying mesh axes.

    Those after the first `vectors` keep the axes of size 1 that they all have. Without
    `joint_matrices` each keeps its own, and its own varying axes. Each step is an ordinary JAX
    operation, whose transpose sums what it has spread.
    """
    shapes = [operand.shape[:-1] for operand in operands]
    batch = jnp.broadcast_shapes(*shapes)
    sharding = _batch_sharding(operands, len(batch))

    def aligned(position: int, operand: Any) -> Any:
        if position < vectors:
            return vary_like(_spread(operand, batch, sharding), *operands)
        peers = operands[vectors:] if joint_matrices else [operand]
        shared = jnp.broadcast_shapes((1,) * len(batch), *(peer.shape[:-1] for peer in peers))
        return vary_like(_spread(operand, shared, sharding), *(operands if joint_matrices else ()))

    return [aligned(position, operand) for position, operand in enumerate(operands)]


def _batch_sharding(operands: Sequence[Any], rank: int) -> NamedSharding | None:
    """On an Explicit mesh, each batch axis is sharded as the first operand that shards it is."""
    shardings = [jax.typeof(operand).sharding for operand in operands]
    mesh = next((sharding.mesh for sharding in shardings if any(sharding.spec)), None)
    if mesh is None:
        return None
    spec: list[Any] = [None] * rank
    taken: set[Any] = set()
    for operand, sharding in zip(operands, shardings, strict=True):
        for axis, entry in enumerate(tuple(sharding.spec)[:-1], rank + 1 - operand.ndim):
            names = set(entry if isinstance(entry, tuple) else [entry]) - {None}
            if spec[axis] is None and not names & taken:
                spec[axis] = entry
                taken |= names
    return NamedSharding(mesh, PartitionSpec(*spec))


def _spread(operand: Any, batch: tuple[int, ...], sharding: NamedSharding | None) -> Any:
    """Broadcasts to a batch shape. Axes of size 1, and the last axis, are never sharded."""
    shape = (*batch, operand.shape[-1])
    if sharding is None:
        return operand if operand.shape == shape else jnp.broadcast_to(operand, shape)

    def sharding_for(shape: tuple[int, ...]) -> NamedSharding:
        axes = zip(tuple(sharding.spec)[len(batch) + 1 - len(shape) :], shape[:-1], strict=True)
        spec = (None if size == 1 else entry for entry, size in axes)
        return sharding.update(spec=PartitionSpec(*spec, None))

    if jax.typeof(operand).sharding.spec != sharding_for(operand.shape).spec:
        operand = jax.sharding.reshard(operand, sharding_for(operand.shape))
    if operand.shape == shape:
        return operand
    return jnp.broadcast_to(operand, shape, out_sharding=sharding_for(shape))


def varying_axes(*arrays: Any) -> frozenset[Any]:
    """Inside `shard_map`, the mesh axes that any of the arrays varies over."""
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))


def vary_like(array: Any, *models: Any) -> Any:
    """Inside `shard_map`, makes `array` vary over each mesh axis that any model varies over."""
    missing = varying_axes(*models) - varying_axes(array)
    return jax.lax.pcast(array, tuple(sorted(missing)), to="varying") if missing else array
