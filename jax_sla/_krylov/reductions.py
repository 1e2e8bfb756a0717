"""Reductions of scaled vectors, which need none of the guards against overflow in `powers.py`.

XLA compiles three kernels for each reduction, so most of these reduce several vectors at once.
Where vectors are spread over devices, that also saves all-reduces.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.vdot(a, b, precision="highest")


def norm(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(inner(vector, vector).real)


def partial_inner(a: jax.Array, b: jax.Array, devices: int) -> jax.Array:
    """Each device's share of an inner product. It needs no communication."""
    return jax.vmap(inner)(a.reshape(devices, -1), b.reshape(devices, -1))


def inners(devices: int, *pairs: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
    """Several inner products, in one all-reduce."""
    if devices == 1:
        return [inner(*pair) for pair in pairs]
    return sums(*(partial_inner(*pair, devices) for pair in pairs))


def inner_and_later_norm(
    devices: int, pair: tuple[jax.Array, jax.Array], r: jax.Array, q: jax.Array
) -> tuple[jax.Array, Callable[[Any, Any], jax.Array]]:
    """An inner product, and the function `|a r - b q|` of real numbers that will follow from it.

    Across devices the norm comes from the products of `r` and `q`, which join the same all-reduce.
    They cancel if one step shrinks the residual by `sqrt(eps)`, so it claims no more than that.
    """
    if devices == 1:
        return inner(*pair), lambda a, b: norm(a * r - b * q)
    product, *gram = inners(devices, pair, (r, r), (r, q), (q, q))

    def later_norm(a: Any, b: Any) -> jax.Array:
        first, mixed, second = a * a * gram[0].real, a * b * gram[1].real, b * b * gram[2].real
        noise = 16 * np.finfo(r.dtype).eps * first
        return jnp.sqrt(jnp.maximum(first - 2 * mixed + second, noise))

    return product, later_norm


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
