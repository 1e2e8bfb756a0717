"""The operation and its transpose in plain JAX: gathers and scatters, a chunk of rows at a time.

A loop over chunks keeps the cost to the rows that move, though their number is traced.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._copy.plan import Plan
from jax_sla._copy.rules import check_on_device

_CHUNK_BYTES = 2**22


def source_members(batch: tuple[int, ...], of_a: tuple[int, ...]) -> jax.Array:
    """For each member, the flat index of the member of `a` that it uses."""
    return jnp.broadcast_to(jnp.arange(math.prod(of_a), dtype=np.int32).reshape(of_a), batch)


def move(*operands: jax.Array, plan: Plan) -> list[jax.Array]:
    b, a, entries = plan.parts(operands)
    entries, first_invalid = check_on_device(plan, entries)
    batch, members = first_invalid.shape[:-1], first_invalid.size
    if not entries.lengths.size:
        return [*operands[: plan.written], first_invalid]
    a_starts, b_starts, lengths, exchanged = (each.reshape(members, -1) for each in entries)
    ends = jnp.cumsum(lengths, 1, lengths.dtype)
    own = jnp.arange(members)[:, None]
    sources = source_members(batch, (a or b)[0].shape[:-1]).reshape(members, 1)

    row_bytes = sum(w * dtype.itemsize for w, dtype in zip(plan.widths, plan.dtypes, strict=True))
    chunk = max(1, min(_CHUNK_BYTES // (members * (row_bytes + 32)), plan.b_rows))
    leaves = [
        as_rows(x, plan.widths[i % len(b)], plan.is_transposed) for i, x in enumerate((*b, *a))
    ]
    read_only = leaves[plan.written :]

    def advance(step: jax.Array, written: list[jax.Array]) -> list[jax.Array]:
        place = step * chunk + jnp.arange(chunk, dtype=ends.dtype)
        entry = jax.vmap(lambda row: jnp.searchsorted(row, place, "right", method="scan_unrolled"))(
            ends
        )
        offset = place - (ends - lengths)[own, entry]
        is_live = (place >= 0) & (place < ends[:, -1:])  # the last chunk may wrap
        rows = _Rows(
            (sources, a_starts[own, entry] + offset),
            (own, b_starts[own, entry] + offset),
            is_live,
            offset < exchanged[own, entry],
        )
        arrays = [*written, *read_only]
        for i in range(len(b)):
            if arrays[i].size and arrays[partner := i + len(a)].size:
                _move_rows(plan, arrays, partner, i, rows)
        return arrays[: plan.written]

    steps = -(-ends[:, -1].max() // chunk)
    written = jax.lax.fori_loop(jnp.zeros_like(steps), steps, advance, leaves[: plan.written])
    if plan.on_failure == "nan":
        written = _spoil(written, first_invalid.reshape(members, 1, 1) >= 0, plan.is_transposed)
    results = zip(written, operands, strict=False)
    return [*(new.reshape(old.shape).astype(old.dtype) for new, old in results), first_invalid]


class _Rows(NamedTuple):
    """Each array is `[members, chunk]`, or broadcasts to that."""

    in_a: tuple[jax.Array, jax.Array]
    in_b: tuple[jax.Array, jax.Array]
    is_live: jax.Array
    is_exchanged: jax.Array


def as_rows(flat: jax.Array, width: int, widens: bool) -> jax.Array:
    """`[members, rows, width]`. Widen what will be added up: a long sum needs the bits."""
    rows = flat.reshape(math.prod(flat.shape[:-1]), flat.shape[-1] // max(width, 1), width)
    return rows.astype(np.float32) if widens and flat.dtype.itemsize < 4 else rows


def _move_rows(plan: Plan, arrays: list[jax.Array], a: int, b: int, rows: _Rows) -> None:
    """Replaces arrays `a` and `b`, which may be one. Each row is read before any is written."""

    def at(array: int, index: Any, chosen: jax.Array) -> Any:
        return arrays[array].at[index[0], jnp.where(chosen, index[1], arrays[array].shape[1])]

    from_a, from_b = (
        arrays[a].at[rows.in_a].get(mode="clip"),
        arrays[b].at[rows.in_b].get(mode="clip"),
    )
    if plan.exchanges or plan.is_transposed:
        # This changes only dead rows. It makes each write wait for both reads, or XLA would copy.
        is_live = rows.is_live[..., None]
        from_a, from_b = jnp.where(is_live, from_a, from_b), jnp.where(is_live, from_b, from_a)
    if plan.is_transposed:
        # A copied row of b was overwritten, so its cotangent belongs to its source alone.
        from_a = jnp.where(rows.is_exchanged[..., None], from_a, 0)
        arrays[a] = at(a, rows.in_a, rows.is_live & ~rows.is_exchanged).add(from_b, mode="drop")
    if plan.exchanges:
        arrays[a] = at(a, rows.in_a, rows.is_live & rows.is_exchanged).set(from_b, mode="drop")
    arrays[b] = at(b, rows.in_b, rows.is_live).set(from_a, mode="drop")


def _spoil(arrays: list[jax.Array], is_invalid: jax.Array, spares_zeros: bool) -> list[jax.Array]:
    """NaN in invalid members. A zero cotangent stays zero, so that a caller can mask a member."""

    def fill(_: Any, arrays: list[jax.Array]) -> list[jax.Array]:
        spoils = is_invalid
        if spares_zeros:
            spoils &= jnp.any(jnp.stack([(x != 0).any((1, 2), keepdims=True) for x in arrays]), 0)
        return [jnp.where(spoils, jnp.asarray(jnp.nan, x.dtype), x) for x in arrays]

    # Unlike a `cond`, a loop of one step or none leaves the arrays in place.
    return jax.lax.fori_loop(0, is_invalid.any().astype(np.int32), fill, arrays)
