"""A pattern as each device's compressed rows, and what one device computes on its own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import Pair, precise_sum, two_product
from jax_sla._checks.powers import magnitude
from jax_sla._distributed.exchange import STATIC, Exchange, Gather
from jax_sla._distributed.partition import largest, padded
from jax_sla._distributed.strip import Sources, Strip
from jax_sla._matrix.entries import Entries, take
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import BatchedPrimitive


@dataclasses.dataclass(frozen=True)
class BlockSizes:
    """Each is the largest on any device."""

    rows: int
    entries: int
    longest_row: int

    def split(self, lines: Any) -> tuple[Any, Any]:
        """Where each row starts, and each entry's column. `lines` is the kernel's flat table."""
        return lines[..., 2 : self.rows + 3], lines[..., self.rows + 4 : -1 - self.rows]

    @property
    def is_regular(self) -> bool:
        """Whether it pays to pad every row to the longest, so that a sum over rows is a gather."""
        return self.longest_row * self.rows <= 4 * (self.entries + self.rows)

    def padded_rows(self, lines: jax.Array, values: jax.Array, x: jax.Array) -> Pair:
        """The two factors of each term of a product, as `[..., rows, longest_row]`."""
        start, col = self.split(lines)
        slots = start[:-1, None] + jnp.arange(self.longest_row, dtype=np.int32)
        is_entry, slots = slots < start[1:, None], jnp.minimum(slots, self.entries - 1)
        factors = values[..., slots], x[..., take(col, slots)]
        return jnp.where(is_entry, factors[0], 0), jnp.where(is_entry, factors[1], 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowBlocks:
    """The columns are places in a vector that `halo` has extended. No row covers the padding."""

    lines: Any
    halo: Exchange
    sizes: BlockSizes = dataclasses.field(metadata=STATIC)

    @classmethod
    def plan(cls, strip: Strip) -> "RowBlocks":
        pattern, rows, entries = strip.pattern, strip.rows, strip.entries
        halo, columns = Exchange.plan(strip.columns, [pattern.indices[k] for k in entries.slices])
        starts = strip.starts
        (longest,) = largest(rows.comm, [np.diff(each).max(initial=1) for each in starts])
        sizes = BlockSizes(rows.block, entries.block, longest)
        headers = [cpu.LINES_TAG, sizes.rows + 1], [sizes.entries]
        parts = [[headers[0], x, headers[1], col] for x, col in zip(starts, columns, strict=True)]
        lines = padded(parts, 2 * sizes.rows + sizes.entries + 5)
        for own in lines:
            own[-sizes.rows :] = cpu.count_repeats(*sizes.split(own))
        return cls(lines, halo, sizes)

    @property
    def start(self) -> Any:
        return self.sizes.split(self.lines)[0]

    @property
    def col(self) -> Any:
        return self.sizes.split(self.lines)[1]

    def cleared(self, values: jax.Array) -> jax.Array:
        """The values with zeros as their padding."""
        return jnp.where(jnp.arange(len(values), dtype=np.int32) < self.start[-1], values, 0)

    def times(self, values: jax.Array, extended: jax.Array) -> jax.Array:
        return _product_p(self.lines, extended, values, sizes=self.sizes)[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SquareBlocks:
    """A symmetric pattern with its diagonal. The transpose has the same, with other values."""

    rows: RowBlocks
    row: Any  # of each entry; that of padding is one past the last
    mirror: Gather

    @classmethod
    def plan(cls, strip: Strip) -> "SquareBlocks":
        rows = RowBlocks.plan(strip)
        count = np.arange(rows.sizes.rows, dtype=np.int32)
        row = padded(
            [np.repeat(count, np.diff(each)) for each in rows.start], rows.sizes.entries, len(count)
        )
        return cls(rows, row, gather_into(strip, strip.transposed()[1]))

    @property
    def is_entry(self) -> jax.Array:
        return self.row < self.rows.sizes.rows

    def entries(self, values: jax.Array) -> Entries:
        """One device's rows. Sums over rows drop the padding."""
        return Entries(
            self.row, self.rows.col, values, (self.rows.sizes.rows, self.rows.halo.length)
        )

    def row_peaks(self, values: jax.Array) -> jax.Array:
        if not self.rows.sizes.is_regular:
            return self.entries(values).row_peaks()
        ones = jnp.ones(self.rows.halo.length, values.dtype)
        return magnitude(self.rows.sizes.padded_rows(self.rows.lines, values, ones)[0]).max(-1)

    def times_precisely(self, values: jax.Array, extended: jax.Array) -> Pair:
        if not self.rows.sizes.is_regular:
            return self.entries(values).precise_product(extended)
        factors = self.rows.sizes.padded_rows(self.rows.lines, values, extended)
        return precise_sum(two_product(*factors))


def gather_into(strip: Strip, sources: Sources) -> Gather:
    """What brings the strip's entries their values."""
    needed = [sources.numbers[own] for own in strip.entries.slices]
    return Gather.plan(sources.entries, needed, strip.entries.block)


def _portable_product(lines: Any, x: Any, values: Any, sizes: BlockSizes) -> list[jax.Array]:
    if sizes.is_regular:
        return [jnp.multiply(*sizes.padded_rows(lines, values, x)).sum(-1)]
    start, col = sizes.split(lines)
    row = jnp.searchsorted(start[1:], jnp.arange(sizes.entries, dtype=np.int32), side="right")
    zeros = jnp.zeros_like(x, shape=(*x.shape[:-1], sizes.rows))
    return [zeros.at[..., row].add(values * x[..., col], indices_are_sorted=True, mode="drop")]


class _NativeProduct(CpuHandler[Call]):
    """The kernel of `A @ x`."""

    def attributes(self, call: Call) -> dict[str, Any]:
        columns = np.int64(call.operands[0].shape[-1])
        flags = {"by_rows": True, "transpose": False, "precise": False}
        return {"columns": columns, "width": np.int64(1), **flags}


def _result_type(x: Any, _: Any, sizes: BlockSizes) -> list[tuple[int, Any]]:
    return [(sizes.rows, x.dtype)]


_product_p = BatchedPrimitive("jax_sla_matvec", _result_type, tables=1, vectors=1)
lower_by_choice(_product_p, [_NativeProduct(), PlainJax(_portable_product)])
