"""On an Explicit mesh, has each device run a lowering on its own part of the batch.

XLA can split most plain JAX by itself, but its loops would then agree on each step by an
all-reduce, and what it cannot split it would gather.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import PartitionSpec

Rule = Callable[..., Any]


def split_by_types(rule: Rule) -> Rule:
    """`rule`, inside a `shard_map` over the mesh axes that the results' types name."""

    def lower(ctx: Any, *operands: Any, **params: Any) -> Any:
        first = ctx.avals_out[0]
        if not (axes := {name for entry in first.sharding.spec for name in _names(entry)}):
            return rule(ctx, *operands, **params)

        inputs, outputs = (tuple(map(_shard, avals)) for avals in (ctx.avals_in, ctx.avals_out))

        def lower_shard(inner: Any, *shards: Any) -> Any:
            # The mesh stays Explicit in these types, since a caller's function was traced so.
            return rule(inner.replace(avals_in=inputs, avals_out=outputs), *shards, **params)

        with jax.sharding.use_abstract_mesh(first.sharding.mesh):
            mapped = jax.shard_map(
                functools.partial(_shard_p.bind, rule=lower_shard, results=outputs),
                in_specs=tuple(aval.sharding.spec for aval in ctx.avals_in),
                out_specs=first.sharding.spec,
                axis_names=axes,
            )
            return mlir.lower_fun(mapped, multiple_results=True)(ctx, *operands)

    return lower


def _names(entry: Any) -> tuple[Any, ...]:
    """The mesh axes in one entry of a `PartitionSpec`."""
    return entry if isinstance(entry, tuple) else () if entry is None else (entry,)


def _shard(aval: ShapedArray) -> ShapedArray:
    # JAX 0.10's `shard_shape` refuses a mesh with Manual axes.
    sharding = aval.sharding
    parts = (math.prod(sharding.mesh.shape[x] for x in _names(each)) for each in sharding.spec)
    shape = tuple(size // count for size, count in zip(aval.shape, parts, strict=True))
    return aval.update(shape=shape, sharding=sharding.update(spec=PartitionSpec()))


def _shard_types(*avals: ShapedArray, rule: Rule, results: Sequence[ShapedArray]) -> list[Any]:
    model = max(avals, key=lambda aval: len(aval.manual_axis_type.varying))
    return [model.update(shape=each.shape, dtype=each.dtype, weak_type=False) for each in results]


_shard_p = Primitive("jax_sla_shard")
_shard_p.multiple_results = True
_shard_p.def_abstract_eval(_shard_types)
mlir.register_lowering(_shard_p, lambda ctx, *shards, rule, results: rule(ctx, *shards))
