"""Between padded batches and packed sequences, by one batch of copies each way."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_count, is_traced
from jax_sla._copy.buffers import Buffers
from jax_sla._copy.dispatch import CopyInfo, index_dtype, run
from jax_sla._copy.plan import Entries, Failure
from jax_sla._native.batches import gathered
from jax_sla._ragged.integers import INT32_MAX, as_member_lengths, refuse_first, refuse_longer
from jax_sla._ragged.overlap import overlapping
from jax_sla._ragged.spans import Ragged, checked_spans


def pack(
    padded: Any,
    lengths: Any,
    total: int | None = None,
    *,
    on_failure: str = "nan",
    return_info: bool = False,
) -> Any:
    """Lays the first `lengths[i]` rows of each member end to end.

    Args:
        padded: An array `[B, S, ...]`, or a pytree of arrays that agree in `B` and `S`.
        lengths: An integer from 0 to `S` for each member.
        total: The rows of the result; spare ones are 0. By default the sum of the lengths, or
            `B * S` if they are traced.
        on_failure: As for `copy_ranges`, but `"nan"` fills the whole result, and `"keep"` gives
            zeros.
        return_info: Whether to return a `CopyInfo` as a third result.

    Returns:
        The packed rows, `[total, ...]`, and their `Ragged`.
    """
    failure = Failure.of(on_failure, return_info, is_new=True)
    source = Buffers.of("padded", padded)
    for label, leaf, kind in zip(source.labels, source.leaves, source.key_kinds, strict=True):
        if leaf.ndim < 2 + (kind is not None) or leaf.shape[:2] != source.leaves[0].shape[:2]:
            raise ValueError(f"{label} has shape {leaf.shape}; all must be [B, S, ...] alike")
    members, rows = source.leaves[0].shape[:2]
    lengths = _flag_longer(as_member_lengths("lengths", lengths, members, rows), rows)

    # An invalid length takes no room, or it would make its neighbours invalid too.
    spans = Ragged.from_lengths(lengths.clip(0))
    if total is None:
        total = members * rows if is_traced(lengths) else int(lengths.sum())
    total = as_count("total", total, 0)
    if not is_traced(lengths):
        stops = lengths.cumsum()
        refuse_first(
            stops > total,
            lambda i: f"lengths[{i}] brings the sum to {stops[i]}, over total={total}",
        )

    source = source.with_leaves(
        [gathered(x, x.ndim).reshape(members * rows, *x.shape[2:]) for x in source.leaves]
    )
    packed, info = _into_zeros(total, source, spans.starts, _slots(members, rows), lengths, failure)
    results = packed.tree(), Ragged(spans.starts, lengths)
    return (*results, info) if return_info else results


def unpack(
    packed: Any,
    spans: Ragged,
    max_length: int,
    *,
    on_failure: str = "nan",
    return_info: bool = False,
) -> Any:
    """Gives each sequence a member of its own, padded with zeros.

    Args:
        packed: An array `[T, ...]`, or a pytree of such arrays.
        spans: The rows that hold each sequence.
        max_length: The padded length. A longer span is invalid.
        on_failure: As for `copy_ranges`, but `"nan"` fills the whole result, and `"keep"` gives
            zeros.
        return_info: Whether to return a `CopyInfo` too.

    Returns:
        The padded batch, `[sequences, max_length, ...]`.
    """
    failure = Failure.of(on_failure, return_info, is_new=True)
    source = Buffers.of("packed", packed)
    starts, lengths = checked_spans("spans", spans, source.rows)
    members, rows = len(starts), as_count("max_length", max_length, 0)
    refuse_longer("spans.lengths", lengths, rows, f"max_length={rows}")
    lengths = _flag_longer(lengths, rows)
    if is_traced(starts, lengths):
        # Spans have stricter rules than the sources of a copy.
        is_outside = (starts < 0) | (starts > min(source.rows, INT32_MAX))
        stops = jnp.where(is_outside, starts, starts + lengths)
        lengths = jnp.where(is_outside | overlapping(jnp.asarray(starts), stops), -1, lengths)
    slots = _slots(members, rows)
    padded, info = _into_zeros(members * rows, source, slots, starts, lengths, failure)
    leaves = [x.reshape(members, rows, *x.shape[1:]) for x in padded.leaves]
    tree = padded.with_leaves(leaves).tree()
    return (tree, info) if return_info else tree


def _flag_longer(lengths: Any, most: int) -> Any:
    """Traced lengths that are too long become -1, which the copy refuses."""
    return jnp.where(lengths > most, -1, lengths) if is_traced(lengths) else lengths


def _slots(members: int, rows: int) -> np.ndarray:
    return np.arange(members, dtype=index_dtype(members * rows)) * rows


def _into_zeros(
    rows: int, source: Buffers, dst_starts: Any, src_starts: Any, lengths: Any, failure: Failure
) -> tuple[Buffers, CopyInfo]:
    zeros = source.with_leaves([jnp.zeros((rows, *x.shape[1:]), x.dtype) for x in source.leaves])
    given = Entries(src_starts, dst_starts, lengths, None)
    names = Entries("starts", "starts", "lengths", None)
    result, _, info = run(zeros, source, False, given, names, failure)
    return result, info
