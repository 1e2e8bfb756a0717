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
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import BatchedPrimitive


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.vdot(a, b, precision="highest")


def norm(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(inner(vector, vector).real)


def partial_inners(devices: int, *pairs: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Each device's share of each inner product, `[devices, pairs]`. It needs no communication."""
    return _dots_p(*(x.reshape(devices, -1) for a, b in pairs for x in (a.conj(), b)))[0]


def inners(devices: int, *pairs: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
    """Several inner products, in one all-reduce."""
    if devices == 1:
        return [inner(*pair) for pair in pairs]
    return list(partial_inners(devices, *pairs).sum(0))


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


def _dots(*factors: jax.Array) -> list[jax.Array]:
    return [
        jnp.stack([(a * b).sum(-1) for a, b in zip(factors[::2], factors[1::2], strict=True)], -1)
    ]


def _dots_type(*factors: Any) -> list[tuple[int, Any]]:
    return [(len(factors) // 2, factors[0].dtype)]


# On a CPU, XLA would read a vector again for each sum that it is in.
_dots_p = BatchedPrimitive("jax_sla_dots", _dots_type, tables=0, vectors=None)
lower_by_choice(_dots_p, [CpuHandler(), PlainJax(_dots)])
