"""Where each sequence lies in a buffer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_count, is_traced
from jax_sla._ragged.integers import INT32_MAX, as_row_counts, on_device, refuse_first
from jax_sla._ragged.overlap import overlapping
from jax_sla._ragged.segments import as_segment_ids, runs


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Ragged:
    """Sequence `i` is rows `starts[i]` to `starts[i] + lengths[i] - 1` of a buffer.

    Spans may come in any order and leave gaps. Only those of attention's keys may overlap. Both
    fields are int32 leaves of a pytree, so new values need no new compilation. The function that
    uses them checks them: at once if they are concrete, and otherwise on the device.
    """

    starts: jax.Array
    lengths: jax.Array

    def __init__(self, starts: Any, lengths: Any) -> None:
        starts, lengths = as_row_counts("starts", starts), as_row_counts("lengths", lengths)
        if len(starts) != len(lengths):
            raise ValueError(
                f"starts has {len(starts)} entries and lengths has {len(lengths)}; "
                "give one of each for every sequence"
            )
        if not is_traced(starts, lengths):
            _check_spans(
                "span ", starts, lengths, INT32_MAX, "the range of int32", may_overlap=True
            )
        vars(self).update(starts=on_device(starts), lengths=on_device(lengths))

    @classmethod
    def from_lengths(cls, lengths: Any) -> "Ragged":
        """Sequences that follow each other from row 0, with no gaps."""
        lengths = as_row_counts("lengths", lengths)
        if is_traced(lengths):
            # If the sum wraps, an earlier span is already too long for any buffer.
            return cls(jnp.cumsum(lengths, dtype=np.int32) - lengths, lengths)
        stops = np.cumsum(lengths, dtype=np.int64)
        refuse_first(
            stops > INT32_MAX,
            lambda i: f"lengths[{i}] brings the total to {stops[i]}; keep it within {INT32_MAX}",
        )
        return cls(stops - lengths, lengths)

    @classmethod
    def from_offsets(cls, cu_seqlens: Any, lengths: Any = None) -> "Ragged":
        """Sequence `i` starts at `cu_seqlens[i]`, and ends at the next offset or its length."""
        offsets = as_row_counts("cu_seqlens", cu_seqlens)
        if not len(offsets):
            raise ValueError(
                "cu_seqlens is empty; it needs one more entry than there are sequences"
            )
        room = offsets[1:] - offsets[:-1]
        if not is_traced(room):
            refuse_first(
                room < 0,
                lambda i: (
                    f"cu_seqlens[{i + 1}] is {offsets[i + 1]}, after {offsets[i]}; offsets cannot "
                    "decrease, so use Ragged(starts, lengths) for spans in another order"
                ),
            )
        if lengths is None:
            return cls(offsets[:-1], room)

        lengths = as_row_counts("lengths", lengths)
        if len(lengths) != len(room):
            raise ValueError(
                f"cu_seqlens has {len(offsets)} entries and lengths has {len(lengths)}; "
                "give one more offset than lengths"
            )
        if is_traced(room, lengths):
            return cls(offsets[:-1], jnp.where(lengths > room, -1, lengths))
        refuse_first(
            lengths > room,
            lambda i: f"lengths[{i}] is {lengths[i]}, but cu_seqlens leaves it {room[i]} rows",
        )
        return cls(offsets[:-1], lengths)

    @classmethod
    def from_segment_ids(cls, ids: Any, max_sequences: int) -> "Ragged":
        """A span for each run of equal ids, and then empty ones. A negative id marks a gap.

        More runs than `max_sequences`, or an id with several runs, raise an error. If the ids are
        traced, they make a span invalid.
        """
        ids, most = as_segment_ids("ids", ids), as_count("max_sequences", max_sequences, 1)
        if ids.ndim != 1:
            raise ValueError(f"ids has shape {ids.shape}; give a vector, and use vmap for a batch")
        if not len(ids):
            return cls(*np.zeros((2, most), np.int32))
        if is_traced(ids):
            starts, lengths, recurs, count = runs(ids, most)
            # A span that is too long is invalid, and so are all the later ones that it overlaps.
            is_bad = recurs.at[-1].max(count > most)
            return cls(starts, jnp.where(is_bad, INT32_MAX, lengths))
        with jax.ensure_compile_time_eval():
            starts, lengths, recurs, count = runs(jnp.asarray(ids), most)
        if int(count) > most:
            raise ValueError(f"ids holds {count} sequences, but max_sequences is {most}; raise it")
        refuse_first(
            np.asarray(recurs),
            lambda i: (
                f"the id in row {np.asarray(starts)[i]} recurs after another; a span is one run"
            ),
        )
        return cls(starts, lengths)

    @property
    def cu_seqlens(self) -> jax.Array:
        """0, and then the running sum of the lengths. It locates rows only if there are no gaps."""
        xp: Any = jnp if is_traced(self.lengths) else np
        lengths = xp.asarray(self.lengths)
        return on_device(xp.cumulative_sum(lengths, axis=-1, dtype=np.int32, include_initial=True))

    def tree_flatten(self) -> tuple[tuple[jax.Array, jax.Array], None]:
        return (self.starts, self.lengths), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> "Ragged":
        spans = object.__new__(cls)
        vars(spans).update(starts=leaves[0], lengths=leaves[1])
        return spans


def checked_spans(name: str, spans: Any, rows: int, may_overlap: bool = False) -> tuple[Any, Any]:
    """The starts and lengths of spans in a buffer of so many rows.

    A `Ragged` that was built inside jit, or by `jax.tree.map`, has not been checked yet.
    """
    if not isinstance(spans, Ragged):
        raise TypeError(
            f"{name} must be a Ragged, not {type(spans).__name__}; build one with "
            "Ragged.from_lengths or Ragged.from_offsets"
        )
    starts = as_row_counts(f"{name}.starts", spans.starts)
    lengths = as_row_counts(f"{name}.lengths", spans.lengths)
    if len(starts) != len(lengths):
        raise ValueError(f"{name} has {len(starts)} starts and {len(lengths)} lengths")
    if not is_traced(starts, lengths):
        _check_spans(
            f"{name}: span ", starts, lengths, rows, f"the buffer's {rows} rows", may_overlap
        )
    return starts, lengths


def _check_spans(
    prefix: str, starts: Any, lengths: Any, rows: int, limit: str, may_overlap: bool
) -> None:
    starts = starts.astype(np.int64)
    stops = starts + lengths

    def span(i: int) -> str:
        return f"{i} (start {starts[i]}, length {lengths[i]})"

    def overlap(i: int) -> str:
        shares = np.maximum(starts, starts[i]) < np.minimum(stops, stops[i])
        shares[i] = False
        return f"{prefix}{span(i)} overlaps span {span(shares.argmax())}; spans must be disjoint"

    refuse_first(stops > rows, lambda i: f"{prefix}{span(i)} ends beyond {limit}")
    if not may_overlap:
        refuse_first(overlapping(starts, stops), overlap)
