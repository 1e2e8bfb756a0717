"""Reductions of scaled vectors, which need none of the guards against overflow in `powers.py`.

XLA compiles three kernels for each reduction, so most of these reduce several vectors at once.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.vdot(a, b, precision="highest")


def norm(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(inner(vector, vector).real)


def squares(vector: jax.Array) -> jax.Array:
    return (vector * vector.conj()).real


def sums(*vectors: jax.Array) -> list[jax.Array]:
    """The sum of each vector. They must have the same length."""
    return list(jnp.stack(vectors).sum(-1))


def norms(*vectors: jax.Array) -> list[jax.Array]:
    return [jnp.sqrt(each) for each in sums(*map(squares, vectors))]


def peaks(*vectors: jax.Array) -> tuple[jax.Array, ...]:
    """The largest magnitudes, in vectors with one length. NaN counts as infinite."""
    sizes = tuple(jnp.where(jnp.isnan(each), jnp.inf, magnitude(each)) for each in vectors)
    zeros = tuple(np.zeros((), each.dtype) for each in sizes)
    return jax.lax.reduce(sizes, zeros, lambda a, b: tuple(map(jnp.maximum, a, b)), (0,))
