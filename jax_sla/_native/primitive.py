"""The one kind of primitive in this library: its shapes, batching and sharding.

Operands come in three groups:

- tables: flat index arrays that all systems share;
- vectors: arrays `[*batch, length]`;
- matrices: arrays `[*batch, length]` whose batch axes may have size 1, to be shared.

Every result is `[*batch, length]`. A vmap adds a batch axis, so it stays one call.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching
from jax.sharding import PartitionSpec

from jax_sla._native.batches import align
from jax_sla._native.eager import run_eagerly, with_stand_ins

# The length and dtype of each result, from the types of the operands after the tables.
ResultTypes = Callable[..., Sequence[tuple[int, Any]]]
# The table of a solve that has no indices, or no plan.
NO_TABLE: Any = np.zeros(0, np.int32)


def like_first(first: ShapedArray, *_: Any, **__: Any) -> list[tuple[int, Any]]:
    """The `ResultTypes` of a primitive whose one result is like its first vector."""
    return [(first.shape[-1], first.dtype)]


class BatchedPrimitive(Primitive):
    """A primitive on batches. Call it directly, not by `bind`, so that batch axes broadcast.

    `tables` and `vectors` count the operands in those groups; `vectors=None` means all the rest.
    A `native` kernel needs its matrices in one batch shape. Otherwise each matrix keeps its own, so
    that a large shared operand is not copied for the sake of a small batched one.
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
        if any(isinstance(operand, jax.core.Tracer) for operand in aligned):
            params = with_stand_ins(params, lambda pattern: pattern._detached)
        return self.bind(*operands[: self.tables], *aligned, **params)

    def run_compiled(self, *operands: Any, **params: Any) -> list[jax.Array]:
        """Evaluates the primitive on concrete operands."""
        return run_eagerly(self, operands[: self.tables], operands[self.tables :], params)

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


def _one_copy(table: Any) -> Any:
    """Removes a table's batch axis. It has one only because a vmapped `lax.cond` broadcasts it."""
    if table.ndim == 1:
        return table
    sharding = jax.typeof(table).sharding
    if any(sharding.spec):
        table = jax.sharding.reshard(table, sharding.update(spec=PartitionSpec()))
    return table[0] if table.shape[0] != 0 else jnp.zeros(table.shape[1:], table.dtype)
