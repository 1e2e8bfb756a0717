"""What the passes may do with a tile, whichever implementation runs them."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jax_sla._attention.problem import PAIRS, Field, Problem, Side, Stored
from jax_sla._attention.tiles import Tile

State = TypeVar("State")


class Block(NamedTuple):
    """Some partners of a tile."""

    load: Callable[[str], jax.Array]
    hide: Callable[[jax.Array], jax.Array]  # makes `[rows, partners]` scores -inf where masked
    add: Callable[[Stored, str, jax.Array], Stored]  # adds terms to the partners' rows of a sum
    ahead: Callable[[], jax.Array]  # for each score, the key's position less the query's
    is_inner: bool  # whether the band and the segment ids hide nothing in it


@dataclasses.dataclass(frozen=True)
class Workspace(abc.ABC):
    """Arrays are `[..., rows]` or `[..., rows, head size]`, with any leading axes.

    The tile's fields are numbers, or for several tiles at once broadcast against `[..., rows]`.
    """

    problem: Problem
    side: Side
    tile: Tile
    tile_size: int
    block_size: int
    skips_masks: bool  # whether the blocks that need no mask get a loop of their own

    @abc.abstractmethod
    def offsets(self, side: Side) -> jax.Array:
        """For each row of a loaded array, how far it lies from the first."""

    @abc.abstractmethod
    def read(self, field: Field, row: jax.Array, rows: jax.Array | None, turn: Any) -> jax.Array:
        """A tile or block from `row` on. Beyond `rows`, if given, it is 0 whatever is stored."""

    def read_pairs(self, field: Field, partner_row: jax.Array) -> jax.Array:
        """`[..., rows, partners]` of a bias or a mask."""
        raise NotImplementedError

    def add(
        self, sums: Stored, field: Field, row: jax.Array, rows: jax.Array, terms: jax.Array
    ) -> Stored:
        """Adds terms to the partners' rows of a sum. It needs tiles that run one after another."""
        raise NotImplementedError

    @property
    def turns(self) -> int:
        """How many heads of partners the tile meets one after another."""
        return 1

    @property
    def has_precise_output(self) -> bool:
        """Whether the stored output has all the digits that it was summed with."""
        return self.problem.dtype == self.problem.accumulator

    @property
    def has_zeroed_hidden_rows(self) -> bool:
        """Whether `q` and `d_out` are already 0 for the queries that see no key."""
        return False

    @property
    def lead(self) -> jax.Array | None:
        """How many rows before the first partner the first block starts, if it may start early."""
        return None

    @property
    def blocks(self) -> jax.Array:
        rows = self.tile.partners
        if self.lead is not None:
            rows = jnp.where(rows > 0, rows + self.lead, 0)
        return jax.lax.div(rows + (self.block_size - 1), jnp.int32(self.block_size))

    def by_row(self, numbers: jax.Array) -> jax.Array:
        """A number for each row, which broadcasts against `[..., rows, partners]`."""
        return numbers[..., None]

    def by_partner(self, numbers: jax.Array) -> jax.Array:
        return numbers[..., None, :]

    def zeros_like(self, vectors: jax.Array) -> jax.Array:
        """An empty sum for `mix`."""
        return jnp.zeros(vectors.shape, self.problem.accumulator)

    def pair(self, rows: jax.Array, partners: jax.Array) -> jax.Array:
        """`rows partners^T`."""
        return _product(rows, partners, partners.ndim - 1)

    def mix(self, weights: jax.Array, partners: jax.Array, onto: Any = None) -> jax.Array:
        """`onto + weights partners`, with the weights rounded to the partners' dtype."""
        product = _product(weights.astype(partners.dtype), partners, partners.ndim - 2)
        return product if onto is None else onto + product

    def size(self, side: Side) -> int:
        return self.tile_size if side is self.side else self.block_size

    def load(self, name: str) -> jax.Array:
        return self.read(self.problem.field(name), self.tile.row, self.tile.live, 0)

    def sweep(self, step: Callable[[State, Block], State], state: State) -> State:
        """Folds `step` over the blocks of partners."""
        tile, blocks, zero = self.tile, self.blocks, jnp.int32(0)
        inner_blocks = tile.inner_blocks if self.skips_masks else zero

        def take_turn(turn: Any, state: State) -> State:
            def inner(count: jax.Array, state: State) -> State:
                return step(state, self._block(tile.inner_first + count, turn, is_inner=True))

            def edge(count: jax.Array, state: State) -> State:
                return step(state, self._block(self.edge_block(count), turn, is_inner=False))

            if self.skips_masks:
                state = jax.lax.fori_loop(zero, _most(inner_blocks), inner, state)
            return jax.lax.fori_loop(zero, _most(blocks - inner_blocks), edge, state)

        if self.turns == 1:
            return take_turn(0, state)
        return jax.lax.fori_loop(zero, jnp.int32(self.turns), take_turn, state)

    def edge_block(self, count: jax.Array) -> jax.Array:
        """The index of a block that needs the mask. A sweep takes those after all others."""
        skipped = self.tile.inner_blocks if self.skips_masks else 0
        return jnp.where(count < self.tile.inner_first, count, count + skipped)

    def has_partner(self) -> jax.Array:
        """For each row of the tile, whether it is live and sees anything."""
        offsets = self.offsets(self.side)
        band = self.problem.band_of(self.side)
        first, stop = band.seen_by(self.tile.diagonal + offsets, self.tile.partners)
        return (offsets < self.tile.live) & (first < stop)

    def guarded(self, field: Field, result: jax.Array) -> jax.Array:
        """A result as it is stored: blank in rows without a partner, and NaN in an invalid tile."""
        keeps = self.has_partner()
        is_nan = jnp.broadcast_to(self.tile.is_invalid, keeps.shape) > 0
        nan, blank = (jnp.asarray(each, result.dtype) for each in (jnp.nan, field.blank))
        otherwise = jnp.where(is_nan, nan, blank)
        if field.is_vector:
            keeps, otherwise = keeps[..., None], otherwise[..., None]
        return jnp.where(keeps, result, otherwise)

    def _block(self, index: jax.Array, turn: Any, is_inner: bool) -> Block:
        first = index * self.block_size
        row, rows = self.tile.partner_row + first, self.tile.partners - first

        def load(name: str) -> jax.Array:
            if (field := self.problem.field(name)).axes == PAIRS:
                return self.read_pairs(field, row)
            return self.read(field, row, None if is_inner else rows, turn)

        def add(sums: Stored, name: str, terms: jax.Array) -> Stored:
            return self.add(sums, self.problem.field(name), row, rows, terms)

        def hide(scores: jax.Array) -> jax.Array:
            return scores if is_inner else self._hide(first, scores)

        def ahead() -> jax.Array:
            positions = self.by_row(self.tile.diagonal + self.offsets(self.side))
            partners = self.by_partner(first + self.offsets(self.side.other))
            return partners - positions if self.side is Side.QUERIES else positions - partners

        return Block(load, hide, add, ahead, is_inner)

    def _hide(self, first: jax.Array, scores: jax.Array) -> jax.Array:
        partners = first + self.offsets(self.side.other)
        exists = partners < self.tile.partners
        if self.lead is not None:
            exists &= partners >= 0
        band, visible = self.problem.band_of(self.side), self.by_partner(exists)
        # Mosaic GPU searches without end for the layout of positions that nothing uses.
        if (band.left, band.right) != (None, None):
            positions = self.by_row(self.tile.diagonal + self.offsets(self.side))
            visible = band.sees(positions, self.by_partner(partners), visible)
        return jnp.where(visible, scores, jnp.asarray(-jnp.inf, scores.dtype))


def _product(a: jax.Array, b: jax.Array, b_axis: int) -> jax.Array:
    """Accumulates in at least float32, and never rounds float32 to TF32."""
    batch, is_half = tuple(range(a.ndim - 2)), a.dtype.itemsize == 2
    return jax.lax.dot_general(
        a,
        b,
        (((a.ndim - 1,), (b_axis,)), (batch, batch)),
        jax.lax.Precision.DEFAULT if is_half else jax.lax.Precision.HIGHEST,
        preferred_element_type=jnp.float32 if is_half else a.dtype,
    )


def _most(blocks: jax.Array) -> jax.Array:
    """The most blocks of any tile. One with fewer sees nothing in the rest, and does not change."""
    return blocks.max() if blocks.ndim else blocks
