"""The calls of our kernels, on a CPU and on a GPU."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._copy.plan import Failure, Plan, RoleOfA, mark
from jax_sla._copy.portable import source_members
from jax_sla._copy.rules import CAUSES, check_on_device
from jax_sla._native.gpu import target_name


def move_on_cpu(*operands: jax.Array, plan: Plan) -> list[jax.Array]:
    """The kernel checks the entries too."""
    report = jax.ShapeDtypeStruct((*operands[0].shape[:-1], 1), np.int32)
    options = {"causes": CAUSES, "raises": plan.failure.raises, "has_nan": plan.has_nan}
    name = "jax_sla_permute" if plan.permutes else "jax_sla_copy"
    return _call(name, plan, operands, [], [report], **options)


def move_on_gpu(platform: str, *operands: jax.Array, plan: Plan) -> list[jax.Array]:
    """XLA checks the entries and sums their lengths, with its own sort and scan.

    A permutation takes two calls: into a staging buffer, and out of it.
    """
    b, _, given = plan.parts(operands)
    entries, first_invalid = check_on_device(plan, given)
    ends = jnp.cumsum(entries.lengths, -1, entries.lengths.dtype)
    name = target_name(platform, "copy")
    if plan.staged_rows is not None:
        places, rows, batch = ends - entries.lengths, plan.staged_rows, ends.shape[:-1]
        stage = [
            jax.lax.empty((*batch, rows * w), x)
            for w, x in zip(plan.widths, plan.dtypes, strict=True)
        ]
        plan = dataclasses.replace(plan, role_of_a=RoleOfA.READ, staged_rows=None)
        out = dataclasses.replace(plan, b_rows=rows, failure=Failure())
        operands = (*out.operands(stage, b, entries._replace(b_starts=places)),)
        stage = _call(name, out, operands, [ends, first_invalid], [])
        plan = dataclasses.replace(plan, a_rows=rows)
        operands = (*plan.operands(b, stage, given._replace(a_starts=places)),)
    return [*_call(name, plan, operands, [ends, first_invalid], []), first_invalid]


def _call(
    name: str,
    plan: Plan,
    operands: Sequence[jax.Array],
    more_operands: list[jax.Array],
    more_results: list[Any],
    **more_attributes: Any,
) -> list[jax.Array]:
    """`ffi/calls/copy_call.h` reads this call."""
    b, a, entries = plan.parts(operands)
    # XLA gives the call a provisional copy of each operand, and keeps one that has fused with its
    # producer. These reshapes cancel the caller's, and the barrier holds off other producers.
    arrays = [jax.lax.optimization_barrier(plan.with_rows(i, x)) for i, x in enumerate((*b, *a))]
    sources = source_members(entries.lengths.shape[:-1], (a or b)[0].shape[:-1])[..., None]
    sizes = [dtype.itemsize for dtype in plan.dtypes]
    results = jax.ffi.ffi_call(
        name,
        [*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays[: plan.written]), *more_results],
        input_output_aliases={i: i for i in range(plan.written)},
    )(
        *arrays,
        *entries,
        sources,
        *more_operands,
        a_rows=np.int64(plan.a_rows),
        b_rows=np.int64(plan.b_rows),
        is_one_buffer=plan.role_of_a is RoleOfA.SAME_AS_B,
        writes_a=plan.role_of_a is RoleOfA.WRITTEN,
        row_bytes=np.multiply(plan.widths, sizes, dtype=np.int64),
        marks=np.array([mark(dtype).tobytes()[0] for dtype in plan.dtypes], np.int64),
        marked=np.int64(plan.failure.marked),
        warns=plan.failure.warns,
        **more_attributes,
    )
    flat = [
        new.reshape(old.shape) for new, old in zip(results, operands[: plan.written], strict=False)
    ]
    return [*flat, *results[plan.written :]]
