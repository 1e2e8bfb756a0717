"""The checked solves: LU or a substitution, and QR for the systems that then fail the checks.

QR has no pivot growth. It runs first on the same scaling as LU. If that fails too, it runs on a
balanced one, so that a matrix which is only badly scaled is not reported as singular.
"""

import jax
import jax.numpy as jnp

from jax_sla._checks.probe import Solve, probe
from jax_sla._checks.refinement import Attempt, attempt
from jax_sla._checks.scaled_matrix import ScaledMatrix, equilibrated
from jax_sla._checks.square_system import SquareSystem
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.balancing import SCALINGS, rescaled
from jax_sla._dense.composed.factors import by_lu, by_qr, by_substitution, transposed
from jax_sla._dense.composed.orthogonal import ordered_qr
from jax_sla._dense.composed.report import report_solutions
from jax_sla._dense.composed.stored_factor import packed, unpacked
from jax_sla._dense.portable.triangular import triangle
from jax_sla._native.extension import cpu


def factor(a: jax.Array, *, spare: int = 0) -> list[jax.Array]:
    matrix = equilibrated(a)
    lu, pivots, _ = routines.getrf(matrix.values)
    is_clear = probe(matrix, by_lu(lu, pivots)).singularity_score < tolerances(a.dtype).clear_below
    return packed(lu, pivots, jnp.where(is_clear, 0, cpu.Status.NEEDS_PIVOTING.value), spare)


def solve(
    b: jax.Array, a: jax.Array, *stored: jax.Array, transpose: bool, failure_fill: int
) -> list[jax.Array]:
    matrix = equilibrated(a)
    if stored:
        lu, pivots, is_ours, status = unpacked(stored, a.shape[-1])
        is_usable = is_ours & (status == 0)
    else:
        (lu, pivots, _), is_usable = routines.getrf(matrix.values), jnp.bool_(True)
    return _checked(b, a, matrix, by_lu(lu, pivots), is_usable, transpose, failure_fill)


def solve_triangular(
    b: jax.Array, a: jax.Array, *, lower: bool, transpose: bool, failure_fill: int
) -> list[jax.Array]:
    a = triangle(a, lower)
    matrix = equilibrated(a)
    by_factor = by_substitution(matrix.values, lower)
    return _checked(b, a, matrix, by_factor, jnp.bool_(True), transpose, failure_fill)


def _checked(
    b: jax.Array,
    a: jax.Array,
    matrix: ScaledMatrix,
    by_factor: Solve,
    is_usable: jax.Array,
    transpose: bool,
    failure_fill: int,
) -> list[jax.Array]:
    """`matrix` is the scaled `a`, and `by_factor` solves with it where that `is_usable`."""
    allowed, is_finite = tolerances(a.dtype), matrix.is_finite & jnp.isfinite(b).all(-1)

    def is_open(best: Attempt) -> jax.Array:
        return is_finite & ~best.is_settled

    def try_qr(state: tuple[jax.Array, Attempt]) -> tuple[jax.Array, Attempt]:
        turn, best = state
        matrix = rescaled(a, turn)
        by_reflectors = by_qr(*ordered_qr(matrix.values)[:2])
        found = probe(matrix, by_reflectors, rounds=2)
        is_regular = found.singularity_score < allowed.singular_from
        # An infinite condition makes every solution take the precise estimate.
        system = SquareSystem(
            matrix.transposed(transpose), transposed(by_reflectors, transpose), jnp.inf
        )
        return turn + 1, best.or_better(attempt(system, b, is_regular & is_open(best)))

    matrix, by_factor = matrix.transposed(transpose), transposed(by_factor, transpose)
    found = probe(matrix, by_factor)
    is_clear = is_usable & (found.singularity_score < allowed.clear_below)
    first = attempt(SquareSystem(matrix, by_factor, found.condition), b, is_clear)
    _, best = jax.lax.while_loop(
        lambda now: (now[0] < SCALINGS) & is_open(now[1]).any(), try_qr, (jnp.int32(0), first)
    )
    return report_solutions(best, b, is_finite, is_open(first), failure_fill)
