"""Which queries see which keys, and so which blocks have work. All implementations use this.

A *tile* is a run of rows of one sequence, queries or keys, whose results are computed together.
Its *partners* are the rows of the other kind that any of its rows sees. They come in *blocks*.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Cut(NamedTuple):
    """The rows in a tile and in a block. Both start at a multiple of `alignment`."""

    tile: int
    block: int
    alignment: int = 1


class Reach(NamedTuple):
    """The partners of a tile. Blocks count from the last aligned row up to the first partner."""

    first: jax.Array  # within the sequence
    partners: jax.Array
    diagonal: jax.Array  # the position of the tile's first row, counted from the first partner
    inner_first: jax.Array  # the first of the blocks that need no mask
    inner_blocks: jax.Array


@dataclasses.dataclass(frozen=True)
class Band:
    """The row at position `p` sees partners `p - left` to `p + right`. `None` is an open end."""

    left: int | None
    right: int | None

    def sees(self, position: jax.Array, partner: jax.Array, exists: jax.Array) -> jax.Array:
        visible = exists
        if self.left is not None:
            visible &= partner >= position - self.left
        if self.right is not None:
            visible &= partner <= position + self.right
        return visible

    def seen_by(self, position: jax.Array, partners: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The first partner that a row sees, and one past the last."""
        first = jnp.zeros_like(position) if self.left is None else position - self.left
        stop = partners if self.right is None else position + self.right + 1
        return jnp.maximum(first, 0), jnp.minimum(stop, partners)

    def reach(
        self, position: jax.Array, rows: jax.Array, start: jax.Array, length: jax.Array, cut: Cut
    ) -> Reach:
        """For a tile of `rows` rows from `position`, whose partners' sequence has this span."""
        first, common_stop = self.seen_by(position, length)
        common_first, stop = self.seen_by(position + rows - 1, length)
        partners = jnp.where(rows > 0, jnp.maximum(stop - first, 0), 0)
        origin = first - (start + first) % cut.alignment
        inner_first = (common_first - origin + cut.block - 1) // cut.block
        inner_blocks = jnp.maximum((common_stop - origin) // cut.block - inner_first, 0)
        inner_blocks = jnp.where(partners > 0, inner_blocks, 0)
        return Reach(first, partners, position - first, inner_first, inner_blocks)
