"""Checked least squares at full rank, by QR of the tall one of `A` and `A^T`."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import norm
from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_qr
from jax_sla._dense.composed.ordered_qr import ordered_qr
from jax_sla._dense.composed.probe import has_full_rank
from jax_sla._dense.composed.products import times
from jax_sla._dense.composed.refinement import NORMWISE_TOLERANCE, Product, attempt, check_equations
from jax_sla._dense.composed.report import report_solutions
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix, with_unit_columns

Factors = tuple[jax.Array, jax.Array, jax.Array]
_LIGHT_BELOW = 2.0**-6


def tall_factor(tall: jax.Array) -> Factors:
    """Q and R of the scaled matrix, and whether it has full rank."""
    scaled = with_unit_columns(tall).values
    n, sizes = tall.shape[-1], abs(scaled).max(-1, initial=0)
    # A reflector that turns a heavy row into a light one's place wipes out what that one held.
    q, r = jax.lax.cond(
        (sizes[..., :n] < _LIGHT_BELOW).any(),
        lambda: list(ordered_qr(scaled)[:2]),
        lambda: routines.qr(scaled, width=n),
    )
    return q, r, has_full_rank(scaled, q, r)


def tall_solve(
    b: jax.Array, tall: jax.Array, factors: Factors, *, transpose: bool, failure_fill: int
) -> list[jax.Array]:
    """`x` and the fields of `SolveInfo`. With `transpose`, `x` is the shortest solution."""
    matrix, (q, r, is_trusted) = with_unit_columns(tall), factors

    def check_projection(
        matrix: ScaledMatrix, b: jax.Array, x: jax.Array, product: Product
    ) -> tuple[jax.Array, jax.Array]:
        """Moving b by the part of the residual that lies in the range makes x exact."""
        miss = product(q.mT.conj(), b - product(matrix.values, x))
        limits = np.finfo(x.dtype)
        size = norm(abs(b) + times(abs(matrix.values), abs(x))) + limits.tiny
        error = norm(miss) / size / limits.eps
        return times(q, miss), jnp.where(error <= NORMWISE_TOLERANCE, 0, error)

    check = check_equations if transpose else check_projection
    pseudo_inverse = by_qr(q, r)
    found = attempt(
        matrix.transposed(transpose), b, lambda v: pseudo_inverse(v, transpose), is_trusted, check
    )
    is_finite = matrix.is_finite & jnp.isfinite(b).all(-1)
    return report_solutions(found, b, is_finite, jnp.zeros_like(is_finite), failure_fill)
