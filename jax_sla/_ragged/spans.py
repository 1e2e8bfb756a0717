"""Where each sequence lies in a buffer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import is_traced
from jax_sla._ragged.integers import INT32_MAX, as_row_counts, on_device, refuse_first
from jax_sla._ragged.overlap import overlapping


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Ragged:
    """Sequence `i` is rows `starts[i]` to `starts[i] + lengths[i] - 1` of a buffer.

    Spans may come in any order and leave gaps, but may not overlap. Both fields are int32 leaves
    of a pytree, so new values need no new compilation. Concrete values are checked at once; traced
    ones are checked on the device, by the function that uses them.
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
            _check_spans("span ", starts, lengths, INT32_MAX, "the range of int32")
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


def checked_spans(name: str, spans: Any, rows: int) -> tuple[Any, Any]:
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
        _check_spans(f"{name}: span ", starts, lengths, rows, f"the buffer's {rows} rows")
    return starts, lengths


def _check_spans(prefix: str, starts: Any, lengths: Any, rows: int, limit: str) -> None:
    starts = starts.astype(np.int64)
    stops = starts + lengths

    def span(i: int) -> str:
        return f"{i} (start {starts[i]}, length {lengths[i]})"

    def overlap(i: int) -> str:
        shares = np.maximum(starts, starts[i]) < np.minimum(stops, stops[i])
        shares[i] = False
        return f"{prefix}{span(i)} overlaps span {span(shares.argmax())}; spans must be disjoint"

    refuse_first(stops > rows, lambda i: f"{prefix}{span(i)} ends beyond {limit}")
    refuse_first(overlapping(starts, stops), overlap)
