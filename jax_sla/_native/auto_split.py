"""On an Auto mesh, has each device run a function on its own part of the batch.

Only XLA knows how such a batch is sharded, so it calls back while it compiles. That is JAX's
`custom_partitioning`, which has no vmap rule and so is applied here, in the lowering.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

from jax_sla._native.explicit_split import Rule, split_by_types
from jax_sla._native.implementation import partitions
from jax_sla._native.jax_lowering import whole_jax_rule, with_settings

Function = Callable[..., Sequence[jax.Array]]
_NO_MESH = AbstractMesh((), ())


def per_device_rule(function: Function) -> Rule:
    """A lowering to a `function` of batches that XLA cannot split, such as a Pallas kernel."""

    def lower(ctx: Any, *operands: Any) -> Any:
        if not _xla_may_split(ctx):
            return whole_jax_rule(function)(ctx, *operands)
        inputs = [ShapedArray(aval.shape, aval.dtype) for aval in ctx.avals_in]
        outputs = [ShapedArray(aval.shape, aval.dtype) for aval in ctx.avals_out]
        # A lowering is not told its devices. JAX needs them only to describe tilings, so any do.
        context = ctx.module_context.axis_context
        is_mapped = isinstance(context, mlir.SPMDAxisContext)
        count = context.mesh.size if is_mapped else context.num_devices
        stand_ins = mlir.ShardingContext(count, count * (jax.local_devices()[0],))
        module = ctx.module_context.replace(axis_context=stand_ins)
        ctx = ctx.replace(module_context=module, avals_in=inputs, avals_out=outputs)
        with jax.sharding.use_abstract_mesh(_NO_MESH):
            split = _partitioned(with_settings(function), outputs[0].shape[:-1])
            return mlir.lower_fun(split, multiple_results=True)(ctx, *operands)

    return split_by_types(lower)


def _xla_may_split(ctx: Any) -> bool:
    result, module = ctx.avals_out[0], ctx.module_context
    mesh = result.sharding.mesh
    return (
        partitions(ctx) > 1
        and (mesh.empty or any(mesh.shape[axis] > 1 for axis in mesh.auto_axes))
        and not module.lowering_parameters.for_export  # a callback cannot be serialised
        and len(module.platforms) == 1
        and jax.config.jax_use_shardy_partitioner
        and math.prod(result.shape[:-1]) > 1
    )


def _partitioned(function: Function, batch: tuple[int, ...]) -> Function:
    """Wraps `function` in `custom_partitioning`, with two more operands that show XLA's choices.

    XLA may shard an array's last axis too, so the batch's sharding is read from `probe`, which has
    only batch axes. `stamp` is replicated. It holds a hash of the function, which the compilation
    cache could not otherwise see behind the callback.
    """
    has_x64 = jax.config.jax_enable_x64

    @jax.jit  # which keeps the function's constants to itself
    def run(probe: jax.Array, stamp: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        with jax.enable_x64(has_x64), jax.sharding.use_abstract_mesh(_NO_MESH):
            return list(function(*arrays))

    def partition(mesh: Any, operands: Any, results: Any) -> tuple[Any, ...]:
        split, whole = operands[0].sharding, operands[1].sharding
        shardings = tuple(split if each.shape[:-1] == batch else whole for each in operands)
        return mesh, run, [split] * len(results), shardings

    def call(*arrays: jax.Array) -> Sequence[jax.Array]:
        # What is shared along only some axes would need a sharding of its own.
        arrays = tuple(
            x if math.prod(x.shape[:-1]) == 1 else jnp.broadcast_to(x, (*batch, x.shape[-1]))
            for x in arrays
        )
        probe = jnp.zeros((*batch, 1), np.uint8)
        blank = np.zeros((1,) * len(batch) + (32,), np.uint8)
        program = jax.make_jaxpr(run)(probe, blank, *arrays)
        stamp = blank + np.frombuffer(hashlib.sha256(str(program).encode()).digest(), np.uint8)
        operands = probe, stamp, *arrays
        rule, unsplit = _sharding_rule(batch, operands, program.out_avals)
        split = custom_partitioning(run)
        split.def_partition(
            partition, decode_shardings=False, sharding_rule=rule, need_replication_factors=unsplit
        )
        return split(*operands)

    return call


def _sharding_rule(
    batch: tuple[int, ...], operands: Sequence[Any], results: Sequence[Any]
) -> tuple[str, tuple[str, ...]]:
    """The batch axes correspond. Each other axis is a factor of its own, which stays whole."""
    unsplit: list[str] = []

    def factors(array: Any) -> str:
        names = [f"batch{axis}" for axis in range(len(batch)) if array.shape[:-1] == batch]
        own = [f"whole{len(unsplit) + axis}" for axis in range(array.ndim - len(names))]
        unsplit.extend(own)
        return " ".join(names + own)

    rule = " -> ".join(", ".join(map(factors, arrays)) for arrays in (operands, results))
    return rule, tuple(unsplit)
