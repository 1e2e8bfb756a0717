"""All that is static about a batch of copies.

There is one operation. An entry names `length` rows in each of two buffers, `a` and `b`. The first
`exchanged` of them trade places, and the rest are copied from `a` to `b`.

A permutation is a copy within one buffer whose rows pass through a staging buffer. So every read
sees the old rows, and sources may overlap destinations.
"""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_sla._arguments import as_choice, as_flag
from jax_sla._native.extension import cpu


class Entries(NamedTuple):
    """Integer arrays, with the entries along their last axis."""

    a_starts: Any
    b_starts: Any
    lengths: Any
    exchanged: Any


class RoleOfA(enum.Enum):
    READ = enum.auto()
    WRITTEN = enum.auto()
    SAME_AS_B = enum.auto()


class Failure(NamedTuple):
    """What an invalid batch does, besides copying nothing."""

    marked: cpu.Marked = cpu.Marked.NOTHING  # the rows that it fills with `mark`
    warns: bool = False
    raises: bool = False

    @classmethod
    def of(cls, on_failure: Any, return_info: bool, is_new: bool = False) -> "Failure":
        """`"nan"` spares the rows of a caller who reads the report, unless the buffer `is_new`."""
        return_info = as_flag("return_info", return_info)
        if as_choice("on_failure", on_failure, "nan", "keep", "raise") != "nan":
            return cls(raises=on_failure == "raise")
        if is_new:
            return cls(cpu.Marked.ALL_OF_B, warns=not return_info)
        return cls() if return_info else cls(cpu.Marked.DESTINATIONS, warns=True)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Flat operands are the leaves of `b`, those of `a` if written, entries, and `a` if read."""

    role_of_a: RoleOfA
    a_rows: int  # of the shortest leaf
    b_rows: int
    row_shapes: tuple[tuple[int, ...], ...]  # for each leaf
    dtypes: tuple[np.dtype, ...]
    exchanges: bool  # whether any row may be exchanged
    failure: Failure
    is_transposed: bool = False
    staged_rows: int | None = None  # in a permutation, a bound on the rows that move

    @property
    def written(self) -> int:
        return len(self.dtypes) * (2 if self.role_of_a is RoleOfA.WRITTEN else 1)

    @property
    def permutes(self) -> bool:
        return self.staged_rows is not None

    @property
    def widths(self) -> list[int]:
        return list(map(math.prod, self.row_shapes))

    @property
    def has_nan(self) -> bool:
        """Whether a marked row shows a NaN in some leaf."""
        return any(w and np.isnan(mark(x)) for w, x in zip(self.widths, self.dtypes, strict=True))

    def operands(self, b: Sequence[Any], a: Sequence[Any], entries: Sequence[Any]) -> list[Any]:
        return [*b, *a, *entries] if self.role_of_a is RoleOfA.WRITTEN else [*b, *entries, *a]

    def parts(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], Entries]:
        """`b`, `a` and the entries. `a` is empty if it is `b`."""
        first, stop = self.written, self.written + len(Entries._fields)
        leaves, count = [*operands[:first], *operands[stop:]], len(self.dtypes)
        return leaves[:count], leaves[count:], Entries(*operands[first:stop])

    def with_rows(self, position: int, flat: jax.Array) -> jax.Array:
        """Gives its shape back to a flat leaf, at this position among those of `b` and `a`."""
        shape = self.row_shapes[position % len(self.dtypes)]
        return flat.reshape(*flat.shape[:-1], flat.shape[-1] // max(math.prod(shape), 1), *shape)

    def of_leaves(self, chosen: Sequence[int]) -> "Plan":
        shapes, dtypes = [self.row_shapes[i] for i in chosen], [self.dtypes[i] for i in chosen]
        return dataclasses.replace(self, row_shapes=tuple(shapes), dtypes=tuple(dtypes))


def mark(dtype: np.dtype) -> np.ndarray:
    """NaN, or if the dtype has none, the value with all bits set. All of its bytes are alike."""
    ones = 1 if dtype.kind == "b" else 2 ** min(jax.dtypes.itemsize_bits(dtype), 8) - 1
    usual, other = (np.full(dtype.itemsize, byte, np.uint8).view(dtype) for byte in (ones, 128))
    return other if ones == 255 and np.isnan(other) else usual
