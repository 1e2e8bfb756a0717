"""The rules that entries must keep, for NumPy or JAX arrays. `ffi/cpu/copy/rules.h` has them too.

An entry that is out of bounds takes no part in the test for overlaps. Both entries of an overlap
are invalid.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._copy.plan import Entries, Plan, RoleOfA
from jax_sla._native.batches import for_each
from jax_sla._native.status_check import check_when_run
from jax_sla._ragged.overlap import overlapping

CAUSES = (
    "entry\na range that is negative, is out of bounds, or shares a row with one that is written; "
    "outside jit the error says more"
)


class _Ranges(NamedTuple):
    """Some ranges of one buffer. Range `i` belongs to entry `i % k`."""

    starts: Any
    stops: Any
    is_written: Any


def check_on_device(plan: Plan, entries: Entries) -> tuple[Entries, jax.Array]:
    """The entries, with zero lengths in invalid members, and each member's first invalid entry."""
    check = for_each(functools.partial(_invalid, plan), entries.lengths.ndim - 1)
    indices = jnp.arange(count := entries.lengths.shape[-1], dtype=np.int32)
    first = jnp.where(check(entries), indices, count).min(-1, keepdims=True, initial=count)
    goes_ahead = first == count
    if plan.failure.raises:
        # The copy waits for the check, so that XLA keeps it and the buffers stay in place.
        goes_ahead &= check_when_run((indices == first).astype(np.int32), CAUSES)
    lengths = jnp.where(goes_ahead, entries.lengths, 0)
    return entries._replace(lengths=lengths), jnp.where(first == count, -1, first)


def check_on_host(plan: Plan, entries: Entries, given: Entries, names: Entries) -> None:
    """Raises for the first invalid entry. `given` holds the values before they were narrowed."""
    entries = Entries(*(each.astype(np.int64) for each in entries))
    if not (is_invalid := _invalid(plan, entries)).any():
        return
    i = int(is_invalid.argmax())
    a_start, b_start, length, exchanged = (int(each[i]) for each in given)

    def explain() -> str:
        if length < 0:
            return f"{names.lengths}[{i}] is {length}; it cannot be negative"
        if not 0 <= exchanged <= length:
            return f"{names.exchanged}[{i}] is {exchanged}; use 0 to {names.lengths}[{i}], {length}"
        sides = (names.a_starts, a_start, plan.a_rows), (names.b_starts, b_start, plan.b_rows)
        for name, start, rows in sides:
            if not 0 <= start <= rows - length:
                return (
                    f"{name}[{i}] is {start} and {names.lengths}[{i}] is {length}, "
                    f"but the buffer has {rows} rows"
                )
        return _describe_overlap(_buffers(plan, entries), i, len(is_invalid))

    raise ValueError(f"entry {i} is invalid: {explain()}")


def _in_bounds(plan: Plan, entries: Entries) -> Any:
    def fit(starts: Any, rows: int) -> Any:
        return (starts >= 0) & (starts <= rows - entries.lengths)

    fits = fit(entries.a_starts, plan.a_rows) & fit(entries.b_starts, plan.b_rows)
    is_ordered = (entries.exchanged >= 0) & (entries.exchanged <= entries.lengths)
    return is_ordered & (fits | (entries.lengths == 0))


def _buffers(plan: Plan, entries: Entries) -> list[_Ranges]:
    """The ranges of each buffer that is written."""
    xp: Any = np if isinstance(entries.lengths, np.ndarray) else jnp
    in_bounds = _in_bounds(plan, entries)
    a, b, length, exchanged = (xp.where(in_bounds, each, 0) for each in entries)
    written = xp.ones(len(a), bool)
    of_b, of_a = [(b, b + length, written)], [(a + exchanged, a + length, ~written)]
    if plan.exchanges:
        of_a.append((a, a + exchanged, written))
    groups = [of_b, of_a] if plan.exchanges else [of_b]
    if plan.role_of_a is RoleOfA.SAME_AS_B and not plan.permutes:
        groups = [of_b + of_a]
    return [_Ranges(*map(xp.concatenate, zip(*group, strict=True))) for group in groups]


def _invalid(plan: Plan, entries: Entries) -> Any:
    is_invalid = ~_in_bounds(plan, entries)
    if count := len(is_invalid):
        for ranges in _buffers(plan, entries):
            is_invalid = is_invalid | overlapping(*ranges).reshape(-1, count).any(0)
    return is_invalid


def _describe_overlap(buffers: list[_Ranges], entry: int, count: int) -> str:
    for starts, stops, is_written in buffers:
        for own in range(entry, len(starts), count):
            shared = np.maximum(starts, starts[own])
            clashes = (shared < np.minimum(stops, stops[own])) & (is_written | is_written[own])
            clashes[own] = False
            if clashes.any():
                other = int(clashes.argmax())
                verbs = ["writes" if is_written[k] else "reads" for k in (own, other)]
                who = "it also" if other % count == entry else f"entry {other % count}"
                mend = "give each row one source"
                if "reads" in verbs:
                    mend = "use a second call, a second buffer, or permute_ranges"
                return (
                    f"it {verbs[0]} row {shared[other]}, which {who} {verbs[1]}; entries run in "
                    f"no order, so {mend}"
                )
    raise AssertionError("an invalid entry breaks no rule")
