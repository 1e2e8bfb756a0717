"""The static side of a matrix: how its arrays, which a solve takes as operands, act on a vector."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import two_product
from jax_sla._checks.segment_sums import precise_segment_sums
from jax_sla._matrix.linear_map import LinearMap, over_batch
from jax_sla._matrix.products import matvec, precise_residual
from jax_sla._native.batches import vary_like

Shape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class FixedPattern:
    """Its one array holds the values, and the solve's `indices` table says where they are."""

    shape: Shape
    array_count: ClassVar[int] = 1

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        """`A x` or `A^T x` for a batch, differentiable in the arrays."""
        return matvec(indices, x, *arrays, length=self.shape[transpose], transpose=transpose)

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        """`b - A x` or `b - A^T x`, rounded once."""
        return precise_residual(indices, b, x, *arrays, transpose=transpose)


@dataclasses.dataclass(frozen=True)
class TracedPattern:
    """Its arrays are the values, and all rows followed by all columns. A bad index is -1."""

    shape: Shape
    array_count: ClassVar[int] = 2

    def linear_map(self, *arrays: jax.Array) -> LinearMap:
        """One matrix."""
        values, (row, col) = arrays[0], jnp.split(arrays[1], 2)
        return scattering(row, col, values, self.shape)

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        return _mapped_product(self, x, arrays, transpose)

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        def one(b: jax.Array, x: jax.Array, values: jax.Array, positions: jax.Array) -> jax.Array:
            row, col = jnp.split(positions, 2)[:: -1 if transpose else 1]
            high, low = precise_segment_sums(two_product(values, x[col]), row, len(b))
            return b - high - low

        return over_batch(one, b, x, *arrays)


@dataclasses.dataclass(frozen=True)
class Closure:
    """A traced linear function. Its arrays are the values that it closes over, flattened."""

    shape: Shape
    jaxpr: Any = dataclasses.field(repr=False)
    explicit_axes: tuple[Any, ...]  # of the mesh that it was traced under

    @property
    def array_count(self) -> int:
        return len(self.jaxpr.constvars)

    def linear_map(self, *arrays: jax.Array) -> LinearMap:
        """One matrix."""
        pairs = zip(arrays, self.jaxpr.constvars, strict=True)
        captured = [array.reshape(variable.aval.shape) for array, variable in pairs]

        def replay(x: jax.Array, *captured: jax.Array) -> jax.Array:
            return jax.core.eval_jaxpr(self.jaxpr, captured, x)[0]

        def forward(x: jax.Array) -> jax.Array:
            if self.explicit_axes == jax.sharding.get_abstract_mesh().explicit_axes:
                return replay(x, *captured)
            whole = (jax.sharding.PartitionSpec(),) * (1 + len(captured))
            typed = jax.sharding.explicit_axes(replay, axes=self.explicit_axes, in_sharding=whole)
            return typed(x, *captured)

        def backward(y: jax.Array) -> jax.Array:
            # Unlike `linear_transpose`, this also takes loops and custom derivatives.
            origin = vary_like(jnp.zeros(self.shape[1], y.dtype), y)
            return jax.vjp(forward, origin)[1](y)[0]

        return LinearMap(forward, backward)

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        return _mapped_product(self, x, arrays, transpose)


Operator = FixedPattern | TracedPattern | Closure


def _mapped_product(
    operator: TracedPattern | Closure, x: jax.Array, arrays: Any, transpose: bool
) -> jax.Array:
    def one(x: jax.Array, *arrays: jax.Array) -> jax.Array:
        return operator.linear_map(*arrays).transposed(transpose)(x)

    return over_batch(one, x, *arrays)


def scattering(row: Any, col: Any, values: jax.Array, shape: Shape) -> LinearMap:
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
