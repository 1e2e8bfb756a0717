"""Sums and products in twice the working precision, with no wider dtype.

A result is a pair `(high, low)` whose exact sum is the value. These functions are meant for
residuals, and have no useful derivative.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._native.batches import vary_like
from jax_sla._native.loops import any_member, while_loop

Pair = tuple[jax.Array, jax.Array]

_MOST_PASSES = 8


def two_sum(a: jax.Array, b: jax.Array) -> Pair:
    """The rounded `a + b`, and exactly what the rounding lost (Dekker)."""
    if jnp.iscomplexobj(a) or jnp.iscomplexobj(b):
        return _complex(two_sum(a.real, b.real), two_sum(a.imag, b.imag))
    a, b = _rounded(a), _rounded(b)
    # Choosing the larger term also keeps XLA from cancelling a constant one.
    a_is_larger = abs(a) >= abs(b)
    total = _rounded(a + b)
    return total, jnp.where(a_is_larger, b, a) - (total - jnp.where(a_is_larger, a, b))


def two_product(a: jax.Array, b: jax.Array) -> Pair:
    """The rounded `a * b`, and what the rounding lost.

    That is exact for real numbers unless it underflows, and within `eps**2 |a b|` for complex ones.
    """
    if jnp.iscomplexobj(a) or jnp.iscomplexobj(b):
        real = add(two_product(a.real, b.real), two_product(-a.imag, b.imag))
        return _complex(real, add(two_product(a.real, b.imag), two_product(a.imag, b.real)))
    a, b = _rounded(a), _rounded(b)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = _rounded(a * b)
    # The products of halves are exact, so it does not matter if the compiler fuses them.
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def add(a: Pair, b: Pair) -> Pair:
    """The sum of two pairs, within about `eps**2 (|a| + |b|)`."""
    high, lost = two_sum(a[0], b[0])
    return high, lost + (a[1] + b[1])


def precise_sum(terms: Pair) -> Pair:
    """The sum of pairs along the last axis."""
    high, low = terms
    if jnp.iscomplexobj(high):
        return _complex(precise_sum((high.real, low.real)), precise_sum((high.imag, low.imag)))
    zero = np.zeros((), high.dtype)
    # Keeping the low part small stops its own rounding from growing with the number of terms.
    return jax.lax.reduce(terms, (zero, zero), lambda a, b: two_sum(*add(a, b)), (high.ndim - 1,))


def precise_segment_sums(terms: Pair, segments: jax.Array, count: int) -> Pair:
    """The sum of the pairs in each segment (Rump, Ogita and Oishi).

    The terms may come in any order. Adding a number larger than a segment's total magnitude, and
    subtracting it again, rounds each term to a grid on which their sum is exact. What the rounding
    lost is summed in the next pass. One pass is enough unless a segment is long.
    """
    high, low = terms
    eps = jnp.finfo(high.dtype).eps

    def sums(values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values, segments, count)

    def sizes(values: jax.Array) -> jax.Array:
        return sums(abs(values.real) + abs(values.imag) if jnp.iscomplexobj(high) else abs(values))

    def extract(passes: Any, rest: Any, size: Any, total: Pair) -> tuple[Any, ...]:
        anchor = jnp.where(jnp.isfinite(8 * size), 4 * size, 0)[segments]
        anchor = jax.lax.complex(anchor, anchor) if jnp.iscomplexobj(high) else anchor
        lost = two_sum(anchor, rest)[1]
        return passes + 1, lost, sizes(lost), add(total, (sums(rest - lost), zeros))

    def goes_on(passes: Any, rest: Any, size: Any, total: Pair) -> jax.Array:
        return (passes < _MOST_PASSES) & any_member((size > 64 * eps * first_size).any())

    first_size, zeros = sizes(high), jnp.zeros(count, high.dtype)
    _, rest, _, total = while_loop(goes_on, extract, (0, high, first_size, (zeros, zeros)))
    return two_sum(total[0], total[1] + sums(rest + low))


def sums_of_runs(keys: jax.Array, values: jax.Array, lost: jax.Array | None = None) -> jax.Array:
    """For sorted keys, the sum of each value and the later ones with its key, rounded once.

    The values may have leading batch axes. `lost` holds their low parts, if they are pairs.
    """
    positions = jnp.arange(len(keys))

    def has_partner(distance: jax.Array) -> jax.Array:
        return (jnp.roll(keys, -distance) == keys) & (positions < len(keys) - distance)

    def double_reach(state: tuple[jax.Array, Pair]) -> tuple[jax.Array, Pair]:
        distance, sums = state
        high, low = (jnp.where(has_partner(distance), jnp.roll(s, -distance, -1), 0) for s in sums)
        return 2 * distance, add(sums, (high, low))

    start = (
        vary_like(jnp.int32(1), keys),
        (values, jnp.zeros_like(values) if lost is None else lost),
    )
    _, (high, low) = jax.lax.while_loop(lambda s: has_partner(s[0]).any(), double_reach, start)
    return jnp.where(jnp.isfinite(high), high + low, high)


def _rounded(x: jax.Array) -> jax.Array:
    """`x` itself. The `where` stops a compiler from fusing the operations on either side of it."""
    return jnp.where(x == 0, 0, x)


def _halves(x: jax.Array) -> Pair:
    """`x` as two numbers of half as many bits, found by rounding its bit pattern."""
    limits = np.finfo(x.dtype)
    dropped = limits.nmant // 2 + 1
    bits = jax.lax.bitcast_convert_type(x, f"int{limits.bits}")
    high = jax.lax.bitcast_convert_type((bits + 2 ** (dropped - 1)) & -(2**dropped), x.dtype)
    return high, x - high


def _complex(real: Pair, imaginary: Pair) -> Pair:
    return jax.lax.complex(real[0], imaginary[0]), jax.lax.complex(real[1], imaginary[1])
