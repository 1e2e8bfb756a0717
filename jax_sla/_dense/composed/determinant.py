"""Determinants by LU, and in extra precision where LU's rounding would show.

Rounding moves `log det A` by `trace(A^-1 dA)`. Where that is too much, let `W` be the computed
inverse of QR's triangle. However inexact `W` is, its determinant is the product of its diagonal.
And `A W`, formed in twice the working precision, is nearly orthogonal, so its own is easy.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy.linalg import diagonal

from jax_sla._checks.powers import exponents, peak, times_power
from jax_sla._checks.probe import probe
from jax_sla._checks.products import product, times_precisely
from jax_sla._checks.scaled_matrix import ScaledMatrix, equilibrated, with_unit_columns
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.balancing import SCALINGS, rescaled
from jax_sla._dense.composed.factors import by_lu, by_qr
from jax_sla._dense.composed.orthogonal import ordered_qr
from jax_sla._dense.portable.members import take_rows
from jax_sla._native.loops import select


class _Determinant(NamedTuple):
    sign: jax.Array
    log_size: jax.Array
    error: jax.Array  # relative, and never NaN


def slogdet(a: jax.Array) -> list[jax.Array]:
    allowed = tolerances(a.dtype)
    # Row exchanges would fill a lower triangle in, where an upper one is its own factor.
    a = jnp.where((jnp.triu(a, 1) == 0).all((-2, -1), keepdims=True), a.mT, a)
    matrix = equilibrated(a)

    def is_open(best: _Determinant) -> jax.Array:
        return matrix.is_finite & (best.error > allowed.target_error)

    def try_precisely(state: tuple[jax.Array, _Determinant]) -> tuple[jax.Array, _Determinant]:
        turn, best = state
        found = _in_extra_precision(rescaled(a, turn))
        wins = is_open(best) & (found.error < best.error)
        return turn + 1, select(wins, found, best)

    _, (sign, log_size, error) = jax.lax.while_loop(
        lambda now: (now[0] < SCALINGS) & is_open(now[1]).any(),
        try_precisely,
        (jnp.int32(0), _by_lu(matrix)),
    )
    is_singular = matrix.is_finite & (error >= allowed.clear_below)
    is_known = matrix.is_finite & (error <= allowed.worst_error)
    sign = jnp.where(is_known, sign, jnp.where(is_singular, 0, jnp.nan))
    log_size = jnp.where(is_known, log_size, jnp.where(is_singular, -jnp.inf, jnp.nan))
    return [sign, log_size, error]


def _by_lu(matrix: ScaledMatrix) -> _Determinant:
    lu, pivots, _ = routines.getrf(matrix.values)
    score = probe(matrix, by_lu(lu, pivots)).singularity_score
    is_open = matrix.is_finite & (score > tolerances(lu.dtype).target_error)
    error = jax.lax.cond(
        is_open.any(), lambda: jnp.where(is_open, _error_of_lu(lu, pivots), score), lambda: score
    )
    return _Determinant(*_product(matrix, diagonal(lu), pivots), error)


def _error_of_lu(lu: jax.Array, pivots: jax.Array) -> jax.Array:
    """`trace(A^-1 dA)` for independent errors of size `eps |L| |U|`. No scaling changes it."""
    n, eps = lu.shape[-1], np.finfo(lu.dtype).eps
    rounding = eps * product(abs(jnp.tril(lu, -1)) + jnp.eye(n, dtype=eps.dtype), abs(jnp.triu(lu)))
    order = jax.lax.linalg.lu_pivots_to_permutation(pivots, n)
    terms = rounding * abs(take_rows(routines.getri(lu, pivots)[0].mT, order))
    # A triangle's determinant is exact, even where its inverse overflows.
    is_exact = (jnp.tril(lu, -1) == 0).all((-2, -1)) & (diagonal(lu) != 0).all(-1)
    return jnp.where(is_exact, eps, _never_nan(jnp.linalg.norm(terms, axis=(-2, -1)) / 2))


def _in_extra_precision(matrix: ScaledMatrix) -> _Determinant:
    a, eps = matrix.values, np.finfo(matrix.values.dtype).eps
    identity = jnp.eye(a.shape[-1], dtype=a.dtype)
    r = ordered_qr(a).r
    r = jnp.where((identity == 1) & (r == 0), eps, r)
    options = {"lower": False, "transpose": False, "conjugate": False, "unit_diagonal": False}
    w = jnp.triu(routines.trtrs(identity, r, **options)[0])
    nearly_q = with_unit_columns(jnp.add(*times_precisely(a[..., None, :, :], w.mT)).mT)
    # The errors of that product, in units of eps.
    noise = times_power(eps * product(abs(a), abs(w)), nearly_q.columns[..., None, :])

    q, r, pivots, tau = ordered_qr(nearly_q.values)
    scales = dataclasses.replace(matrix, columns=matrix.columns + nearly_q.columns)
    sign, log_size = _product(scales, diagonal(r) / diagonal(w), pivots)
    # A reflector's determinant is `-tau / conj(tau)`, or 1 if `tau` is 0.
    turns = jnp.where(tau == 0, 1, -(jnp.sign(tau) ** 2)).prod(-1)
    score = probe(nearly_q, by_qr(q, r)).singularity_score
    error = _never_nan(score * (1 + peak(peak(noise))))
    return _Determinant(jnp.sign(sign * turns), log_size, error)


def _product(
    matrix: ScaledMatrix, factors: jax.Array, pivots: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The sign and the logarithm of the factors, the row exchanges and the inverse scales."""
    exchanges = (pivots != jnp.arange(pivots.shape[-1])).sum(-1)
    sign = jnp.sign(factors).prod(-1)
    # Exponents add up exactly, so scales that cancel leave no error behind.
    own = exponents(factors)
    log_size = jnp.log(abs(times_power(factors, -own))).sum(-1)
    powers = (own - matrix.rows - matrix.columns).sum(-1).astype(log_size.dtype)
    return jnp.sign(jnp.where(exchanges % 2 == 1, -sign, sign)), log_size + powers * math.log(2)


def _never_nan(error: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(error), jnp.inf, error)
