"""The transpose of a copy whose source is shared by the members of a vmap.

The transposed primitive would hold a whole source for each member. Here a copy of row numbers shows
where each row came from, and one scatter adds the cotangents there.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._copy import portable
from jax_sla._copy.plan import Entries, Failure, Plan


def transpose(
    move: Callable[..., list[jax.Array]],
    plan: Plan,
    cotangents: list[jax.Array],
    sources: list[Any],
    entries: Entries,
) -> list[jax.Array]:
    """The cotangents of `b` and of the sources, whose types are given. `move` is the operation."""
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
