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
from jax_sla._copy.plan import Entries, Plan


def transpose(
    move: Callable[..., list[jax.Array]],
    plan: Plan,
    cotangents: list[jax.Array],
    sources: list[Any],
    entries: Entries,
) -> list[jax.Array]:
    """The cotangents of `b` and of the sources, whose types are given. `move` is the operation."""
    batch, shared = cotangents[0].shape[:-1], sources[0].shape[:-1]
    dtype, policy = entries.lengths.dtype, "raise" if plan.on_failure == "raise" else "keep"
    numbers = dataclasses.replace(plan, row_shapes=((),), dtypes=(dtype,), on_failure=policy)
    none = jnp.full(plan.b_rows, -1, dtype)
    origins, first_invalid = move(numbers, [none], [jnp.arange(plan.a_rows, dtype=dtype)], entries)
    is_used = jnp.stack([(each != 0).any(-1, keepdims=True) for each in cotangents]).any(0)
    spoils = (first_invalid >= 0) & is_used & (plan.on_failure == "nan")
    members = portable.source_members(batch, shared)[..., None]
    spoils_source = jnp.zeros(math.prod(shared), bool).at[members].max(spoils).reshape(*shared, 1)

    origins, none_left = origins.reshape(members.size, plan.b_rows), np.array(-1, dtype)
    d_b, d_a = [], []
    for cotangent, source, width in zip(cotangents, sources, plan.widths, strict=True):
        rows = portable.as_rows(cotangent, width, widens=True)
        origin = jax.lax.pad(origins, none_left, [(0, 0, 0), (0, rows.shape[1] - plan.b_rows, 0)])
        sums = jnp.zeros((math.prod(shared), source.shape[-1] // max(width, 1), width), rows.dtype)
        sums = sums.at[members.reshape(-1, 1), origin].add(
            rows, mode="drop", wrap_negative_indices=False
        )
        kept = jnp.where(origin[..., None] < 0, rows, 0).reshape(cotangent.shape)
        d_b.append(jnp.where(spoils, jnp.nan, kept).astype(source.dtype))
        d_a.append(
            jnp.where(spoils_source, jnp.nan, sums.reshape(source.shape)).astype(source.dtype)
        )
    return [*d_b, *d_a]
