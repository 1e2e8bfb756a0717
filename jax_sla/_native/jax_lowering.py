"""Lowers a batched primitive to plain JAX."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import ManualAxisType

from jax_sla._native.explicit_split import Rule, split_by_types
from jax_sla._native.implementation import Call, Implementation
from jax_sla._native.primitive import BatchedPrimitive


@dataclasses.dataclass(frozen=True)
class PlainJax(Implementation[Call]):
    """Runs a function of the primitive's operands and parameters, on any device."""

    function: Callable[..., Sequence[jax.Array]]
    name = "xla"

    def lowering(self, call: Call) -> Rule:
        return jax_rule(self.function)


def lower_to_jax(primitive: BatchedPrimitive, function: Callable[..., Sequence[jax.Array]]) -> None:
    """Runs `primitive` as `function`, which is its only implementation."""
    mlir.register_lowering(primitive, jax_rule(function))


def jax_rule(function: Callable[..., Sequence[jax.Array]]) -> Rule:
    """A lowering to `function`, which treats each member of the batch on its own."""
    return split_by_types(_on_auto_axes(function))


def local_jax_rule(function: Callable[..., Sequence[jax.Array]]) -> Rule:
    """`jax_rule`, without the varying axes of a `shard_map`, which loops would have to track."""
    return split_by_types(whole_jax_rule(function))


def whole_jax_rule(function: Callable[..., Sequence[jax.Array]]) -> Rule:
    """`local_jax_rule`, for a function that must see the whole batch."""

    def lower(ctx: Any, *operands: ir.Value, **params: Any) -> Any:
        local = [aval.update(manual_axis_type=ManualAxisType()) for aval in ctx.avals_in]
        return _on_auto_axes(function)(ctx.replace(avals_in=local), *operands, **params)

    return lower


def with_settings(function: Callable[..., Sequence[jax.Array]]) -> Callable[..., list[jax.Array]]:
    """`function`, under the settings that our plain JAX code is written for."""

    def run(*arrays: Any, **params: Any) -> list[jax.Array]:
        with (
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.default_matmul_precision("highest"),  # GPUs and TPUs would drop digits
        ):
            return list(function(*arrays, **params))

    return run


def _on_auto_axes(function: Callable[..., Sequence[jax.Array]]) -> Rule:
    """It sees Explicit mesh axes as Auto, since few vmapped loops can be traced with the former."""

    def lower(ctx: Any, *operands: ir.Value, **params: Any) -> Any:
        def run(*arrays: Any) -> list[jax.Array]:
            return with_settings(function)(*arrays, **params)

        shardings = [aval.sharding for aval in ctx.avals_out]
        if not shardings[0].mesh.explicit_axes:
            return mlir.lower_fun(run, multiple_results=True)(ctx, *operands)
        with jax.sharding.use_abstract_mesh(shardings[0].mesh):
            axes = shardings[0].mesh.explicit_axes
            automatic = jax.sharding.auto_axes(run, axes=axes, out_sharding=shardings)
            return mlir.lower_fun(automatic, multiple_results=True)(ctx, *operands)

    return lower
