"""Which derivatives exist where values are repeated.

The space of a cluster has a derivative, and so has the small matrix `Lambda` of `A X = M X Lambda`
on it. The single values and vectors have one only if `dLambda` is a multiple of the identity there.
A loss has one anyway if it does not depend on the basis: if it weighs the cluster's values alike,
and no rotation among its vectors changes it. The first can be seen in a tangent, and the second in
a cotangent. So one linear map with a transpose of its own puts in the NaN for both.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.blocks import epsilon


def single_changes(
    d_lambda: jax.Array, probes: jax.Array, same: jax.Array, is_cut: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A matrix with the values' tangents on its diagonal, and factors for a probe vector.

    The other entries turn the vectors within their clusters. They and the factors are 0 or NaN, and
    are there to receive cotangents. The `probes` are irregular sums over each vector's change of
    residual, and show the size of rounding errors. A cluster `is_cut` if it goes on beyond the `k`.
    """
    limits, is_diagonal = tolerances(d_lambda.dtype), jnp.eye(len(same), dtype=bool)

    def in_cluster(sizes: jax.Array) -> jax.Array:
        """The largest of a matrix, or of a vector, over the cluster of each pair."""
        each = jnp.where(same, sizes, 0).max(-1) if sizes.ndim == 2 else sizes
        return jnp.where(same, each, 0).max(-1)

    def spread(matrix: jax.Array) -> jax.Array:
        return in_cluster(abs(matrix.diagonal() - matrix.diagonal()[:, None]))

    def with_nan(diagonal: jax.Array, is_lost: jax.Array) -> tuple[jax.Array, jax.Array]:
        lost = jnp.where(is_lost, jnp.nan, 0).astype(diagonal.dtype)
        return jnp.diag(diagonal + lost), lost

    def forward(_: Any, tangents: Any) -> Any:
        change, probes = tangents
        size = in_cluster(abs(change)) + in_cluster(abs(probes))
        splitting = jnp.maximum(spread(change), in_cluster(jnp.where(is_diagonal, 0, abs(change))))
        is_lost = jnp.where(is_cut, size > 0, splitting > 4 * limits.target_error * size)
        return with_nan(change.diagonal(), is_lost)

    def backward(_: Any, cotangents: Any) -> Any:
        weights, probes = cotangents
        turns, rounding = jnp.where(is_diagonal, 0, weights), in_cluster(abs(probes))
        allowed = limits.worst_error / 4
        sizes = abs(weights.diagonal())
        is_uneven = (
            spread(weights) > allowed * in_cluster(sizes) + 16 * epsilon(sizes) * sizes.max()
        )
        is_turned = in_cluster(abs(turns - turns.conj().T)) > (
            allowed * in_cluster(abs(turns)) + 256 * epsilon(weights) * rounding
        )
        is_used = in_cluster(abs(weights)) + rounding > 0
        is_lost = jnp.where(is_cut, is_used, is_uneven | is_turned)
        return with_nan(weights.diagonal(), is_lost)[0], jnp.zeros_like(probes)

    return jax.lax.custom_linear_solve(lambda x: x, (d_lambda, probes), forward, backward)
