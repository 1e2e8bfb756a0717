"""Chooses diagonal `R` and `C`, so that no row or column of `R A C` is too small to show in a norm.

`ffi/core/krylov/equilibration.h` makes the same choices. Here a `bound` is the map `v -> |A| v`,
and a *line* is a row or a column.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import Pair
from jax_sla._checks.powers import exponents, magnitude, normaliser, power_of_two
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.options import Options
from jax_sla._krylov.system import Scales
from jax_sla._matrix.entries import Entries
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._native.extension import cpu
from jax_sla._native.loops import any_member, select, while_loop

_MOST_SWEEPS, _LARGEST_IMBALANCE = 100, 1.125
# A function's row sums are only estimates, and each costs several products, so it sweeps less.
_MOST_ROUGH_SWEEPS, _LARGEST_ROUGH_IMBALANCE = 24, 1.25
_LARGEST_ROW_SUM = 16


def _least(sizes: jax.Array) -> jax.Array:
    return jnp.where(sizes > 0, sizes, jnp.inf).min(initial=jnp.inf)


def are_apart(sizes: jax.Array) -> jax.Array:
    """Whether the lines that are not empty differ enough to be scaled."""
    return sizes.max(initial=0) / tolerances(sizes.dtype).widest_spread > _least(sizes)


def overall_exponent(sizes: jax.Array) -> jax.Array:
    """The exponent that takes the largest size near 1, or the middle size if they are far apart."""
    largest = normaliser(exponents(sizes))
    return jnp.where(are_apart(sizes), (largest - exponents(_least(sizes))) // 2, largest)


def equilibrate(matrix: Entries, options: Options, is_forced: bool) -> tuple[Scales, jax.Array]:
    """The scales for a matrix whose entries lie around 1, and whether it needs them."""
    (m, n), peaks = matrix.shape, matrix.row_peaks()
    if m != n:
        lines = matrix if m < n else matrix.transposed()
        found = -exponents(lines.row_norms())
        scales = Scales(found, jnp.zeros(max(m, n), found.dtype)).transposed(m > n)
        return scales, are_apart(lines.row_peaks()) | is_forced

    is_symmetric = _keeps_symmetry(matrix, options)
    # A caller's tolerance asks for a residual, and only the rows matter to that.
    if not (options.checks_error or options.is_least_squares):
        return _as_scales(*_from_sizes(peaks, is_symmetric)), are_apart(peaks)
    wanted = are_apart(peaks) | are_apart(matrix.transposed().row_peaks()) | is_forced
    return _as_scales(*_thoroughly(matrix, wanted, is_symmetric)), wanted


def _keeps_symmetry(matrix: Entries, options: Options) -> Any:
    """Whether to scale rows and columns alike, as CG and MINRES require.

    BiCGStab converges sooner if a symmetric matrix stays so. Either scaling is safe for it, so a
    rough test will do: each row must have the same sum as its column.
    """
    if options.recurrence is not cpu.Recurrence.BICGSTAB:
        return options.needs_symmetry
    rows, columns = (of.row_sums(magnitude(of.values)) for of in (matrix, matrix.transposed()))
    return (abs(rows - columns) <= rows / 1024).all()


def equilibrate_by_estimates(
    bound: LinearMap, sizes: Pair, wanted: jax.Array, is_symmetric: bool
) -> Scales:
    """For a square function, given the sums of its rows and columns.

    Its diagonal is not known, and sweeps are slow to mend a poor start. So the first ones try
    scaling both sides, only the rows and only the columns, and the rest go on from the best.
    """
    starts = 1 if is_symmetric else 3

    def step(count: Any, least: Any, best: Pair) -> tuple[Any, ...]:
        share = (jnp.asarray(count + 1) % 3).astype(least.dtype) / 2
        tried = (_usable(wanted, s**-p) for s, p in zip(sizes, (share, 1 - share), strict=True))
        start = select(count < starts, tuple(tried), best)
        *moved, sums = _evening_sweep(bound, wanted, *start)
        imbalance = _imbalance(sums)
        is_kept = (least > _LARGEST_ROUGH_IMBALANCE) & ((count >= starts) | (imbalance < least))
        return count + 1, *select(is_kept, (imbalance, tuple(moved)), (least, best))

    def goes_on(count: Any, least: Any, _: Pair) -> jax.Array:
        return (count < _MOST_ROUGH_SWEEPS) & any_member(least > _LARGEST_ROUGH_IMBALANCE)

    ones = jnp.ones_like(sizes[0])
    least = jnp.where(wanted, jnp.inf, 1).astype(ones.dtype)
    factors = while_loop(goes_on, step, (0, least, (ones, ones)))[2]
    return _as_scales(*_symmetrised(wanted & is_symmetric, *factors))


def _from_sizes(sizes: jax.Array, is_symmetric: Any) -> Pair:
    """The factors of the rows and of the columns that take these sizes of the rows near 1."""
    exponent = exponents(jnp.where(sizes > 0, sizes, 1))
    half = exponent // 2
    row, column = jnp.where(is_symmetric, half, exponent), jnp.where(is_symmetric, half, 0)
    return power_of_two(-row, sizes.dtype), power_of_two(-column, sizes.dtype)


def _as_scales(row: jax.Array, column: jax.Array) -> Scales:
    return Scales(exponents(row), exponents(column))


def _thoroughly(matrix: Entries, wanted: jax.Array, is_symmetric: Any) -> Pair:
    """Scales the diagonal to 1, which is all that a definite or diagonally dominant matrix needs.

    If that leaves large entries, or rows without a diagonal entry, sweeps even out the sums.
    """
    bound = matrix.linear_maps(unroll=False)[1]

    def has_large_rows(factors: Pair) -> jax.Array:
        return (factors[0] * bound(factors[1]) > _LARGEST_ROW_SUM).any()

    diagonal, peaks = magnitude(matrix.diagonal()), matrix.row_peaks()
    factors = _from_sizes(jnp.where(diagonal == 0, peaks, diagonal), is_symmetric)
    if is_symmetric is not True:
        is_unbalanced = wanted & jnp.logical_not(is_symmetric) & has_large_rows(factors)
        factors = _swept(_balancing_sweep, bound, factors, is_unbalanced)
    wanted &= has_large_rows(factors) | ((diagonal == 0) & (peaks > 0)).any()
    factors = _swept(_evening_sweep, bound, factors, wanted)
    return _symmetrised(wanted & is_symmetric, *factors)


def _usable(wanted: jax.Array, factor: jax.Array) -> jax.Array:
    """The factor that a sweep asks for, or 1 for a line that is empty or out of range."""
    return jnp.where(wanted & (factor > 0) & jnp.isfinite(factor), factor, 1)


def _imbalance(ratios: jax.Array) -> jax.Array:
    return jnp.maximum(ratios, 1 / ratios).max()


def _swept(sweep: Callable[..., Any], bound: LinearMap, factors: Pair, wanted: jax.Array) -> Pair:
    """Repeats a sweep until the ratios that it also returns are near 1."""

    def step(count: Any, wanted: Any, factors: Pair) -> tuple[Any, ...]:
        *moved, ratios = sweep(bound, wanted, *factors)
        return count + 1, _imbalance(ratios) > _LARGEST_IMBALANCE, tuple(moved)

    def goes_on(count: Any, wanted: Any, _: Pair) -> jax.Array:
        return (count < _MOST_SWEEPS) & any_member(wanted)

    return while_loop(goes_on, step, (0, wanted, factors))[2]


def _balancing_sweep(bound: LinearMap, wanted: Any, row: Any, column: Any) -> tuple[Any, ...]:
    """Makes each row's sum equal to its column's and keeps the diagonal (Osborne).

    Jacobi's preconditioner then stays as good as it was. All rows move at once, and so by half a
    step.
    """
    root = _usable(wanted, jnp.sqrt(column * bound.backward(row)) / jnp.sqrt(row * bound(column)))
    return row * jnp.sqrt(root), column / jnp.sqrt(root), root * root


def _evening_sweep(bound: LinearMap, wanted: Any, row: Any, column: Any) -> tuple[Any, ...]:
    """Takes the sums of the rows and of the columns to 1 in turn (Sinkhorn and Knopp)."""
    row = row / _usable(wanted, row * bound(column))
    sums = _usable(wanted, column * bound.backward(row))
    return row, column / sums, sums


def _symmetrised(wanted: jax.Array, row: jax.Array, column: jax.Array) -> Pair:
    mean = jnp.sqrt(row) * jnp.sqrt(column)
    return jnp.where(wanted, mean, row), jnp.where(wanted, mean, column)
