"""All that is static about a call, and where each of its quantities is stored."""

import dataclasses
import enum
from typing import Any

import jax
import numpy as np

from jax_sla._attention.logits import Logits
from jax_sla._attention.mask import Band

# Axes are named B for the buffer, S for its rows, H for heads, D within a head, P for q, k or v.
PACKED_QKV = "BSPHD"
# Arrays by name, each with one axis of buffers first.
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
    part: int
    blank: float  # its value in a row that has no partner

    @property
    def is_vector(self) -> bool:
        return "D" in self.axes

    def index(self, buffer: Any, rows: Any, heads: Any, columns: Any) -> tuple[Any, ...]:
        along = {"B": buffer, "S": rows, "P": self.part, "H": heads, "D": columns}
        return tuple(along[axis] for axis in self.axes)


@dataclasses.dataclass(frozen=True)
class Problem:
    layout: str
    dtype: np.dtype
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

    @property
    def group(self) -> int:
        """The query heads that share one head of keys."""
        return self.heads // self.kv_heads

    @property
    def accumulator(self) -> np.dtype:
        return np.dtype(np.float64 if self.dtype == np.float64 else np.float32)

    def rows(self, side: Side) -> int:
        return self.q_rows if side is Side.QUERIES else self.kv_rows

    def band_of(self, side: Side) -> Band:
        """The mask as that side sees it."""
        return self.band if side is Side.QUERIES else Band(self.band.right, self.band.left)

    def field(self, name: str) -> Field:
        """A cotangent, `d_x`, is stored as `x` is."""
        primal = name.removeprefix("d_")
        side = Side.KEYS if primal in ("k", "v") else Side.QUERIES
        array, part, width, dtype = name, 0, self.head_dim, self.dtype
        axes = self.layout.replace("P", "")
        if primal in ("q", "k", "v"):
            axes, width = self.layout, self.stored_dim
            if axes == PACKED_QKV:
                array, part = name[:-1] + "qkv", "qkv".index(primal)
        elif primal != "out":
            # Our own statistics have their rows together, as the pass over keys reads them.
            axes, dtype = axes[:-1] if primal == "lse" else "BHS", self.accumulator
        heads = self.heads if side is Side.QUERIES else self.kv_heads
        sizes = {"S": self.rows(side), "P": 3, "H": heads, "D": width}
        shape = tuple(sizes[axis] for axis in axes[1:])
        return Field(array, side, axes, shape, dtype, part, -np.inf if name == "lse" else 0.0)

    def arrays(self, *names: str) -> dict[str, Field]:
        """The arrays that hold these fields, each with one of its fields."""
        return {field.array: field for field in map(self.field, names)}
