"""Lowers a sparse primitive to a GPU's handler, on the tables that its thread blocks read."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_sla._matrix.pattern import Table
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import ffi_rule
from jax_sla._native.gpu import target_name
from jax_sla._native.implementation import Call
from jax_sla._native.primitive import BatchedPrimitive


@dataclasses.dataclass(frozen=True, eq=False)
class ThreadBlockPlan:
    """The words go to the device. The outline tells the host where their tables are."""

    words: Table
    outline: Table

    @functools.cached_property
    def fingerprint(self) -> np.uint64:
        # JAX refuses an attribute that has the top bit.
        return np.uint64(int.from_bytes(hashlib.sha256(self.words.data).digest()[:8]) >> 1)


def dtype_code(call: Call) -> cpu.DType:
    return cpu.DType[call.operands[0].dtype.name.upper()]


def handler_rule(
    call: Call,
    handler: str,
    plan: ThreadBlockPlan,
    attributes: Mapping[str, Any],
    has_workspace: bool = True,
) -> Rule:
    """Lowers a primitive whose one table is the CPU's plan. The handler gets `plan` instead.

    It also gets only those operands that are in `call`.
    """
    rule = _rule(target_name(call.backend, handler), call.primitive.vectors)
    workspace = [_workspace(call, plan, attributes)] if has_workspace else []

    def lower(ctx: Any, _: Any, *operands: Any, **__: Any) -> Any:
        types = [ShapedArray(plan.words.shape, np.int32), *call.operands]
        inner = ctx.replace(avals_in=types, avals_out=[*ctx.avals_out, *workspace])
        given = mlir.ir_constant(plan.words), *operands[: len(call.operands)]
        return rule(inner, *given, outline=plan.outline, **attributes)[: len(ctx.avals_out)]

    return lower


def _workspace(call: Call, plan: ThreadBlockPlan, attributes: Mapping[str, Any]) -> ShapedArray:
    """A further result. It has batch axes, so that XLA splits it along with the batch."""
    systems, members, batch = call.share_of(0), call.share_of(-1), call.operands[0].shape[:-1]
    sizes = dtype_code(call), members, -(-systems // members)
    size = cpu.gpu_workspace(plan.words, plan.outline, *sizes, {**attributes})
    count = math.prod(batch)
    length = max(1, -(-size // systems)) if isinstance(count, int) else size // count + 1
    return ShapedArray((*batch, length), np.uint8)


@functools.cache
def _rule(target: str, vectors: int) -> Rule:
    return ffi_rule(BatchedPrimitive(target, lambda: (), tables=1, vectors=vectors), dict)
