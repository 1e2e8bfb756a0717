"""Measures the error of a block from its true residuals, and proves that no value is missing.

For a pair with the residual `r`, the correction `(A - shift M)^-1 r` holds each other eigenvector
with its true share, times `(w_other - w) / (w_other - shift)`. Outside the inner vectors that
factor is at least the relative gap, and a count by inertia shows that the gap is really empty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen import measures
from jax_sla._eigen.blocks import epsilon, quotient, rayleigh_ritz
from jax_sla._eigen.factors import Shifted
from jax_sla._eigen.pencil import Matrices
from jax_sla._eigen.separation import CUT_SHARE, Ties, split, tie_widths, ties
from jax_sla._native.loops import any_member, while_loop


class Review(NamedTuple):
    x: jax.Array  # the inner vectors by ascending value, and then the guards
    w: jax.Array
    distance: jax.Array  # from the target
    inner: jax.Array  # their number
    edge: jax.Array  # the distance of the last one
    gap: jax.Array  # that follows it
    margin: jax.Array  # half the width of a cluster that outgrows the block; otherwise 0
    ties: Ties
    noise: jax.Array
    correction: jax.Array  # the largest relative one; NaN if a solve failed
    residual: jax.Array
    error: jax.Array
    total_error: jax.Array  # with the rounding that turns vectors whose values are close

    @classmethod
    def before(cls, x: jax.Array, k: int) -> "Review":
        """Of a block that nothing is known about."""
        real, whole = x.real.dtype, jnp.zeros(k, np.int32)
        unknown = jnp.full(len(x), jnp.inf, real)
        far = jnp.array(jnp.inf, real)
        zero = jnp.zeros((), real)
        none = Ties(whole, whole, jnp.zeros(k, real), far)
        return cls(x, unknown, unknown, whole[0], zero, zero, zero, none, zero, zero, far, far, far)


def review(
    matrices: Matrices,
    factor: Shifted,
    x: jax.Array,
    w: jax.Array,
    target: jax.Array,
    k: int,
    doubts: jax.Array,
) -> Review:
    """`w` estimates the values of the block, and is infinite for a vector that does not exist.

    `doubts` counts the failed proofs. After one, a cluster that outgrows the block may be as wide
    as the target error. After more, any gap will do that rounding cannot explain.
    """
    offset, eps = abs(factor.shift - target), epsilon(x)
    *small, noise = measures.projection(matrices, x)
    wanted = w[jnp.argsort(abs(w - target))[:k]]
    coarse = tie_widths(jnp.where(jnp.isfinite(wanted), wanted, 0), noise + 16 * eps)
    least = jnp.where(doubts > 1, noise, coarse)
    is_inner, edge, gap, is_crowded = split(abs(w - target), k, offset, least, x.shape[1])
    order = jnp.argsort(~is_inner)

    inner = (jnp.where(is_inner & is_inner[:, None], each, 0) for each in small)
    _, y, is_pair = rayleigh_ritz(*inner)
    y = jnp.where(is_pair, y, jnp.arange(len(x))[:, None] == order)
    x, r, (own, misses, masses) = measures.ritz_residuals(matrices, x, y, is_pair)
    w, noise = jnp.where(is_pair, own, w[order]), noise @ abs(y) ** 2
    sizes = measures.correction_sizes(matrices, x, factor.solve(r), is_pair)
    correction = jnp.where(jnp.isfinite(sizes).all(), sizes.max(), jnp.nan)

    distance, reach = abs(w - target), edge + offset
    edge = jnp.where(is_pair, distance, 0).max()
    widths, noise = tie_widths(own, noise), jnp.where(is_pair, noise, 0).max()
    margin = jnp.maximum(4 * jnp.where(is_pair, widths, 0).max(), 64 * eps * (1 + reach))
    widest = tolerances(x.dtype).target_error / 4 * abs(own).max()
    margin = jnp.maximum(margin, (doubts == 1) * widest)
    clearing = _clearing(correction, reach, margin, abs(own).max(), noise)
    gap, margin = jnp.where(is_crowded, clearing, gap), jnp.where(is_crowded, margin, 0)
    proven = jnp.where(is_crowded, gap, CUT_SHARE * gap)
    error = correction * (reach + proven) / proven
    is_sound = (is_pair.sum() == is_inner.sum()) & ~(is_crowded & (4 * correction * reach > margin))
    error = jnp.where(is_sound & ~jnp.isnan(error), error, jnp.inf)

    # The error of a value is of second order.
    doubt = error * correction * reach
    is_repeated = is_crowded & (distance >= edge - margin)
    outer_gaps = jnp.where(is_repeated, 0, edge + proven - distance)
    found = ties(own, jnp.where(is_pair, distance, jnp.inf), widths + 4 * doubt, outer_gaps, k)
    error = jnp.where(jnp.isfinite(error), jnp.maximum(error, doubt / found.least_gap), error)
    extent = jnp.maximum(abs(own).max(), gap)
    return Review(
        x=x,
        w=w,
        distance=distance,
        inner=is_inner.sum(dtype=np.int32),
        edge=edge,
        gap=gap,
        margin=margin,
        ties=found,
        noise=noise,
        correction=correction,
        residual=quotient(misses, extent * masses)[found.order].max(),
        error=error,
        total_error=error + eps * jnp.maximum(abs(own).max() / found.least_gap, 1),
    )


def _clearing(correction: Any, reach: Any, margin: jax.Array, size: Any, noise: Any) -> jax.Array:
    """The gap that must follow a cluster which outgrows the block, for its pairs to be accurate."""
    limits = tolerances(margin.dtype)
    widest = jnp.maximum(reach / 64, 2 * noise / limits.target_error)
    for_vectors = jnp.minimum(2 * correction * reach / limits.target_error, widest)
    is_about_zero = size * limits.worst_error < margin
    return jnp.maximum(for_vectors, margin * jnp.where(is_about_zero, 1 / limits.worst_error, 8))


class Count(NamedTuple):
    """What inertia says about the values within `radius` of the target."""

    is_complete: jax.Array
    radius: jax.Array
    number: jax.Array  # -1 unless it shows that values are missing


def is_complete_below(found: Review, radius: jax.Array, number: jax.Array) -> jax.Array:
    """Whether so many lowest values, within this distance, prove the gap that the review took."""
    is_beyond = radius >= found.edge + CUT_SHARE * found.gap
    return (found.margin == 0) & is_beyond & (number == found.inner)


def counted(
    count_below: Callable[[jax.Array], jax.Array],
    found: Review,
    target: jax.Array,
    is_lowest: bool,
    is_wanted: jax.Array,
    tries: jax.Array,
) -> Count:
    """Usually one count in the gap is enough. Each try puts it elsewhere, in case it hit a value.

    A cluster that outgrows the block takes three: that nothing is missing before it, and two which
    show that a gap follows it.
    """
    is_crowded, stretch = found.margin > 0, 1 + 0.27 * tries.astype(found.gap.dtype)
    first = jnp.where(is_crowded, -found.margin, CUT_SHARE * found.gap)
    radii = found.edge + stretch * jnp.stack([first, found.margin, found.gap])
    expected = (found.distance < radii[0]) & (jnp.arange(len(found.w)) < found.inner)
    expected = expected.sum(dtype=np.int32)

    def is_needed(counts: jax.Array, done: jax.Array) -> jax.Array:
        """Counts above and below the target take turns."""
        above = is_wanted & (is_crowded | (jnp.arange(3) == 0)) & (radii > 0)
        # If the upper count is already the number found, nothing can lie below.
        is_settled = ~is_crowded & (done > 0) & (counts[0] == expected)
        needed = jnp.stack([above, above & ~is_settled & (not is_lowest)], 1).ravel()
        return needed & (jnp.arange(6) >= done)

    def count_next(counts: jax.Array, done: jax.Array) -> tuple[jax.Array, jax.Array]:
        needed = is_needed(counts, done)
        i = jnp.where(needed.any(), jnp.argmax(needed), 6).astype(np.int32)
        cut = target + jnp.where(i % 2, -1, 1) * radii[jnp.minimum(i // 2, 2)]
        return jnp.where(jnp.arange(6) == i, count_below(cut), counts), i + 1

    start = jnp.zeros(6, np.int32), jnp.int32(0)
    counts, _ = while_loop(lambda *both: any_member(is_needed(*both).any()), count_next, start)
    within, is_known = counts[::2] - counts[1::2], (counts >= 0).all()
    is_complete = is_known & (within[0] == expected) & (within[1] == within[2])
    is_complete &= ~is_crowded | (within[1] >= found.inner)
    return Count(is_complete, radii[0], jnp.where(is_known & (within[0] > expected), within[0], -1))
