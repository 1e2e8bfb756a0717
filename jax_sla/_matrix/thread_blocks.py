"""Lowers a sparse primitive to a GPU's handler, on the tables that its thread blocks read."""

import dataclasses
import enum
import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_sla._matrix.analysis import Kernels, direct_plan, once_per_pattern, row_plan
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import ffi_rule, partitions
from jax_sla._native.gpu import target_name
from jax_sla._native.primitive import BatchedPrimitive

_DTYPES = "float32", "float64", "complex64", "complex128"  # in the order of the kernels' `DType`
_SYMBOLIC_COUNT = 4096  # what a batch of unknown size is planned as


class FactorTables(enum.IntEnum):
    """The kernels' `FactorTables`: whose tables a direct plan has."""

    LEVELS = 0
    OWN_ANALYSIS = 1
    FILLED_PATTERN = 2
    FILLED_TRIANGLE = 3


@dataclasses.dataclass(frozen=True, eq=False)
class ThreadBlockPlan:
    """The words go to the device. The outline tells the host where their tables are."""

    words: Table
    outline: Table

    @functools.cached_property
    def fingerprint(self) -> np.uint64:
        # JAX refuses an attribute that has the top bit.
        return np.uint64(int.from_bytes(hashlib.sha256(self.words.data).digest()[:8]) >> 1)


@once_per_pattern
def krylov_block_plan(pattern: Pattern) -> ThreadBlockPlan:
    return ThreadBlockPlan(*cpu.krylov_block_plan(row_plan(pattern, False)))


@once_per_pattern
def direct_block_plan(
    pattern: Pattern, symmetric: bool, kernels: Kernels, factorer: FactorTables
) -> ThreadBlockPlan:
    plan = direct_plan(pattern, symmetric, kernels)
    return ThreadBlockPlan(*cpu.direct_block_plan(plan, pattern.row, pattern.col, factorer))


def share_of(ctx: Any, operand: ShapedArray) -> int:
    """How many of an operand's batch one device has, if they are spread over all."""
    count = math.prod(operand.shape[:-1])
    return max(1, -(-count // partitions(ctx))) if isinstance(count, int) else _SYMBOLIC_COUNT


def call_handler(
    ctx: Any,
    operands: Sequence[Any],
    platform: str,
    handler: str,
    vectors: int,
    plan: ThreadBlockPlan,
    attributes: Mapping[str, Any],
    has_workspace: bool = True,
) -> Any:
    """Lowers a primitive whose one table is the CPU's plan. The handler gets `plan` instead.

    A workspace is a further result. It has batch axes, so that XLA splits it along with the batch.
    """
    first, results = ctx.avals_in[1], list(ctx.avals_out)
    if has_workspace:
        systems, members = share_of(ctx, first), share_of(ctx, ctx.avals_in[-1])
        dtype, columns = _DTYPES.index(first.dtype.name), -(-systems // members)
        size = cpu.block_workspace(
            plan.words, plan.outline, dtype, members, columns, {**attributes}
        )
        count = math.prod(first.shape[:-1])
        length = max(1, -(-size // systems)) if isinstance(count, int) else size // count + 1
        results.append(ShapedArray((*first.shape[:-1], length), np.uint8))
    table = ShapedArray(plan.words.shape, np.int32)
    inner = ctx.replace(avals_in=[table, *ctx.avals_in[1:]], avals_out=results)
    rule = _rule(target_name(platform, handler), vectors)
    values = rule(
        inner, mlir.ir_constant(plan.words), *operands[1:], outline=plan.outline, **attributes
    )
    return values[: len(ctx.avals_out)]


@functools.cache
def _rule(target: str, vectors: int) -> Rule:
    return ffi_rule(BatchedPrimitive(target, lambda: (), tables=1, vectors=vectors), dict)
