"""The checked solve: LU, and QR for the systems that LU leaves in doubt.

QR has no pivot growth. It runs on the same scaling, and then on one that tells bad scaling from
singularity.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.composed.factors import Solve, by_lu, by_qr
from jax_sla._dense.composed.ordered_qr import ordered_qr
from jax_sla._dense.composed.probe import SINGULAR_FROM, probe
from jax_sla._dense.composed.refinement import Attempt, attempt
from jax_sla._dense.composed.report import report_solutions
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix, balancing_columns, equilibrated
from jax_sla._native.backends import PORTABLE
from jax_sla._native.batches import flatten, unflatten
from jax_sla._status import NEEDS_PIVOTING, NO_FACTOR

# One round of the probe may pick poor signs, so it clears a matrix only by a margin.
CLEAR_BELOW = SINGULAR_FROM / 8


def _probed_lu(matrix: ScaledMatrix) -> tuple[jax.Array, jax.Array, jax.Array]:
    lu, pivots, _ = routines.getrf(matrix.values)
    return lu, pivots, probe(matrix, by_lu(lu, pivots)).doubt < CLEAR_BELOW


@routines.factor.form(PORTABLE)
def factor(a: jax.Array) -> list[jax.Array]:
    lu, pivots, is_trusted = _probed_lu(equilibrated(a))
    parts = flatten(lu, 2), pivots, jnp.where(is_trusted, NO_FACTOR, NEEDS_PIVOTING)[..., None]
    return [jnp.concatenate([part.astype(a.dtype) for part in parts], -1)]


def _unpacked(stored: jax.Array, n: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    lu, pivots = unflatten(stored[..., : n * n], (n, n)), stored[..., n * n : -1]
    return lu, pivots.real.astype(np.int32), stored[..., -1] == NO_FACTOR


@routines.solve.form(PORTABLE)
def solve(
    b: jax.Array, a: jax.Array, *stored: jax.Array, transpose: bool, failure_fill: int
) -> list[jax.Array]:
    n, matrix = a.shape[-1], equilibrated(a)
    lu, pivots, is_trusted = _unpacked(stored[0], n) if stored else _probed_lu(matrix)
    is_finite = matrix.is_finite & jnp.isfinite(b).all(-1)

    def solve_with(matrix: ScaledMatrix, solve: Solve, is_trusted: jax.Array) -> Attempt:
        return attempt(matrix.transposed(transpose), b, lambda v: solve(v, transpose), is_trusted)

    def is_open(best: Attempt) -> jax.Array:
        return is_finite & (best.shortfall > 0)

    def try_qr(state: tuple[jax.Array, Attempt]) -> tuple[jax.Array, Attempt]:
        tries, best = state
        columns = jax.lax.cond(
            tries == 0, lambda: jnp.zeros_like(matrix.columns), lambda: balancing_columns(a)
        )
        rescaled = equilibrated(a, columns)
        by_reflectors = by_qr(*ordered_qr(rescaled.values)[:2])
        is_regular = probe(rescaled, by_reflectors, rounds=2).doubt < SINGULAR_FROM
        found = solve_with(rescaled, by_reflectors, is_regular & is_open(best))
        return tries + 1, _better(found, best)

    first = solve_with(matrix, by_lu(lu, pivots), is_trusted)
    _, best = jax.lax.while_loop(
        lambda state: (state[0] < 2) & is_open(state[1]).any(), try_qr, (jnp.int32(0), first)
    )
    return report_solutions(best, b, is_finite, is_open(first), failure_fill)


def _better(new: Attempt, old: Attempt) -> Attempt:
    wins = new.shortfall < old.shortfall
    rest = (jnp.where(wins, *pair) for pair in zip(new[1:], old[1:], strict=True))
    return Attempt(jnp.where(wins[..., None], new.x, old.x), *rest)
