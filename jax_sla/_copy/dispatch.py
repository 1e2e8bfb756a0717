"""Checks a user's starts and lengths against the buffers, and calls the primitive once."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import is_traced
from jax_sla._copy.buffers import Buffers, require_one_device
from jax_sla._copy.plan import Entries, Failure, Plan, RoleOfA
from jax_sla._copy.primitive import move
from jax_sla._copy.rules import check_on_host
from jax_sla._native.batches import flatten, unflatten, varying_axes
from jax_sla._ragged.integers import INT32_MAX, as_integers, saturated


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CopyInfo:
    """A report on a batch of copies.

    Attributes:
        first_invalid: The least index of an invalid entry, or -1, as int32.
    """

    first_invalid: jax.Array

    @property
    def ok(self) -> jax.Array:
        """Whether the copies were made."""
        return self.first_invalid < 0

    def __bool__(self) -> bool:
        raise TypeError("a CopyInfo has no truth value; use info.ok")


def index_dtype(rows: int) -> Any:
    """A dtype whose largest value lies beyond the buffers, so a clipped index stays invalid."""
    if rows < INT32_MAX:
        return np.int32
    if jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        raise ValueError(f"a buffer has {rows} rows; set jax_enable_x64, or make its rows wider")
    return np.int64


def run(
    b: Buffers,
    a: Buffers | None,
    is_swap: bool,
    given: Entries,
    names: Entries,
    failure: Failure,
    permutes: bool = False,
) -> tuple[Buffers, Buffers | None, CopyInfo]:
    """The new `b`, and the new `a` if it was written. `given.exchanged` matters only in a swap."""
    if a:
        b.require_match(a)
    require_one_device(b, a or b)
    dtypes = tuple(leaf.dtype for leaf in b.leaves)
    plan = Plan(
        role_of_a=RoleOfA.SAME_AS_B if not a else RoleOfA.WRITTEN if is_swap else RoleOfA.READ,
        a_rows=(a or b).rows,
        b_rows=b.rows,
        row_shapes=tuple(leaf.shape[1:] for leaf in b.leaves),
        dtypes=dtypes,
        exchanges=is_swap,
        failure=failure,
        staged_rows=b.rows if permutes else None,
    )
    entries = _checked(plan, given, names, max(map(len, (*b.leaves, *(a or b).leaves))))
    if permutes and not is_traced(entries.lengths):
        plan = dataclasses.replace(plan, staged_rows=_rows_to_stage(entries.lengths, b.rows))
    leaves, first_invalid = _move_shaped(plan, b.leaves, a.leaves if a else [], entries)
    new_a = a.with_leaves(leaves[len(dtypes) :]) if a and is_swap else None
    return b.with_leaves(leaves[: len(dtypes)]), new_a, CopyInfo(first_invalid)


def _checked(plan: Plan, given: Entries, names: Entries, rows: int) -> Entries:
    fields = [
        as_integers(name, each)
        for name, each in zip(names, given[: 3 + plan.exchanges], strict=False)
    ]
    count = len(fields[2])
    for name, field in zip(names, fields, strict=False):
        if len(field) != count:
            raise ValueError(
                f"{name} has {len(field)} entries and {names.lengths} has {count}; "
                "give one of each for every range"
            )
    exact = Entries(*fields, *[np.zeros(count, np.int32)] * (not plan.exchanges))
    entries = Entries(*(saturated(each, index_dtype(rows)) for each in exact))
    if not is_traced(entries):
        check_on_host(plan, entries, exact, names)
    return entries


def _rows_to_stage(lengths: np.ndarray, rows: int) -> int:
    """Their sum, rounded up to a power of two so that eager calls share a few programs."""
    total = int(lengths.clip(0, rows).sum(dtype=np.int64))
    return min(1 << max(total - 1, 0).bit_length(), rows)


@functools.partial(jax.jit, static_argnums=0)
def _move_shaped(plan: Plan, b: Any, a: Any, entries: Entries) -> tuple[list[jax.Array], jax.Array]:
    flat_b, flat_a = ([flatten(leaf, leaf.ndim) for leaf in side] for side in (b, a))
    *flat, first_invalid = move(plan, flat_b, flat_a, entries)

    def restored(new: jax.Array, old: jax.Array) -> jax.Array:
        new, sharding = unflatten(new, old.shape), jax.typeof(old).sharding
        return jax.sharding.reshard(new, sharding) if any(sharding.spec) else new

    # Inside `shard_map`, the report varies only as the entries do.
    spurious = varying_axes(first_invalid) - varying_axes(*entries)
    if spurious:
        first_invalid = jax.lax.pmax(first_invalid, tuple(sorted(spurious)))
    return list(map(restored, flat, (*b, *a))), first_invalid[0]
