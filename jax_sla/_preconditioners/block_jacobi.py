"""The inverses of the diagonal blocks, each stored row by row. The identity pads the last block."""

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import magnitude
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap


def set_up(matrix: Entries, size: int) -> jax.Array:
    """A block that is singular once its rows are scaled gets the inverse of its diagonal."""
    n, row, col = matrix.shape[0], matrix.row, matrix.col
    padding, identity = -n % size, jnp.eye(size, dtype=matrix.values.dtype)

    def by_block(vector: jax.Array) -> jax.Array:
        return jnp.pad(vector, (0, padding), constant_values=1).reshape(-1, size)

    inside = jnp.where(row // size == col // size, matrix.values, 0)
    lines = jnp.zeros((n, size), inside.dtype).at[row, col % size].add(inside)
    blocks = jnp.concatenate([lines, identity[size - padding :]]).reshape(-1, size, size)
    scale = 1 / by_block(matrix.row_sizes())
    inverses = jnp.linalg.inv(scale[:, :, None] * blocks)

    limit = 1 / (64 * jnp.finfo(scale.dtype).eps)
    is_sound = (magnitude(inverses) < limit).all(axis=(1, 2), keepdims=True)
    pointwise = identity / by_block(matrix.safe_diagonal())[:, None]
    return jnp.where(is_sound, inverses * scale[:, None], pointwise).ravel()


def linear_map(state: jax.Array, size: int) -> LinearMap:
    inverses = state.reshape(-1, size, size)

    def times(blocks: jax.Array, r: jax.Array) -> jax.Array:
        pieces = jnp.pad(r, (0, -len(r) % size)).reshape(-1, 1, size)
        return (blocks * pieces).sum(-1).ravel()[: len(r)]

    return LinearMap(lambda r: times(inverses, r), lambda r: times(inverses.mT, r))
