"""Where the wanted values end, and which of them count as repeated.

The error of a vector is its residual over the gap to the values that the block does not hold. So
the *inner* vectors, which must all converge, reach past the first `k` to the next wide gap.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.blocks import epsilon, quotient

# A gap of this relative size is worth no less than a wider one further on.
_WIDE_GAP = 1 / 32
# A guard's value lies beyond the true one, so only this share of the gap before it is relied on.
CUT_SHARE = 0.25


class Split(NamedTuple):
    is_inner: jax.Array
    edge: jax.Array  # the distance of the last inner value
    gap: jax.Array
    is_crowded: jax.Array  # value k is repeated to the end of the block, so there is no gap


def split(distance: jax.Array, k: int, offset: jax.Array, least_gaps: jax.Array, n: int) -> Split:
    """For values at these distances from the target, which is `offset` away from the shift.

    A vector that does not exist is infinitely far away.
    """
    order = jnp.argsort(distance)
    near = distance[order]
    far = jnp.append(near[1:], jnp.inf if len(near) == n else near[-1])
    gaps = jnp.where(jnp.isinf(far), near + offset, far - near)
    shares = quotient(gaps, jnp.where(jnp.isinf(far), gaps, far + offset))
    is_real = (shares > 16 * epsilon(distance)) & (gaps > least_gaps[order]) & jnp.isfinite(near)
    scores = jnp.where(
        is_real & (jnp.arange(len(near)) >= k - 1), jnp.minimum(shares, _WIDE_GAP), 0
    )
    is_crowded = scores.max() == 0
    last = jnp.where(is_crowded, k - 1, jnp.argmax(scores))
    return Split(jnp.argsort(order) <= last, near[last], gaps[last], is_crowded)


def tie_widths(w: jax.Array, noise: jax.Array) -> jax.Array:
    """Values that are closer than this count as repeated.

    Rounding would turn their vectors by more than the worst error, or could exchange the values.
    """
    return noise + 8 * epsilon(w) / tolerances(w.dtype).worst_error * abs(w).max()


class Ties(NamedTuple):
    order: jax.Array  # the places of the k wanted values, by ascending value
    clusters: jax.Array
    gaps: jax.Array
    least_gap: jax.Array  # between a wanted value and an inner one that it is not tied with


def ties(
    w: jax.Array, distance: jax.Array, widths: jax.Array, outer_gaps: jax.Array, k: int
) -> Ties:
    """For ascending values. Those that are not inner come last, with an infinite distance."""
    is_inner = jnp.isfinite(distance)
    is_new = (jnp.diff(w) > jnp.maximum(widths[1:], widths[:-1])) | ~is_inner[1:]
    labels = jnp.pad(jnp.cumsum(is_new, dtype=np.int32), (1, 0))
    is_wanted = jnp.argsort(jnp.argsort(distance)) < k
    order = jnp.argsort(~is_wanted)[:k].astype(np.int32)
    is_tied = labels[order, None] == labels
    apart = jnp.where(is_inner, jnp.where(is_tied, 0, abs(w[order, None] - w)), jnp.inf)
    gaps = jnp.minimum(jnp.where(is_wanted, jnp.inf, apart).min(-1), outer_gaps[order])
    # A cluster that goes on beyond the k values does so for all its members.
    gaps = jnp.where((is_tied[:, order] & (gaps <= 0)).any(-1), 0, gaps)
    return Ties(order, labels[order], gaps, jnp.where(is_tied, jnp.inf, apart).min())


def closeness(w: jax.Array, clusters: jax.Array, gaps: jax.Array) -> jax.Array:
    """Each value's distance to the nearest one that it is not tied with, over the range of all.

    The derivatives of the vectors hold terms like its inverse, which a loss may cancel.
    """
    apart = jnp.where(clusters == clusters[:, None], jnp.inf, abs(w - w[:, None])).min(-1)
    return jnp.minimum(apart / (w.max() - w.min() + gaps.min() + epsilon(w) ** 2), 1)
