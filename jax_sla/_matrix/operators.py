"""A matrix as a solver sees it: a static operator, and the arrays that it acts with.

A primitive takes static parameters and array operands, so a matrix has to be split into the two.
There are three ways to give one. The `operands` method of each class on the left returns the
operator on the right, and its arrays:

    OnPattern         FixedPattern     values at concrete indices
    OnTracedIndices   TracedPattern    values at indices that are known only at run time
    AsFunction        Closure          a linear function
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype
from jax_sla._checks.extra_precision import precise_segment_sums, two_product
from jax_sla._matrix.linear_map import LinearMap, over_batch, scattering
from jax_sla._matrix.pattern import Pattern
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


class _ByLinearMap(abc.ABC):
    """An operator whose products are written for one matrix, and vmapped over the batch."""

    @abc.abstractmethod
    def linear_map(self, *arrays: jax.Array) -> LinearMap: ...

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        def one(x: jax.Array, *arrays: jax.Array) -> jax.Array:
            return self.linear_map(*arrays).transposed(transpose)(x)

        return over_batch(one, x, *arrays)


@dataclasses.dataclass(frozen=True)
class TracedPattern(_ByLinearMap):
    """Its arrays are the values, and all rows followed by all columns. A bad index is -1."""

    shape: Shape
    array_count: ClassVar[int] = 2

    def linear_map(self, *arrays: jax.Array) -> LinearMap:
        row, col = jnp.split(arrays[1], 2)
        return scattering(row, col, arrays[0], self.shape)

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        def one(b: jax.Array, x: jax.Array, values: jax.Array, positions: jax.Array) -> jax.Array:
            row, col = jnp.split(positions, 2)[:: -1 if transpose else 1]
            high, low = precise_segment_sums(two_product(values, x[col]), row, len(b))
            return b - high - low

        return over_batch(one, b, x, *arrays)


@dataclasses.dataclass(frozen=True)
class Closure(_ByLinearMap):
    """A traced linear function. Its arrays are the values that it closes over, flattened."""

    shape: Shape
    jaxpr: Any = dataclasses.field(repr=False)
    explicit_axes: tuple[Any, ...]  # of the mesh that it was traced under

    @property
    def array_count(self) -> int:
        return len(self.jaxpr.constvars)

    def linear_map(self, *arrays: jax.Array) -> LinearMap:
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


Operator = FixedPattern | TracedPattern | Closure


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnPattern:
    """A batch of matrices, given as values `[..., nnz]` on a concrete pattern."""

    values: jax.Array
    pattern: Pattern = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def operands(self, b: jax.Array) -> tuple[Operator, list[jax.Array]]:
        """The operator and its arrays, for right-hand sides of the type of `b`."""
        return FixedPattern(self.shape), [as_dtype(self.values, b.dtype)]

    def transposed(self) -> "OnPattern":
        return OnPattern(self.values, self.pattern.T)

    def damped(self, damp: jax.Array) -> "OnPattern":
        """The matrix with `damp I` below it, or to its right if it is wide."""
        row, col, shape = _damping_entries(self.shape)
        pattern = Pattern(np.r_[self.pattern.row, row], np.r_[self.pattern.col, col], shape)
        return OnPattern(_with_damping(self.values, damp, len(row)), pattern)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnTracedIndices:
    """Values `[..., nnz]` at int32 rows and columns `[..., nnz]`, where a bad index is -1."""

    values: jax.Array
    row: Any
    col: Any
    shape: Shape = dataclasses.field(metadata={"static": True})
    pattern: ClassVar[None] = None

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def operands(self, b: jax.Array) -> tuple[Operator, list[jax.Array]]:
        indices = _joined(self.row, self.col)
        return TracedPattern(self.shape), [as_dtype(self.values, b.dtype), indices]

    def damped(self, damp: jax.Array) -> "OnTracedIndices":
        row, col, shape = _damping_entries(self.shape)
        values = _with_damping(self.values, damp, len(row))
        return OnTracedIndices(values, _joined(self.row, row), _joined(self.col, col), shape)


@dataclasses.dataclass(frozen=True)
class AsFunction:
    """A linear function of one vector. `values` is an empty array of the dtype of its results."""

    function: Callable[[jax.Array], Any]
    shape: Shape
    values: jax.Array
    pattern: ClassVar[None] = None
    batch_shape: ClassVar[tuple[int, ...]] = ()

    @classmethod
    def of(cls, name: str, function: Any, shape: Shape, b: jax.Array) -> "AsFunction":
        """Wraps `function`, once its result for a vector like `b` is seen to have this shape."""
        try:
            result = jax.eval_shape(lambda x: function(x), _example(shape[1], b))
        except jax.errors.TracerArrayConversionError as problem:
            raise TypeError(
                f"{name} computes with NumPy, as a SciPy LinearOperator does; write it in JAX"
            ) from problem
        if getattr(result, "shape", None) != shape[:1]:
            found = f"shape {result.shape}" if hasattr(result, "shape") else repr(result)
            raise ValueError(
                f"{name} must map one vector of length {shape[1]} to one of length {shape[0]}, "
                f"but returns {found}"
            )
        return cls(function, shape, jnp.zeros(0, result.dtype))

    def operands(self, b: jax.Array) -> tuple[Closure, list[jax.Array]]:
        def trace(*models: Any) -> Any:
            example = _example(self.shape[1], *models)
            return jax.make_jaxpr(lambda x: as_dtype(self.function(x), b.dtype))(example)

        traced = trace(b)
        # Inside `shard_map`, its argument will also vary wherever what it closes over does.
        if vary_like(b, *traced.consts) is not b:
            traced = trace(b, *traced.consts)
        axes = jax.sharding.get_abstract_mesh().explicit_axes
        return Closure(self.shape, traced.jaxpr, axes), [jnp.ravel(each) for each in traced.consts]

    def damped(self, damp: jax.Array) -> "AsFunction":
        if damp.ndim:
            raise ValueError(f"damp has shape {damp.shape}, but A is one function; use jax.vmap")

        m, n = self.shape

        def stacked(x: jax.Array) -> jax.Array:
            if m < n:
                return self.function(x[:n]) + damp * x[n:]
            return _joined(self.function(x), damp * x)

        return AsFunction(stacked, (m, n + m) if m < n else (m + n, n), self.values)


Coefficients = OnPattern | OnTracedIndices | AsFunction


def _example(length: int, *models: Any) -> jax.Array:
    return vary_like(jnp.zeros(length, models[0].dtype), *models)


def _damping_entries(shape: Shape) -> tuple[np.ndarray, np.ndarray, Shape]:
    m, n = shape
    diagonal = np.arange(min(shape), dtype=np.int32)
    return (diagonal, n + diagonal, (m, n + m)) if m < n else (m + diagonal, diagonal, (m + n, n))


def _with_damping(values: jax.Array, damp: jax.Array, count: int) -> jax.Array:
    return _joined(values, jnp.broadcast_to(damp[..., None], (*damp.shape, count)))


def _joined(first: Any, second: Any) -> jax.Array:
    """Concatenates along the last axis, by a padded sum, which broadcasts shapes and shardings."""
    rank = max(first.ndim, second.ndim)

    def padded(array: Any, before: int, after: int) -> jax.Array:
        array = array[(None,) * (rank - array.ndim)]
        return jnp.pad(array, [(0, 0)] * (rank - 1) + [(before, after)])

    return padded(first, 0, second.shape[-1]) + padded(second, first.shape[-1], 0)
