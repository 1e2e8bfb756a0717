"""The operation and its transpose in plain JAX: gathers and scatters, a chunk of rows at a time.

A loop over chunks keeps the cost to the rows that move, though their number is traced.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._copy.plan import Entries, Plan, RoleOfA, mark
from jax_sla._copy.rules import check_on_device
from jax_sla._native.extension import cpu
from jax_sla._native.warning import warn_when_run

_CHUNK_BYTES = 2**22
_UNSEEN = (
    "entry {} of a batch of copies is invalid. "
    "Nothing was copied; pass return_info=True to handle this yourself."
)


def source_members(batch: tuple[int, ...], of_a: tuple[int, ...]) -> jax.Array:
    """For each member, the flat index of the member of `a` that it uses."""
    return jnp.broadcast_to(jnp.arange(math.prod(of_a), dtype=np.int32).reshape(of_a), batch)


def move(*operands: jax.Array, plan: Plan) -> list[jax.Array]:
    b, a, given = plan.parts(operands)
    entries, first_invalid = check_on_device(plan, given)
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

    def rows_of(step: jax.Array) -> tuple[_Rows, jax.Array]:
        """The rows of a chunk, and their places when the ranges are laid end to end."""
        place = step * chunk + jnp.arange(chunk, dtype=ends.dtype)
        search = functools.partial(jnp.searchsorted, v=place, side="right", method="scan_unrolled")
        entry = jax.vmap(search)(ends)
        offset = place - (ends - lengths)[own, entry]
        is_live = (place >= 0) & (place < ends[:, -1:])  # the last chunk may wrap
        rows = _Rows(
            (sources, a_starts[own, entry] + offset),
            (own, b_starts[own, entry] + offset),
            is_live,
            offset < exchanged[own, entry],
        )
        return rows, place[None]

    def advance(step: jax.Array, written: list[jax.Array]) -> list[jax.Array]:
        arrays, (rows, _) = [*written, *read_only], rows_of(step)
        for i in range(len(b)):
            _move_rows(plan, arrays, i + len(a), i, rows)
        return arrays[: plan.written]

    def advance_staged(is_out: bool, step: jax.Array, arrays: list[jax.Array]) -> list[jax.Array]:
        """The staging buffers follow the leaves."""
        arrays, (rows, place) = list(arrays), rows_of(step)
        for i in range(len(b)):
            if is_out:
                _move_rows(plan, arrays, i, i + len(b), rows._replace(in_b=(own, place)))
            else:
                _move_rows(plan, arrays, i + len(b), i, rows._replace(in_a=(own, place)))
        return arrays

    steps = -(-ends[:, -1].max() // chunk)
    over_chunks = functools.partial(jax.lax.fori_loop, jnp.zeros_like(steps), steps)
    if plan.permutes:
        stages = [jnp.zeros_like(x, shape=(members, plan.staged_rows, x.shape[2])) for x in leaves]
        arrays = [*leaves, *stages]
        for is_out in (False, True) if plan.is_transposed else (True, False):
            arrays = over_chunks(functools.partial(advance_staged, is_out), arrays)
        written = arrays[: len(b)]
    else:
        written = over_chunks(advance, leaves[: plan.written])
    if plan.failure.marked:
        is_invalid = first_invalid.reshape(members, 1) >= 0
        if plan.is_transposed:
            written = _nan_if_marks_are_used(plan, given, written, is_invalid)
        else:
            if plan.failure.warns:
                # The marks depend on the warning, so that XLA keeps it.
                is_shown = is_invalid & _leaves_a_nan(plan, given)
                unseen = jnp.where(is_shown, -1, first_invalid.reshape(members, 1))
                is_invalid = is_shown | (warn_when_run(unseen, _UNSEEN) >= 0)
            written = _mark_rows(plan, given, written, is_invalid, chunk)
    results = zip(written, operands, strict=False)
    return [*(new.reshape(old.shape).astype(old.dtype) for new, old in results), first_invalid]


class _Rows(NamedTuple):
    """Each array is `[members, chunk]`, or broadcasts to that."""

    in_a: tuple[jax.Array, jax.Array]
    in_b: tuple[jax.Array, jax.Array]
    is_live: jax.Array
    is_exchanged: jax.Array


def as_rows(flat: jax.Array, width: int, widens: bool) -> jax.Array:
    """Reshapes to `[members, rows, width]`. `widens` gives float32 to what will be summed."""
    rows = flat.reshape(math.prod(flat.shape[:-1]), flat.shape[-1] // max(width, 1), width)
    return rows.astype(np.float32) if widens and flat.dtype.itemsize < 4 else rows


def _move_rows(plan: Plan, arrays: list[jax.Array], a: int, b: int, rows: _Rows) -> None:
    """Replaces arrays `a` and `b`, which may be one. Each row is read before any is written."""
    if not arrays[a].size or not arrays[b].size:
        return

    def at(array: int, index: Any, chosen: jax.Array) -> Any:
        return arrays[array].at[index[0], jnp.where(chosen, index[1], arrays[array].shape[1])]

    from_a = arrays[a].at[rows.in_a].get(mode="clip")
    from_b = arrays[b].at[rows.in_b].get(mode="clip")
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


def _is_marked(plan: Plan, entries: Entries, leaf: int, rows: jax.Array) -> jax.Array:
    """For each member, whether an invalid batch would mark these rows of a written leaf."""
    a_starts, b_starts, lengths, exchanged = (x.reshape(-1, x.shape[-1]) for x in entries)
    is_of_b = leaf < len(plan.dtypes)
    is_inside = rows < (plan.b_rows if is_of_b else plan.a_rows)
    if plan.failure.marked is cpu.Marked.ALL_OF_B:
        return jnp.broadcast_to(is_inside & is_of_b, (len(lengths), len(rows)))

    def is_within(starts: jax.Array, lengths: jax.Array) -> jax.Array:
        lengths = jnp.maximum(lengths, 0)
        stops = jnp.minimum(starts, np.iinfo(starts.dtype).max - lengths) + lengths
        begun, ended = (jnp.searchsorted(jnp.sort(x), rows, "right") for x in (starts, stops))
        return is_inside & (begun > ended)

    in_a = jax.vmap(is_within)(a_starts, jnp.minimum(exchanged, lengths))
    if not is_of_b:
        return in_a
    return jax.vmap(is_within)(b_starts, lengths) | in_a & (plan.role_of_a is RoleOfA.SAME_AS_B)


def _leaves_a_nan(plan: Plan, entries: Entries) -> jax.Array:
    """For each member, whether an invalid batch would put a NaN in some row."""
    a_starts, b_starts, lengths, exchanged = (x.reshape(-1, x.shape[-1]) for x in entries)
    if plan.failure.marked is cpu.Marked.ALL_OF_B:
        return jnp.full((len(lengths), 1), plan.has_nan and plan.b_rows > 0)

    def meets(starts: jax.Array, lengths: jax.Array, rows: int) -> jax.Array:
        return (lengths > 0) & (starts > -lengths) & (starts < rows) & (rows > 0)

    in_a = meets(a_starts, jnp.minimum(exchanged, lengths), plan.a_rows)
    return plan.has_nan & (in_a | meets(b_starts, lengths, plan.b_rows)).any(1, keepdims=True)


def _mark_rows(
    plan: Plan, entries: Entries, arrays: list[jax.Array], is_invalid: jax.Array, chunk: int
) -> list[jax.Array]:
    dtype, own = entries.lengths.dtype, jnp.arange(len(is_invalid))[:, None]

    def mark_chunk(step: jax.Array, arrays: list[jax.Array]) -> list[jax.Array]:
        rows = step * chunk + jnp.arange(chunk, dtype=dtype)
        marked = []
        for first in range(0, len(arrays), len(plan.dtypes)):
            is_chosen = is_invalid & _is_marked(plan, entries, first, rows)
            for x in arrays[first : first + len(plan.dtypes)]:
                chosen = x.at[own, jnp.where(is_chosen, rows, x.shape[1])]
                marked.append(chosen.set(mark(x.dtype)[0], mode="drop") if x.size else x)
        return marked

    rows = max(plan.b_rows, plan.a_rows * (plan.role_of_a is RoleOfA.WRITTEN))
    steps = is_invalid.any().astype(dtype) * -(-rows // chunk)
    return jax.lax.fori_loop(jnp.zeros_like(steps), steps, mark_chunk, arrays)


def uses_marks(plan: Plan, entries: Entries, cotangents: list[jax.Array]) -> jax.Array:
    """For each member, whether a row that it would mark has a nonzero, so unmasked, cotangent."""
    found = [
        _is_marked(plan, entries, i, jnp.arange(x.shape[1], dtype=entries.lengths.dtype))
        & (x != 0).any(2)
        for i, x in enumerate(cotangents)
    ]
    return jnp.stack([each.any(1, keepdims=True) for each in found]).any(0)


def _nan_if_marks_are_used(
    plan: Plan, entries: Entries, cotangents: list[jax.Array], is_invalid: jax.Array
) -> list[jax.Array]:
    def fill(_: Any, arrays: list[jax.Array]) -> list[jax.Array]:
        is_nan = (is_invalid & uses_marks(plan, entries, arrays))[..., None]
        return [jnp.where(is_nan, jnp.asarray(jnp.nan, x.dtype), x) for x in arrays]

    # Unlike a `cond`, a loop of one step or none leaves the arrays in place.
    return jax.lax.fori_loop(0, is_invalid.any().astype(np.int32), fill, cotangents)
