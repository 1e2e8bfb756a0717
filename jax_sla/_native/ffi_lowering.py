"""Lowers a batched primitive to an FFI call that XLA can split along its batch axes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_sla._native.backends import NATIVE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.implementation import C, Implementation, partitions
from jax_sla._native.primitive import BatchedPrimitive

Attributes = Callable[..., Mapping[str, Any]]


class CpuHandler(Implementation[C]):
    """Calls the CPU's handler that has the primitive's name."""

    name, backends = "native", (NATIVE,)

    def attributes(self, call: C) -> Mapping[str, Any]:
        return call.params

    def lowering(self, call: C) -> Rule:
        return ffi_rule(call.primitive, lambda **_: self.attributes(call))

    def register(self, primitive: BatchedPrimitive) -> None:
        _let_xla_split(primitive.name)


_let_xla_split = functools.cache(jax.ffi.register_ffi_target_as_batch_partitionable)


def ffi_rule(primitive: BatchedPrimitive, attributes: Attributes, in_place: bool = False) -> Rule:
    """A lowering to the handler that has the primitive's name.

    `attributes(**params)` gives the handler's attributes. A handler with matrix operands also
    gets `shared_axes`, a bit for each batch axis along which they are shared. With `in_place` its
    first result takes the buffer of its first vector.
    """
    aliases = {0: 0} if in_place else None
    call = functools.partial(jax.ffi.ffi_lowering, primitive.name, operand_output_aliases=aliases)

    def lower(ctx: Any, *operands: ir.Value, **params: Any) -> Any:
        if 0 in ctx.avals_out[0].shape[:-1]:
            empty = [np.empty(aval.shape, aval.dtype) for aval in ctx.avals_out]
            return list(map(mlir.ir_constant, empty))
        devices = partitions(ctx)
        if "cpu" in ctx.module_context.platforms:  # other devices refuse by themselves
            _refuse_if_too_large(ctx.avals_out, devices)
        if devices > 1:
            config = attributes(**params)
            return _partitionable_call(primitive, call, ctx, operands, config, devices)
        config = {**attributes(**params), **_shared_axes(primitive, ctx.avals_in)}
        return _call(primitive, call, ctx, operands, config)

    _let_xla_split(primitive.name)
    return lower


def _refuse_if_too_large(results: Sequence[ShapedArray], devices: int) -> None:
    size = sum(math.prod(result.shape) * result.dtype.itemsize for result in results)
    if isinstance(size, int) and size / devices > cpu.memory_limit():
        raise TooLargeError(
            f"a result of shape {results[0].shape} needs {size / devices:.3g} bytes, and memory "
            f"holds {cpu.memory_limit():.3g}; split the batch with `jax.lax.map`"
        )


def _shared_axes(primitive: BatchedPrimitive, avals: Sequence[ShapedArray]) -> dict[str, Any]:
    if len(avals) <= primitive.tables + primitive.vectors:
        return {}
    sizes = zip(avals[primitive.tables].shape[:-1], avals[-1].shape[:-1], strict=True)
    return {"shared_axes": np.uint64(sum(1 << i for i, (a, b) in enumerate(sizes) if a != b))}


def _call(
    primitive: BatchedPrimitive,
    call: Callable[..., Rule],
    ctx: Any,
    operands: Sequence[ir.Value],
    config: Mapping[str, Any],
    splits: bool = False,
) -> Any:
    # Where operands are sharded differently XLA follows the first, so the vectors lead.
    tables, matrices = primitive.tables, min(primitive.tables + primitive.vectors, len(operands))
    order = [*range(tables, matrices), *range(tables), *range(matrices, len(operands))]
    ctx = ctx.replace(avals_in=[ctx.avals_in[i] for i in order])
    hints = _sharding_hints(ctx.avals_in, ctx.avals_out) if splits else None
    return call(extra_attributes=hints)(ctx, *(operands[i] for i in order), **config)


def _partitionable_call(
    primitive: BatchedPrimitive,
    call: Callable[..., Rule],
    ctx: Any,
    operands: Sequence[ir.Value],
    attributes: Mapping[str, Any],
    devices: int,
) -> list[ir.Value]:
    """XLA's batch partitioner splits the leading axes of every operand that has enough axes.

    Tables must stay whole, so there are always at least two batch axes, more than a table has,
    and a matrix that all systems share is passed flat too. One that is shared along only some
    axes cannot be split where it has size 1, so there it gets a copy for each device.
    """
    tables = primitive.tables
    padding = (1,) * max(0, 3 - ctx.avals_in[tables].ndim)
    batch = (*padding, *ctx.avals_in[tables].shape[:-1])

    def padded(aval: ShapedArray) -> ShapedArray:
        return ShapedArray((*padding, *aval.shape), aval.dtype)

    def with_copies(aval: ShapedArray) -> ShapedArray:
        if aval.shape[:-1] != batch and math.prod(aval.shape[:-1]) == 1:
            return ShapedArray(aval.shape[-1:], aval.dtype)
        sizes = zip(aval.shape[:-1], batch, strict=True)
        copies = (size if size == full else min(full, devices) for size, full in sizes)
        return ShapedArray((*copies, aval.shape[-1]), aval.dtype)

    def converted(value: ir.Value, aval: ShapedArray) -> ir.Value:
        given = ir.RankedTensorType(value.type)
        wanted = ir.RankedTensorType.get(aval.shape, given.element_type)
        if math.prod(given.shape) == math.prod(aval.shape):
            return stablehlo.reshape(wanted, value)
        axes = mlir.dense_int_array(range(len(padding), aval.ndim))
        return stablehlo.broadcast_in_dim(wanted, value, axes)

    avals = [*ctx.avals_in[:tables], *map(padded, ctx.avals_in[tables:])]
    config = {**attributes, **_shared_axes(primitive, avals)}
    avals[tables:] = map(with_copies, avals[tables:])
    spread = map(converted, operands[tables:], avals[tables:])
    padded_ctx = ctx.replace(avals_in=avals, avals_out=list(map(padded, ctx.avals_out)))
    values = _call(primitive, call, padded_ctx, [*operands[:tables], *spread], config, splits=True)
    return list(map(converted, values, ctx.avals_out))


def _sharding_hints(
    operands: Sequence[ShapedArray], results: Sequence[ShapedArray]
) -> dict[str, ir.Attribute]:
    """Tells XLA and Shardy that the batch axes correspond, and that no other axes do."""
    batch = results[0].shape[:-1]
    sizes = list(batch)

    def name(factor: int) -> str:
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    def factors(aval: ShapedArray) -> str:
        names = []
        for axis, size in enumerate(aval.shape):
            if axis < aval.ndim - 1:
                names.append(name(axis))
            else:
                names.append(name(len(sizes)))
                sizes.append(size)
        return f"[{', '.join(names)}]"

    inputs, outputs = (", ".join(map(factors, avals)) for avals in (operands, results))
    extents = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    rule = f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{extents}}}, custom>"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(len(batch))}),
        "sdy.sharding_rule": ir.Attribute.parse(rule),
    }
