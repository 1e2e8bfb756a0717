"""A square sparse matrix whose rows are spread over the devices of a mesh axis."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, floating_dtype
from jax_sla._arguments.narrowing import made_from
from jax_sla._distributed.devices import Devices, on_mesh
from jax_sla._distributed.layout import Layout
from jax_sla._distributed.operator import SplitOperator
from jax_sla._distributed.row_blocks import SquareBlocks
from jax_sla._matrix.sparse_matrix import checked_scalar
from jax_sla._solving.rank_rule import VectorLayout


@jax.tree_util.register_pytree_with_keys_class
class DistributedMatrix:
    """What `distribute` and `distribute_local` return: a pytree whose only leaf is `values`.

    It supports `D @ x`, `x @ D`, `-D`, `s * D` and `D / s`, and `D + E` and `D - E` on one pattern.

    Its entries are not those that it was given. Duplicates are summed, and zeros complete the
    diagonal and make the pattern symmetric. Each device's entries are then padded to one number.
    Padding lies at `(0, 0)`. It has no effect and a gradient of zero, and `with_values` clears it.
    """

    __slots__ = ("_is_transposed", "_layout", "_values")
    __array_ufunc__ = None  # so that NumPy leaves `scalar * D` to us

    def __init__(self, layout: Layout, values: jax.Array, is_transposed: bool = False) -> None:
        self._layout, self._values, self._is_transposed = layout, values, is_transposed

    @property
    def values(self) -> jax.Array:
        """The entries, `[..., nnz]`, sharded along their last axis."""
        return self._values

    @property
    def row(self) -> jax.Array:
        """The row of each entry, sharded as the values are."""
        return self._positions(self._is_transposed)

    @property
    def col(self) -> jax.Array:
        """The column of each entry, sharded as the values are."""
        return self._positions(not self._is_transposed)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one matrix, without batch axes."""
        return self._layout.order, self._layout.order

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of `values`."""
        return self.values.shape[:-1]

    @property
    def nnz(self) -> int:
        """The number of stored entries in one matrix, padding included."""
        return self._layout.devices.count * self._layout.strip.entries.block

    @property
    def dtype(self) -> np.dtype:
        """The dtype of `values`."""
        return self.values.dtype

    @property
    def T(self) -> "DistributedMatrix":
        """The transpose."""
        return DistributedMatrix(self._layout, self.values, not self._is_transposed)

    @property
    def H(self) -> "DistributedMatrix":
        """The conjugate transpose."""
        return self.T._with(self.values.conj())

    def with_values(self, values: Any) -> "DistributedMatrix":
        """A matrix with these values `[..., nnz]`, in the order of `row` and `col`."""
        check_values(self._with(values := as_numbers("values", values)))
        devices, blocks = self._layout.devices, self._layout.blocks.read()
        with devices.in_use():
            return self._with(made_from(_cleared(devices, blocks, values), values))

    def at_entries(self, x: Any) -> tuple[jax.Array, jax.Array]:
        """`x[..., row]` and `x[..., col]`, without gathering `x`.

        With these, the values can be computed from a field on the unknowns.
        """
        x = as_numbers("x", x)
        VectorLayout.of("x", x, (), self.shape[0], columns=False)
        x = as_dtype(x, floating_dtype(x=x))
        devices, blocks = self._layout.devices, self._layout.blocks.read()
        with devices.in_use():
            both = _at_entries(devices, blocks, x)
        return both[::-1] if self._is_transposed else both

    def __matmul__(self, x: Any) -> jax.Array:
        """The product with vectors or columns, as `solve` reads them."""
        check_values(self)
        x, layout = as_numbers("x", x), self._layout
        vectors = VectorLayout.of("x", x, self.batch_shape, self.shape[1])
        dtype, blocks = (
            floating_dtype(values=self.values, x=x),
            layout.blocks.read(),
        )
        operands = blocks, as_dtype(self.values, dtype), as_dtype(x, dtype)
        with layout.devices.in_use():
            return _product(layout.devices, vectors, self._is_transposed, *operands)

    def __rmatmul__(self, x: Any) -> jax.Array:
        x = as_numbers("x", x)
        return (self.T @ x.mT).mT if x.ndim == len(self.batch_shape) + 2 else self.T @ x

    def __mul__(self, scalar: Any) -> "DistributedMatrix":
        return self._with(self.values * checked_scalar(scalar))

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> "DistributedMatrix":
        return self._with(self.values / checked_scalar(scalar))

    def __neg__(self) -> "DistributedMatrix":
        return self._with(-self.values)

    def __add__(self, other: Any) -> "DistributedMatrix":
        return self._combined(operator.add, other)

    def __radd__(self, other: Any) -> "DistributedMatrix":
        return self if isinstance(other, int) and other == 0 else self + other  # as `sum` starts

    def __sub__(self, other: Any) -> "DistributedMatrix":
        return self._combined(operator.sub, other)

    def _combined(self, function: Callable[..., jax.Array], other: Any) -> "DistributedMatrix":
        is_alike = isinstance(other, DistributedMatrix) and other._layout is self._layout
        if not is_alike or other._is_transposed != self._is_transposed:
            raise ValueError(
                "a distributed matrix is added only to one with the same entries in the same "
                "order; to shift its diagonal, use D.with_values(D.values + s * (D.row == D.col))"
            )
        return self._with(function(self.values, other.values))

    def _with(self, values: jax.Array) -> "DistributedMatrix":
        return DistributedMatrix(self._layout, made_from(values, self.values), self._is_transposed)

    def _positions(self, which: int) -> jax.Array:
        devices, tables = self._layout.devices, self._layout.positions.read()
        with devices.in_use():
            return _joined(devices, tables[which], self.nnz)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError(
            "a distributed matrix serves only in D @ x, solve and factor; pass the matrix that it "
            "was made from"
        )

    def __repr__(self) -> str:
        comm = self._layout.comm
        return f"DistributedMatrix(shape={self.shape}, {comm.devices} blocks along {comm.axis!r})"

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        leaves = ((jax.tree_util.GetAttrKey("values"), self._values),)
        return leaves, (self._layout, self._is_transposed)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Any) -> "DistributedMatrix":
        return cls(static[0], leaves[0], static[1])


def check_values(matrix: DistributedMatrix) -> None:
    if (shape := np.shape(matrix.values))[-1:] != (matrix.nnz,):
        raise ValueError(
            f"values has shape {shape}, but its last axis must have the distributed matrix's "
            f"{matrix.nnz} entries, in the order of its own row and col"
        )


_joined = on_mesh(Devices.joined, static_argnums=(0, 2))


@functools.partial(on_mesh, static_argnums=(0, 1, 2))
def _product(
    devices: Devices,
    vectors: VectorLayout,
    transpose: bool,
    blocks: SquareBlocks,
    values: jax.Array,
    x: jax.Array,
) -> jax.Array:
    (split, tables), sizes, x = (
        SplitOperator.of(devices, blocks),
        blocks.rows.sizes,
        vectors.swap(x),
    )
    arrays = (
        devices.in_blocks(x, sizes.rows),
        devices.in_blocks(vectors.share(values), sizes.entries),
    )
    y = split.product(None, *arrays, *tables, transpose=transpose)
    return vectors.swap(devices.joined(y, x.shape[-1]))


@functools.partial(on_mesh, static_argnums=0)
def _at_entries(devices: Devices, blocks: SquareBlocks, x: jax.Array) -> Any:
    split, tables = SplitOperator.of(devices, blocks)
    x = devices.in_blocks(x, blocks.rows.sizes.rows)
    both = (split.outer(*pair, *tables) for pair in ((x, jnp.ones_like(x)), (jnp.ones_like(x), x)))
    # Padding lies at (0, 0), and gets the same numbers, so that a formula cannot fail on it alone.
    is_first = np.arange(devices.count)[:, None] == 0
    first = jnp.where(is_first, x[..., :1], 0).sum(-2, keepdims=True)
    return tuple(
        devices.joined(jnp.where(blocks.is_entry, each, first), blocks.row.size) for each in both
    )


@functools.partial(on_mesh, static_argnums=0)
def _cleared(devices: Devices, blocks: SquareBlocks, values: jax.Array) -> jax.Array:
    own = devices.in_blocks(values, blocks.rows.sizes.entries)
    return devices.joined(
        jnp.where(blocks.is_entry, own, jnp.zeros((), own.dtype)), values.shape[-1]
    )
