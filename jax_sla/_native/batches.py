"""Gives arrays the shape `[*batch, length]`, with one sharding and one set of varying mesh axes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.sharding import NamedSharding, PartitionSpec


def gathered(array: jax.Array, rank: int) -> jax.Array:
    """The array with its last `rank` axes replicated, if an Explicit mesh shards them."""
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


def broadcasts_to(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    sizes = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(size in (1, wanted) for size, wanted in sizes)


def sum_shared_axes(cotangent: jax.Array, matrix: ShapedArray) -> jax.Array:
    """The cotangent of a matrix operand, from one for each system that uses it."""
    axes = [i for i, size in enumerate(matrix.shape) if size != cotangent.shape[i]]
    return cotangent.sum(axes, keepdims=True) if axes else cotangent


def align(operands: Sequence[Any], vectors: int, joint_matrices: bool = True) -> list[Any]:
    """Gives the operands one batch shape, one sharding and one set of varying mesh axes.

    The operands after the first `vectors` are matrices, and are not broadcast along a batch axis
    where all of them have size 1. Without `joint_matrices`, each keeps its own batch shape and
    varying axes. Each step is an ordinary JAX operation, so its transpose sums what it has spread.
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


def for_each(function: Callable[..., Any], batch_axes: int) -> Callable[..., Any]:
    """`function` of one member, mapped over leading axes."""
    return functools.reduce(lambda inner, _: jax.vmap(inner), range(batch_axes), function)
