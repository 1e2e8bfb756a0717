"""The operation as a primitive. It is linear in its buffers, and closed under transposition."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from jax_sla._copy import shared_source
from jax_sla._copy.implementations import IMPLEMENTATIONS
from jax_sla._copy.plan import Entries, Plan, RoleOfA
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
        results = _transpose_copy(plan, d_b, list(map(_type_of, a)), entries)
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
        return shared_source.transpose(move, plan, d_b, sources, entries)
    flipped = dataclasses.replace(plan, role_of_a=RoleOfA.WRITTEN, is_transposed=True)
    zeros = [jnp.zeros(each.shape[-1:], each.dtype) for each in sources]
    return move(flipped, d_b, zeros, entries)[:-1]


def _type_of(operand: Any) -> Any:
    return operand.aval if ad.is_undefined_primal(operand) else jax.typeof(operand)
