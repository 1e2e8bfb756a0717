"""Hands the CPU's solve its columns as the caller holds them.

A primitive takes columns `[..., n, k]` as vectors `[..., k, n]`, and the two transposes take a
third of a solve's time. The lowering transposes again, so that XLA cancels each pair.
"""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_sla._native.explicit_split import Rule
from jax_sla._native.implementation import Call


def takes_columns(call: Call, is_from_columns: bool) -> bool:
    """Not if XLA may split the call: it cuts the operands by their shapes, which hide the order."""
    shape = call.operands[0].shape
    is_known = all(isinstance(size, int) for size in shape)
    is_whole = call.devices == 1 and is_known
    return is_from_columns and is_whole and len(shape) > 1 and min(shape[-2:]) > 1


def in_column_order(rule: Rule, tables: int = 0) -> Rule:
    """`rule`, for a handler whose `b` and `x` keep their shapes but lie in memory as columns."""

    def lower(ctx: Any, *operands: ir.Value, **params: Any) -> Any:
        b, (*batch, k, n) = operands[tables], ctx.avals_in[tables].shape
        swap = mlir.dense_int_array([*range(len(batch)), len(batch) + 1, len(batch)])
        columns = ir.RankedTensorType.get([*batch, n, k], ir.RankedTensorType(b.type).element_type)
        b = stablehlo.reshape(b.type, stablehlo.transpose(b, swap))
        x, *report = rule(ctx, *operands[:tables], b, *operands[tables + 1 :], **params)
        return [stablehlo.transpose(stablehlo.reshape(columns, x), swap), *report]

    return lower
