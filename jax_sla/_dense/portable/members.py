"""Small operations on every member of a batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._native.batches import vary_like


def magnitude(x: jax.Array) -> jax.Array:
    """`|re| + |im|`, by which LAPACK compares pivots."""
    return abs(x.real) + abs(x.imag) if jnp.iscomplexobj(x) else abs(x)


def reverse(a: jax.Array) -> jax.Array:
    """`J a J`, where `J` reverses a vector."""
    return jnp.flip(a, (-2, -1))


def take_rows(a: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.take_along_axis(a, rows[..., None], axis=-2, mode="clip")


def first_flagged(flags: jax.Array) -> jax.Array:
    """LAPACK's `info`: the position of the first flag counting from 1, or 0 if there is none."""
    count = flags.shape[-1]
    positions = jnp.where(flags, jnp.arange(1, count + 1, dtype=jnp.int32), count + 1)
    return positions.min(-1, initial=count + 1) % (count + 1)


def nan_unless(is_good: jax.Array, matrices: jax.Array) -> jax.Array:
    nan = complex(math.nan, math.nan) if jnp.iscomplexobj(matrices) else math.nan
    return jnp.where(is_good[..., None, None], matrices, nan)


def repeat(count: int, step: Callable[[jax.Array, Any], Any], start: Any) -> Any:
    """`lax.fori_loop` with an int32 counter, whose carry may start as a constant in `shard_map`."""
    leaves = jax.tree.leaves(start)
    start = jax.tree.map(lambda leaf: vary_like(leaf, *leaves), start)
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(count), step, start) if count else start


def as_wide_system(
    apply: Callable[[jax.Array], jax.Array], b: jax.Array, matrix: jax.Array
) -> jax.Array:
    """`apply(b)`, where the members of `b` that share a matrix are set side by side as columns."""
    rows = b.ndim - 2
    shared = [axis for axis in range(rows) if matrix.shape[axis] != b.shape[axis]]
    order = [axis for axis in range(rows + 1) if axis not in shared] + shared + [rows + 1]
    if b.size == 0:
        return b
    moved = b.transpose(order)
    x = apply(moved.reshape(*matrix.shape[:-2], b.shape[-2], -1))
    return x.reshape(moved.shape).transpose([order.index(axis) for axis in range(b.ndim)])
