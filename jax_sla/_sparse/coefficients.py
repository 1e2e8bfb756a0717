"""The three ways to give a matrix, behind one interface that turns each into operands."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype
from jax_sla._native.primitive import align, vary_like
from jax_sla._sparse.operators import Closure, FixedPattern, Operator, Shape, TracedPattern
from jax_sla._sparse.pattern import Pattern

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
        """The matrix with `damp I` below it."""
        m, n = self.shape
        row, col = np.r_[self.pattern.row, m : m + n], np.r_[self.pattern.col, :n]
        return OnPattern(_with_damping(self.values, damp, n), Pattern(row, col, (m + n, n)))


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
        indices = jnp.concatenate([self.row, self.col], axis=-1)
        return TracedPattern(self.shape), [as_dtype(self.values, b.dtype), indices]

    def damped(self, damp: jax.Array) -> "OnTracedIndices":
        m, n = self.shape
        diagonal = jnp.broadcast_to(jnp.arange(n, dtype=np.int32), (*self.row.shape[:-1], n))
        row = jnp.concatenate([self.row, m + diagonal], axis=-1)
        col = jnp.concatenate([self.col, diagonal], axis=-1)
        return OnTracedIndices(_with_damping(self.values, damp, n), row, col, (m + n, n))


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
        result = jax.eval_shape(lambda x: function(x), _example(shape[1], b))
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
        return Closure(self.shape, traced.jaxpr), [jnp.ravel(each) for each in traced.consts]

    def damped(self, damp: jax.Array) -> "AsFunction":
        if damp.ndim:
            raise ValueError(f"damp has shape {damp.shape}, but A is one function; use jax.vmap")

        def stacked(x: jax.Array) -> jax.Array:
            return jnp.concatenate([self.function(x), damp * x])

        return AsFunction(stacked, (sum(self.shape), self.shape[1]), self.values)


Coefficients = OnPattern | OnTracedIndices | AsFunction


def _example(length: int, *models: Any) -> jax.Array:
    return vary_like(jnp.zeros(length, models[0].dtype), *models)


def _with_damping(values: jax.Array, damp: jax.Array, n: int) -> jax.Array:
    diagonal = damp[..., None] * jnp.ones(n, damp.dtype)
    return jnp.concatenate(align([values, diagonal], vectors=2), axis=-1)
