"""A function of a pytree, traced once as a function from one vector to another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._arguments import as_dtype, as_numbers, inexact_dtype
from jax_sla._jacobian.flat_layout import FlatLayout
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._native.batches import vary_like


class FlatFunction(NamedTuple):
    jaxpr: Any
    point: jax.Array
    captured: list[Any]  # what the function closes over
    result: jax.ShapeDtypeStruct

    @classmethod
    def of(cls, f: Callable[[Any], Any], x: Any) -> "FlatFunction":
        if not callable(f):
            raise TypeError(f"f must be a function of x, not {type(f).__name__}")
        x = as_inexact("x", x)
        inputs = FlatLayout.of("x", x)

        def flat_function(vector: jax.Array) -> jax.Array:
            result = jax.tree.map(jnp.asarray, f(inputs.unflatten(vector)))
            return FlatLayout.of("f(x)", result).flatten(result)

        point = inputs.flatten(x)
        traced, result = jax.make_jaxpr(flat_function, return_shape=True)(point)
        # Inside `shard_map`, the check's seeds will also vary wherever what `f` closes over does.
        if (varying := vary_like(point, *traced.consts)) is not point:
            point, traced = varying, jax.make_jaxpr(flat_function)(varying)
        return cls(traced.jaxpr, point, list(traced.consts), result)

    def at(self, vector: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(self.jaxpr, self.captured, vector)[0]


def derivative(jaxpr: Any, x: jax.Array, *captured: Any) -> VectorFunction:
    """The product with the Jacobian of a `FlatFunction`'s jaxpr."""

    def function(x: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(jaxpr, captured, x)[0]

    return lambda v: jax.jvp(function, (x,), (v,))[1]


def as_inexact(name: str, tree: Any) -> Any:
    """The pytree, with arrays of floating numbers as its leaves."""
    arrays = jax.tree.map(lambda x: as_numbers(name, x, "an array or a pytree of arrays"), tree)
    return jax.tree.map(lambda array: as_dtype(array, inexact_dtype(array)), arrays)
