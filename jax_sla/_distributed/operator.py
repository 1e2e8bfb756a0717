"""The two bilinear maps on a distributed pattern, as `_matrix/products.py` has them for one device.

Every operand is `[*batch, devices, length]`. The tables come last, and all members share them.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, mlir

from jax_sla._checks.extra_precision import add
from jax_sla._distributed.devices import Devices
from jax_sla._distributed.row_blocks import SquareBlocks
from jax_sla._distributed.split_entries import SplitEntries
from jax_sla._matrix.products import define_bilinear
from jax_sla._native.batches import sum_shared_axes
from jax_sla._native.jax_lowering import whole_jax_rule
from jax_sla._native.primitive import BatchedPrimitive, like_first


@dataclasses.dataclass(frozen=True)
class SplitOperator:
    """Its arrays are the values, and then the leaves of a `SquareBlocks`."""

    devices: Devices
    structure: Any  # of that pytree
    shape: tuple[int, int]  # with the padding

    @classmethod
    def of(cls, devices: Devices, blocks: SquareBlocks) -> tuple["SplitOperator", list[jax.Array]]:
        """The operator and its tables."""
        tables, structure = jax.tree.flatten(blocks)
        order = devices.count * blocks.rows.sizes.rows
        return cls(devices, structure, (order, order)), tables

    @property
    def array_count(self) -> int:
        return 1 + self.structure.num_leaves

    def entries(self, values: jax.Array, *tables: jax.Array) -> SplitEntries:
        """One matrix, from flat arrays."""
        return SplitEntries.of(self.devices, self.structure.unflatten(tables), values)

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        return _product_p(x, *arrays, operator=self, transpose=transpose)[0]

    def outer(self, y: jax.Array, x: jax.Array, *tables: jax.Array) -> jax.Array:
        """`y[row] * x[col]`"""
        return _outer_p(y, x, *tables, operator=self)[0]

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        def one(b: jax.Array, x: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
            matrix = self.entries(*arrays)
            image = (matrix.transposed() if transpose else matrix).precise_product(-x)
            return [jnp.add(*add((b, jnp.zeros_like(b)), image))]

        return self.devices.over_batch(one, b, x, *arrays)[0]


def _product(*operands: jax.Array, operator: SplitOperator, transpose: bool) -> list[jax.Array]:
    def one(x: jax.Array, values: jax.Array, *tables: jax.Array) -> list[jax.Array]:
        # No row covers the padding, so a product can skip the copy that clears it.
        return [operator.entries(values, *tables).with_values(values).product(transpose)(x)]

    return operator.devices.over_batch(one, *operands)


def _outer(*operands: jax.Array, operator: SplitOperator) -> list[jax.Array]:
    def one(y: jax.Array, x: jax.Array, *tables: jax.Array) -> list[jax.Array]:
        matrix = operator.entries(jnp.zeros((), y.dtype), *tables)
        return [matrix.at_rows(y) * matrix.at_columns(x)]

    return operator.devices.over_batch(one, *operands)


def _outer_type(y: Any, x: Any, *tables: Any, operator: SplitOperator) -> list[tuple[int, Any]]:
    return [(operator.structure.unflatten(tables).rows.sizes.entries, y.dtype)]


def _transpose_product(
    cotangent: Any, x: Any, values: Any, *tables: Any, operator: SplitOperator, transpose: bool
) -> tuple[Any, Any]:
    if ad.is_undefined_primal(x):
        return operator.product(None, cotangent, values, *tables, transpose=not transpose), None
    each = operator.outer(*((x, cotangent) if transpose else (cotangent, x)), *tables)
    return None, sum_shared_axes(each, values.aval)


def _transpose_outer(
    cotangent: Any, y: Any, x: Any, *tables: Any, operator: SplitOperator
) -> tuple[Any, Any]:
    transpose = ad.is_undefined_primal(x)
    result = operator.product(None, y if transpose else x, cotangent, *tables, transpose=transpose)
    return (None, result) if transpose else (result, None)


_product_p = BatchedPrimitive("jax_sla_split_matvec", like_first, tables=0, vectors=1, native=False)
_outer_p = BatchedPrimitive("jax_sla_split_outer", _outer_type, tables=0, vectors=2, native=False)
mlir.register_lowering(_product_p, whole_jax_rule(_product))
mlir.register_lowering(_outer_p, whole_jax_rule(_outer))
define_bilinear(_product_p, _transpose_product)
define_bilinear(_outer_p, _transpose_outer)
