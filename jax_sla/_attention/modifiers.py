"""What the options do to a block of scores: ALiBi, a bias, a mask, segment ids and dropout.

Results broadcast against `[..., rows, partners]`, whichever side the tile is on.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.problem import Side
from jax_sla._attention.workspace import Block, Workspace


def of_queries(space: Workspace, block: Block, name: str) -> jax.Array:
    """A number for each query."""
    if space.side is Side.QUERIES:
        return space.by_row(space.load(name))
    return space.by_partner(block.load(name))


def distances(space: Workspace, block: Block) -> jax.Array:
    return jnp.abs(block.ahead()).astype(space.problem.accumulator)


def modified(space: Workspace, block: Block, scores: jax.Array) -> jax.Array:
    """The scores with all that is added to them, and `-inf` wherever a query sees no key."""
    problem = space.problem
    if problem.logits.has_offsets:
        scores = problem.logits.in_units_of_one(scores)
    if problem.may_hide_rows:
        # A product that has overflowed must not pass for a hidden key.
        scores = jnp.where(scores == -jnp.inf, jnp.asarray(jnp.nan, scores.dtype), scores)
    if problem.bias_shape:
        scores += block.load("bias")
    if problem.has_alibi:
        scores -= of_queries(space, block, "slopes") * distances(space, block)
    hidden = jnp.asarray(-jnp.inf, scores.dtype)
    if problem.mask_shape:
        scores = jnp.where(block.load("mask"), scores, hidden)
    if problem.has_segment_ids and not block.is_inner:
        own, other = ("ids", "k_ids") if space.side is Side.QUERIES else ("k_ids", "ids")
        ids = space.by_row(space.load(own))
        scores = jnp.where(
            (ids == space.by_partner(block.load(other))) & (ids >= 0), scores, hidden
        )
    return block.hide(scores)


def dropped(space: Workspace, block: Block, weights: jax.Array) -> jax.Array:
    """Applies dropout, which is linear and so is its own transpose."""
    if not (rate := space.problem.dropout_rate):
        return weights
    is_kept = dropout_bits(of_queries(space, block, "noise"), block.ahead()) >= threshold(rate)
    return jnp.where(is_kept, weights * (1 / (1 - rate)), 0)


def threshold(rate: float) -> np.uint32:
    """A weight is dropped if its bits are below this."""
    return np.uint32(rate * 2**32)


def dropout_bits(noise: jax.Array, ahead: jax.Array) -> jax.Array:
    """A hash of a query's random word and of how far the key lies ahead.

    So any pass can recompute it, in tiles of any size. The multipliers are the golden ratio's and
    those of MurmurHash3.
    """
    bits = noise + ahead.astype(np.uint32) * np.uint32(0x9E3779B9)
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
