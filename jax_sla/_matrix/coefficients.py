"""The three ways to give a matrix, behind one interface that turns each into operands."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype
from jax_sla._matrix.operators import Closure, FixedPattern, Operator, Shape, TracedPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.batches import vary_like

Operands = tuple[Operator, list[jax.Array]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnPattern:
    """Values `[..., nnz]` on a concrete pattern."""

    values: jax.Array
    pattern: Pattern = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def operands(self, b: jax.Array) -> Operands:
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

    def operands(self, b: jax.Array) -> Operands:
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
        """Checks what `function` makes of a vector of the type of `b`."""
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
        return Closure(self.shape, traced.jaxpr, jax.sharding.get_abstract_mesh().explicit_axes), [
            jnp.ravel(each) for each in traced.consts
        ]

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
    """Along the last axis. Unlike a concatenation, a sum broadcasts shapes and shardings."""
    rank = max(first.ndim, second.ndim)

    def padded(array: Any, before: int, after: int) -> jax.Array:
        array = array[(None,) * (rank - array.ndim)]
        return jnp.pad(array, [(0, 0)] * (rank - 1) + [(before, after)])

    return padded(first, 0, second.shape[-1]) + padded(second, first.shape[-1], 0)
