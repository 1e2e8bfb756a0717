"""The two arrays in which a composed routine keeps a factor, with the sizes that the CPU's have."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.extension import cpu


def tag_of(layout: cpu.FactorLayout, status: jax.Array) -> jax.Array:
    return jnp.stack([jnp.full_like(status, layout.value), status], -1).astype(np.int32)


def packed(
    triangles: jax.Array, pivots: jax.Array, status: jax.Array, spare: int = 0
) -> list[jax.Array]:
    """The numbers and the tag. The CPU's two condition estimates and any `spare` room are zeros."""
    estimates = jnp.zeros_like(triangles, shape=(*status.shape, 2 + spare))
    parts = [flatten(triangles, 2), pivots.astype(triangles.dtype), estimates]
    return [jnp.concatenate(parts, -1), tag_of(cpu.FactorLayout.COMPOSED, status)]


def unpacked(stored: Sequence[jax.Array], n: int) -> tuple[jax.Array, ...]:
    """The triangles, the pivots, whether they are in this layout at all, and the status."""
    numbers, tag = stored
    pivots = jnp.int32(numbers[..., n * n : n * n + n].real)
    is_ours = tag[..., 0] == cpu.FactorLayout.COMPOSED.value
    return unflatten(numbers[..., : n * n], (n, n)), pivots, is_ours, tag[..., 1]
