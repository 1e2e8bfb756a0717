"""All that is static about a call, and where each of its quantities is stored."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_sla._attention.logits import Logits
from jax_sla._attention.mask import Band

# Axes are named B for the buffer, S for its rows, H for heads, D within a head, P for q, k or v.
# A bias or a mask also has K, for the rows of keys, and a table of pages has N, for its entries.
PACKED_QKV = "BSPHD"
PAIRS = "BHSK"
# Arrays by name. The first axis counts the buffers, or has size 1 if all of them share the array.
Stored = dict[str, jax.Array]


class Side(enum.Enum):
    QUERIES = enum.auto()
    KEYS = enum.auto()

    @property
    def other(self) -> "Side":
        return Side.KEYS if self is Side.QUERIES else Side.QUERIES


@dataclasses.dataclass(frozen=True)
class Field:
    """A vector or a number for each row and head: a whole array, or one part of it."""

    array: str
    side: Side
    axes: str
    shape: tuple[int, ...]  # for one buffer
    dtype: np.dtype
    part: int = 0
    blank: float = 0.0  # its value in a row that has no partner

    @property
    def is_vector(self) -> bool:
        return "D" in self.axes

    @property
    def axes_within_row(self) -> list[int]:
        return [position for position, axis in enumerate(self.axes) if axis not in "BS"]

    def index(self, buffer: Any, rows: Any, heads: Any, columns: Any) -> tuple[Any, ...]:
        along = {"B": buffer, "S": rows, "P": self.part, "H": heads, "D": columns}
        return tuple(along[axis] for axis in self.axes)


class Pages(NamedTuple):
    """Spans of keys count virtual rows. Row `r` is stored in page `table[r // size]`."""

    size: int
    entries: int  # of the table, for all sequences together


@dataclasses.dataclass(frozen=True)
class Problem:
    layout: str
    dtype: np.dtype
    kv_dtype: np.dtype  # it may be narrower, and is widened on load
    q_rows: int
    kv_rows: int
    heads: int
    kv_heads: int
    stored_dim: int
    head_dim: int
    max_q_length: int
    max_kv_length: int
    band: Band  # as queries see it
    aligns_ends: bool  # the last query sits at the last key, and otherwise the first at the first
    logits: Logits
    implementation: str
    has_alibi: bool = False
    has_segment_ids: bool = False
    bias_shape: tuple[int, ...] | None = None  # heads, queries and keys; each may be 1
    mask_shape: tuple[int, ...] | None = None
    dropout_rate: float = 0.0
    pages: Pages | None = None
    may_share_keys: bool = False
    is_reported: bool = False  # whether the caller is told of invalid spans, by `return_info`
    differentiates: tuple[str, ...] = ()  # which of "slopes" and "bias" need a gradient

    @property
    def group(self) -> int:
        """The query heads that share one head of keys."""
        return self.heads // self.kv_heads

    @property
    def accumulator(self) -> np.dtype:
        return np.dtype(np.float64 if self.dtype == np.float64 else np.float32)

    @property
    def extras(self) -> tuple[str, ...]:
        """The fields that options bring."""
        is_given = {
            "slopes": self.has_alibi,
            "ids": self.has_segment_ids,
            "noise": self.dropout_rate,
            "pages": self.pages,
            "bias": self.bias_shape,
            "mask": self.mask_shape,
        }
        return tuple(name for name, given in is_given.items() if given)

    @property
    def may_hide_rows(self) -> bool:
        """Whether a query can see no key although some lie in its band."""
        return bool(self.has_segment_ids or self.bias_shape or self.mask_shape)

    def rows(self, side: Side) -> int:
        return self.q_rows if side is Side.QUERIES else self.kv_rows

    def span_rows(self, side: Side) -> int:
        """The rows that spans count, which in a paged cache are not those that are stored."""
        if self.pages and side is Side.KEYS:
            return self.pages.size * self.pages.entries
        return self.rows(side)

    def band_of(self, side: Side) -> Band:
        """The mask as that side sees it."""
        return self.band if side is Side.QUERIES else Band(self.band.right, self.band.left)

    def field(self, name: str) -> Field:
        """A cotangent, `d_x`, is stored as `x` is."""
        primal = name.removeprefix("d_")
        if primal in ("ids", "k_ids", "pages", "bias", "mask"):
            return self._irregular_field(name, primal)
        side = Side.KEYS if primal in ("k", "v") else Side.QUERIES
        dtype = self.kv_dtype if side is Side.KEYS else self.dtype
        array, part, width = name, 0, self.head_dim
        axes = self.layout.replace("P", "")
        if primal in ("q", "k", "v"):
            axes, width = self.layout, self.stored_dim
            if axes == PACKED_QKV:
                array, part = name[:-1] + "qkv", "qkv".index(primal)
        elif primal != "out":
            # Our own numbers for each row lie together, as the pass over keys reads them.
            axes = axes[:-1] if primal == "lse" else "BHS"
            dtype = np.dtype(np.uint32) if name == "noise" else self.accumulator
        heads = self.heads if side is Side.QUERIES else self.kv_heads
        sizes = {"S": self.rows(side), "P": 3, "H": heads, "D": width}
        shape = tuple(sizes[axis] for axis in axes[1:])
        return Field(array, side, axes, shape, dtype, part, -np.inf if name == "lse" else 0.0)

    def arrays(self, *names: str) -> dict[str, Field]:
        """The arrays that hold these fields, each with one of its fields."""
        return {field.array: field for field in map(self.field, names)}

    def _irregular_field(self, name: str, primal: str) -> Field:
        integer = np.dtype(np.int32)
        if primal == "bias":
            return Field(name, Side.QUERIES, PAIRS, self.bias_shape or (), self.accumulator)
        if primal == "mask":
            return Field(name, Side.QUERIES, PAIRS, self.mask_shape or (), np.dtype(bool))
        if primal == "pages" and self.pages:
            return Field(name, Side.KEYS, "BN", (self.pages.entries,), integer)
        side = Side.KEYS if primal == "k_ids" else Side.QUERIES
        return Field("ids", side, "BS", (self.q_rows,), integer)
