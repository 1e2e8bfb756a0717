"""Sums by segments in twice the working precision, for terms in any order."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import Pair, add, two_sum
from jax_sla._native.loops import any_member, while_loop

_MOST_PASSES = 8


def precise_segment_sums(terms: Pair, segments: jax.Array, count: int) -> Pair:
    """The sum of the pairs in each segment (Rump, Ogita and Oishi).

    Adding a number that exceeds a segment's magnitudes, and taking it away again, rounds each term
    to a grid on which their sum is exact. What the rounding lost goes into the next pass. One pass
    is enough unless a segment is long.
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
