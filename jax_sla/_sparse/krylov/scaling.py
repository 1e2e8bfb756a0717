"""Scaling by powers of two, which is exact."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._sparse.entries import magnitude


def _power(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    info = np.finfo(dtype)
    bits = (exponent + info.maxexp - 1).astype(f"int{info.bits}") << info.nmant
    return jax.lax.bitcast_convert_type(bits, dtype)


def _exponent(value: jax.Array) -> jax.Array:
    """Of a number that is not negative, kept well inside the normal range."""
    info = np.finfo(value.dtype)
    stored = jax.lax.bitcast_convert_type(value, f"int{info.bits}") >> info.nmant
    return jnp.clip(stored - (info.maxexp - 1), info.minexp + 1, -info.minexp - 1)


def normaliser_of(values: jax.Array) -> jax.Array:
    """What takes the largest value into [1, 2), or NaN if a value is not finite."""
    peak = magnitude(values).max(initial=0)
    return jnp.where(jnp.isfinite(values).all(), _power(-_exponent(peak), peak.dtype), jnp.nan)


def halves(top: jax.Array, bottom: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """Two factors of `top / bottom`, which lie in the dtype's range even if it does not."""
    exponent = _exponent(top) - (0 if bottom is None else _exponent(bottom))
    return _power(exponent // 2, top.dtype), _power(exponent - exponent // 2, top.dtype)
