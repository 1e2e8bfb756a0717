"""The sizes of numbers and vectors, and scaling by powers of two.

A scale is held as an integer exponent, so it cannot overflow, and applying it is exact.
"""

import jax
import jax.numpy as jnp
import numpy as np

_OF_ZERO = -(2**20)  # below any sum of true exponents


def exponents(x: jax.Array) -> jax.Array:
    """`floor(log2 |x|)`, of the larger part if `x` is complex."""
    if jnp.iscomplexobj(x):
        return jnp.maximum(exponents(x.real), exponents(x.imag))
    limits = np.finfo(x.dtype)
    bits = jax.lax.bitcast_convert_type(x, f"int{limits.bits}")
    stored = (bits >> limits.nmant).astype(np.int32) & (2 * limits.maxexp - 1)
    return jnp.where(x == 0, _OF_ZERO, stored - (limits.maxexp - 1))


def normaliser(sizes: jax.Array, axis: int = -1) -> jax.Array:
    """The exponent that scales the largest number into [1, 2), or 0 if all numbers are zero.

    `sizes` holds the `exponents` of the numbers.
    """
    peak = sizes.max(axis, initial=_OF_ZERO)
    return jnp.where(peak < _OF_ZERO // 2, 0, -peak)


def times_power(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """`x * 2**exponent`, in two steps, since that power may itself be out of range."""
    if jnp.iscomplexobj(x):
        return jax.lax.complex(times_power(x.real, exponent), times_power(x.imag, exponent))
    limits = np.finfo(x.dtype)
    bias = limits.maxexp - 1
    first = jnp.clip(exponent, 1 - bias, bias)
    for step in first, jnp.clip(exponent - first, -bias, bias):
        bits = (step + bias).astype(f"int{limits.bits}") << limits.nmant
        x = x * jax.lax.bitcast_convert_type(bits, x.dtype)
    return x


def power_of_two(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    """`2**exponent`, as a real number in the precision of `dtype`."""
    return times_power(jnp.ones(exponent.shape, np.finfo(dtype).dtype), exponent)


def magnitude(x: jax.Array) -> jax.Array:
    """`max(|re|, |im|)`, which is within sqrt(2) of the modulus and cannot overflow."""
    return jnp.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def peak(x: jax.Array, axis: int = -1) -> jax.Array:
    """The largest modulus along an axis. NaN counts as infinite, since XLA's max may skip it."""
    return jnp.where(jnp.isnan(x), jnp.inf, abs(x)).max(axis, initial=0)


def norm(x: jax.Array) -> jax.Array:
    """The 2-norm of each vector, without overflow in the squares."""
    unit = normaliser(exponents(x))
    return times_power(jnp.linalg.norm(times_power(x, unit[..., None]), axis=-1), -unit)


def ratio(top: jax.Array, bottom: jax.typing.ArrayLike) -> jax.Array:
    """`top / bottom`, where 0 / 0 counts as 0."""
    return jnp.where(top == 0, 0, top / bottom)
