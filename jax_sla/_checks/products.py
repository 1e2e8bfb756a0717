"""Matrix products at the full precision of their dtype, which is not the default on GPUs."""

import functools

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import Pair, add, precise_sum, two_product
from jax_sla._native.batches import vary_like


def product(*matrices: jax.Array) -> jax.Array:
    return functools.reduce(functools.partial(jnp.matmul, precision="highest"), matrices)


def times(a: jax.Array, x: jax.Array) -> jax.Array:
    """`a x`. Vectors that share `a` are multiplied in one matrix product, in derivatives too."""
    return jnp.einsum("...ij,...j->...i", a, x, precision="highest")


def times_precisely(a: jax.Array, x: jax.Array) -> Pair:
    """`a x` in twice the working precision.

    Each step of a loop adds a few columns, so that no array is much longer than the vectors.
    """
    rows, length = a.shape[-2:]
    if jnp.iscomplexobj(a):  # as one real product, which is far quicker to compile
        blocks = jnp.block([[a.real, -a.imag], [a.imag, a.real]])
        high, low = times_precisely(blocks, jnp.concatenate([x.real, x.imag], -1))
        return jax.lax.complex(*jnp.split(high, 2, -1)), jax.lax.complex(*jnp.split(low, 2, -1))
    width = max(-(-length // max(rows, 1)), 1)
    steps = -(-length // width)

    def in_steps(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, steps * width - length)])
        return jnp.moveaxis(padded.reshape(*array.shape[:-1], steps, width), -2, 0)

    def accumulate(total: Pair, factors: Pair) -> tuple[Pair, None]:
        return add(total, two_product(*factors)), None

    batch = jnp.broadcast_shapes(a.shape[:-2], x.shape[:-1])
    zero = vary_like(jnp.zeros((*batch, rows, width), x.dtype), a, x)
    terms = in_steps(a), in_steps(x[..., None, :])
    return precise_sum(jax.lax.scan(accumulate, (zero, zero), terms)[0])


def precise_residual(b: Pair, a: jax.Array, x: Pair) -> jax.Array:
    """`b - a x`, computed in twice the working precision and then rounded."""
    high, low = add(b, times_precisely(a, -x[0]))
    return high + (low - times(a, x[1]))
