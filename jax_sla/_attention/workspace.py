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

    def size(self, side: Side) -> int:
        return self.tile_size if side is self.side else self.block_size

    def load(self, name: str) -> jax.Array:
        return self.read(self.problem.field(name), self.tile.row, self.tile.live, 0)

    def sweep(self, step: Callable[[State, Block], State], state: State) -> State:
        """Folds `step` over the blocks of partners."""
        tile, zero = self.tile, jnp.int32(0)
        blocks = jax.lax.div(tile.partners + (self.block_size - 1), jnp.int32(self.block_size))
        inner_blocks = tile.inner_blocks if self.skips_masks else zero

        def take_turn(turn: Any, state: State) -> State:
            def inner(count: jax.Array, state: State) -> State:
                return step(state, self._block(tile.inner_first + count, turn, is_inner=True))

            def edge(count: jax.Array, state: State) -> State:
                index = jnp.where(count < tile.inner_first, count, count + inner_blocks)
                return step(state, self._block(index, turn, is_inner=False))

            if self.skips_masks:
                state = jax.lax.fori_loop(zero, _most(inner_blocks), inner, state)
            return jax.lax.fori_loop(zero, _most(blocks - inner_blocks), edge, state)

        if self.turns == 1:
            return take_turn(0, state)
        return jax.lax.fori_loop(zero, jnp.int32(self.turns), take_turn, state)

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
        if field.is_vector:
            keeps, is_nan = keeps[..., None], is_nan[..., None]
        nan, blank = (jnp.asarray(each, result.dtype) for each in (jnp.nan, field.blank))
        return jnp.where(keeps, result, jnp.where(is_nan, nan, blank))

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
            positions = (self.tile.diagonal + self.offsets(self.side))[..., None]
            partners = (first + self.offsets(self.side.other))[..., None, :]
            return partners - positions if self.side is Side.QUERIES else positions - partners

        return Block(load, hide, add, ahead, is_inner)

    def _hide(self, first: jax.Array, scores: jax.Array) -> jax.Array:
        positions = self.tile.diagonal + self.offsets(self.side)
        partners = first + self.offsets(self.side.other)
        exists = partners < self.tile.partners
        band = self.problem.band_of(self.side)
        visible = band.sees(positions[..., None], partners[..., None, :], exists[..., None, :])
        return jnp.where(visible, scores, jnp.asarray(-jnp.inf, scores.dtype))


def _most(blocks: jax.Array) -> jax.Array:
    """The most blocks of any tile. One with fewer sees nothing in the rest, and does not change."""
    return blocks.max() if blocks.ndim else blocks
