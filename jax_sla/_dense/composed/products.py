"""Matrix products at the full precision of their dtype, which is not the default on GPUs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power


def product(*matrices: jax.Array) -> jax.Array:
    return functools.reduce(functools.partial(jnp.matmul, precision="highest"), matrices)


def times(a: jax.Array, x: jax.Array) -> jax.Array:
    """`a x` for vectors. Those that share `a` make one matrix product, as does its cotangent."""
    return jnp.einsum("...ij,...j->...i", a, x, precision="highest")


def times_precisely(a: jax.Array, x: jax.Array) -> jax.Array:
    """The same, where a long row rounds like a short one.

    Both are split into a few leading bits, whose products add up exactly, and a small rest (Ozaki).
    """
    bits = max((np.finfo(a.dtype).nmant - x.shape[-1].bit_length()) // 2 - 1, 0)

    def leading(vectors: jax.Array) -> jax.Array:
        shift = normaliser(exponents(vectors))[..., None] + bits
        return times_power(jnp.round(times_power(vectors, shift)), -shift)

    a_head, x_head = leading(a), leading(x)
    return times(a_head, x_head) + (times(a_head, x - x_head) + times(a - a_head, x))
