"""Reductions of vectors. XLA compiles three kernels for each, so several are made at once."""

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
    """Of vectors with one length."""
    return list(jnp.stack(vectors).sum(-1))


def norms(*vectors: jax.Array) -> list[jax.Array]:
    return [jnp.sqrt(each) for each in sums(*map(squares, vectors))]


def peaks(*vectors: jax.Array) -> tuple[jax.Array, ...]:
    """The largest magnitudes, in vectors with one length. NaN counts as infinite."""
    sizes = tuple(jnp.where(jnp.isnan(each), jnp.inf, magnitude(each)) for each in vectors)
    zeros = tuple(np.zeros((), each.dtype) for each in sizes)
    return jax.lax.reduce(sizes, zeros, lambda a, b: tuple(map(jnp.maximum, a, b)), (0,))
