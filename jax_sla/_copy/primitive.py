"""The operation as a primitive. It is linear in its buffers, and closed under transposition."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._copy import portable
from jax_sla._copy.implementations import IMPLEMENTATIONS
from jax_sla._copy.plan import Entries, Failure, Plan, RoleOfA
from jax_sla._native.batches import sum_shared_axes
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.primitive import BatchedPrimitive


def move(plan: Plan, b: Sequence[Any], a: Sequence[Any], entries: Entries) -> list[jax.Array]:
    """The flat leaves that are written, and `first_invalid`."""
    return _primitive(plan.written)(*plan.operands(b, a, entries), plan=plan)


@functools.cache
def _primitive(written: int) -> BatchedPrimitive:
    """A source that is only read counts as matrices, so a vmap shares it and does not copy it."""
    vectors = written + len(Entries._fields)
    primitive = BatchedPrimitive("jax_sla_copy", _result_types, tables=0, vectors=vectors)
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    lower_by_choice(primitive, IMPLEMENTATIONS)
    return primitive


def _result_types(*operands: Any, plan: Plan) -> list[tuple[int, Any]]:
    return [*((each.shape[-1], each.dtype) for each in operands[: plan.written]), (1, np.int32)]


def _jvp(primals: Any, tangents: Any, plan: Plan) -> tuple[list[jax.Array], list[Any]]:
    b, a, entries = plan.parts(primals)
    results = move(plan, b, a, entries)
    d_b, d_a, _ = plan.parts(tangents)
    moving = [
        i for i in range(len(b)) if any(type(x) is not ad.Zero for x in (d_b[i], *d_a[i : i + 1]))
    ]
    d_results: list[Any] = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    if moving:
        d_b, d_a = ([ad.instantiate_zeros(side[i]) for i in moving if side] for side in (d_b, d_a))
        places = [first + i for first in range(0, plan.written, len(b)) for i in moving]
        *moved, _ = move(plan.of_leaves(moving), d_b, d_a, entries)
        for place, tangent in zip(places, moved, strict=True):
            d_results[place] = tangent
    return results, d_results


def _transpose(cotangents: Any, *operands: Any, plan: Plan) -> list[Any]:
    b, a, entries = plan.parts(operands)
    given = list(map(ad.instantiate_zeros, cotangents[: plan.written]))
    d_b, d_a = given[: len(b)], given[len(b) :]
    if plan.role_of_a is RoleOfA.READ:
        types = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in a]
        results = _transpose_copy(plan, d_b, types, entries)
    else:
        flipped = dataclasses.replace(plan, is_transposed=not plan.is_transposed)
        results = move(flipped, d_b, d_a, entries)[:-1]
    found = [
        sum_shared_axes(result, operand.aval) if ad.is_undefined_primal(operand) else None
        for result, operand in zip(results, (*b, *a), strict=True)
    ]
    return plan.operands(found[: len(b)], found[len(b) :], [None] * len(entries))


def _transpose_copy(plan: Plan, d_b: list[Any], sources: list[Any], entries: Entries) -> list[Any]:
    """A source that was only read has no cotangent yet."""
    is_shared = sources[0].shape[:-1] != d_b[0].shape[:-1]
    # On an Explicit mesh a plain scatter could not infer its sharding.
    if is_shared and not jax.typeof(d_b[0]).sharding.mesh.explicit_axes:
        return _transpose_shared(plan, d_b, sources, entries)
    flipped = dataclasses.replace(plan, role_of_a=RoleOfA.WRITTEN, is_transposed=True)
    zeros = [jnp.zeros(each.shape[-1:], each.dtype) for each in sources]
    return move(flipped, d_b, zeros, entries)[:-1]


def _transpose_shared(
    plan: Plan, cotangents: list[jax.Array], sources: list[Any], entries: Entries
) -> list[jax.Array]:
    """The cotangents of `b`, and of sources of these types that the members of a vmap share.

    The transposed primitive would hold a whole source for each member. Here a copy of row numbers
    shows where each row came from, and one scatter adds the cotangents there.
    """
    batch, shared = cotangents[0].shape[:-1], sources[0].shape[:-1]
    dtype, failure = entries.lengths.dtype, Failure(raises=plan.failure.raises)
    numbers = dataclasses.replace(plan, row_shapes=((),), dtypes=(dtype,), failure=failure)
    none = jnp.full(plan.b_rows, -1, dtype)
    origins, first_invalid = move(numbers, [none], [jnp.arange(plan.a_rows, dtype=dtype)], entries)
    by_rows = [portable.as_rows(*pair, True) for pair in zip(cotangents, plan.widths, strict=True)]
    gets_nan = jnp.zeros_like(first_invalid, bool)
    if plan.failure.marked and entries.lengths.size:
        is_used = portable.uses_marks(plan, entries, by_rows).reshape(first_invalid.shape)
        gets_nan = (first_invalid >= 0) & is_used
    members = portable.source_members(batch, shared)[..., None]
    source_gets_nan = jnp.zeros(math.prod(shared), bool).at[members].max(gets_nan)

    origins, none_left = origins.reshape(members.size, plan.b_rows), np.array(-1, dtype)
    d_b, d_a = [], []
    for cotangent, rows, source, width in zip(
        cotangents, by_rows, sources, plan.widths, strict=True
    ):
        origin = jax.lax.pad(origins, none_left, [(0, 0, 0), (0, rows.shape[1] - plan.b_rows, 0)])
        sums = jnp.zeros((math.prod(shared), source.shape[-1] // max(width, 1), width), rows.dtype)
        sums = sums.at[members.reshape(-1, 1), origin].add(
            rows, mode="drop", wrap_negative_indices=False
        )
        kept = jnp.where(origin[..., None] < 0, rows, 0).reshape(cotangent.shape)
        d_b.append(jnp.where(gets_nan, jnp.nan, kept).astype(source.dtype))
        sums = jnp.where(source_gets_nan.reshape(*shared, 1), jnp.nan, sums.reshape(source.shape))
        d_a.append(sums.astype(source.dtype))
    return [*d_b, *d_a]
