"""Runs code on the devices of a mesh axis, and lays the caller's arrays out for it.

An array with `n` items is padded to `devices * block` of them. Our primitives see it as
`[*batch, devices, block]`. To JAX's transformations the devices are then one more batch axis, which
stays sharded. The code for one system sees it as one flat array, and XLA makes each sum over that
an all-reduce. What needs a device's own tables runs in a `shard_map`.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jax_sla._matrix.linear_map import over_batch
from jax_sla._native.batches import gathered

# The tables tell a program which devices it runs on, even if an empty batch leaves them unused.
on_mesh = functools.partial(jax.jit, keep_unused=True)


@dataclasses.dataclass(frozen=True)
class Devices:
    mesh: AbstractMesh
    axis: Any

    @property
    def count(self) -> int:
        return self.mesh.shape[self.axis]

    @property
    def _current(self) -> AbstractMesh:
        """The mesh, with the types that its axes have here."""
        mesh = jax.sharding.get_abstract_mesh()
        return self.mesh if mesh.empty else mesh

    @property
    def automatic(self) -> AbstractMesh:
        """The mesh as the code for one system sees it."""
        mesh = self._current
        return mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto))

    def in_use(self) -> contextlib.AbstractContextManager[Any]:
        """Makes the mesh current while a caller's arrays are traced."""
        mesh = self._current
        if mesh.shape_tuple != self.mesh.shape_tuple:
            raise ValueError(f"the matrix lies on {self.mesh}, but the current mesh is {mesh}")
        # Lines of devices could then take different steps, and XLA's exchanges wait for all.
        if mesh.manual_axes:
            raise ValueError(
                "a distributed matrix is used inside a shard_map, but splits the work itself; call "
                "it outside, with any batch sharded along the other mesh axes"
            )
        return jax.sharding.use_abstract_mesh(mesh)

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a function on each device's part of flat arrays, and joins its results."""
        spec = PartitionSpec(self.axis)
        options: dict[str, Any] = {"in_specs": spec, "out_specs": spec, "check_vma": False}
        return jax.shard_map(function, mesh=self._current, **options)(*arguments)

    def over_batch(
        self, function: Callable[..., Sequence[jax.Array]], *operands: jax.Array
    ) -> list[jax.Array]:
        """Maps a function of flat arrays over `[*batch, devices, block]`.

        A scalar result gets a copy for each device. Each other axis of the mesh splits the first
        batch axis whose length it divides.
        """

        def flat(*blocks: jax.Array) -> list[jax.Array]:
            return [
                each.reshape(self.count, -1) if each.ndim else jnp.full((self.count, 1), each)
                for each in function(*blocks)
            ]

        if 0 in (batch := operands[0].shape[:-2]):  # on which XLA's partitioner would crash
            members = (jax.ShapeDtypeStruct(x.shape[-2:], x.dtype) for x in operands)
            results = jax.eval_shape(lambda *one: self.over_batch(function, *one), *members)
            return [jnp.zeros((*batch, *each.shape), each.dtype) for each in results]
        left, mesh = list(batch), self._current
        splits: list[tuple[Any, ...]] = [()] * len(left)
        for name in mesh.auto_axes:
            fitting = [k for k, size in enumerate(left) if size % mesh.shape[name] == 0]
            if name != self.axis and fitting:
                left[fitting[0]] //= mesh.shape[name]
                splits[fitting[0]] += (name,)
        arrays = (jax.lax.collapse(each, -2) for each in operands)
        return over_batch(flat, *arrays, mesh_axes=splits)

    def in_blocks(self, array: jax.Array, block: int) -> jax.Array:
        """From `[..., n]` to `[..., devices, block]`."""
        *batch, length = array.shape
        if missing := self.count * block - length:
            array = jnp.pad(gathered(array, 1), [(0, 0)] * len(batch) + [(0, missing)])
        return self.sharded(array, 1).reshape(*batch, self.count, block, **self._typed(array, 1, 2))

    def joined(self, blocks: jax.Array, length: int) -> jax.Array:
        """The inverse of `in_blocks`. JAX cannot shard a length that the count does not divide."""
        *batch, count, block = blocks.shape
        array = blocks.reshape(*batch, count * block, **self._typed(blocks, 2, 1))
        array = self.sharded(array, 1)
        return array if length == count * block else gathered(array, 1)[..., :length]

    def sharded(self, array: jax.Array, rank: int) -> jax.Array:
        """The array, with the first of its last `rank` axes split among the devices."""
        if typed := self._typed(array, rank, rank):
            return jax.sharding.reshard(array, typed["out_sharding"])
        spec = PartitionSpec(*[PartitionSpec.UNCONSTRAINED] * (array.ndim - rank), self.axis)
        return jax.lax.with_sharding_constraint(array, NamedSharding(self._current, spec))

    def _typed(self, array: jax.Array, rank: int, new_rank: int) -> dict[str, Any]:
        """On an Explicit axis, the sharding of a result that keeps the array's batch axes."""
        if self.axis not in self._current.explicit_axes:
            return {}
        batch = tuple(jax.typeof(array).sharding.spec)[: array.ndim - rank]
        free = [None if self.axis in (x if isinstance(x, tuple) else [x]) else x for x in batch]
        spec = PartitionSpec(*free, self.axis, *[None] * (new_rank - 1))
        return {"out_sharding": NamedSharding(self._current, spec)}
