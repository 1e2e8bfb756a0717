"""Determinants from LU after scaling, and from QR where growth or a small pivot raises doubts."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_lu, by_qr
from jax_sla._dense.composed.ordered_qr import ordered_qr
from jax_sla._dense.composed.probe import SINGULAR_FROM, probe
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix, balancing_columns, equilibrated
from jax_sla._dense.portable.members import diagonal


class _Determinant(NamedTuple):
    sign: jax.Array
    log_size: jax.Array


_Judged = tuple[_Determinant, jax.Array]  # with its probe's doubt


def log_determinant(a: jax.Array) -> list[jax.Array]:
    """The sign, and the logarithm of the size."""
    matrix, n = equilibrated(a), a.shape[-1]
    lu, pivots, _ = routines.getrf(matrix.values)
    first = _product(matrix, lu, pivots)
    has_grown = ~(abs(lu).max((-2, -1), initial=0) <= 8 * n)
    has_cancelled = abs(diagonal(lu)).min(-1, initial=1) < math.sqrt(np.finfo(a.dtype).eps)
    is_doubtful = matrix.is_finite & (has_grown | has_cancelled)

    def least_doubtful() -> _Determinant:
        """Of LU, and of QR on two scalings. For a singular matrix, LU keeps its exact zeros."""
        balanced = balancing_columns(a)

        def try_qr(tries: jax.Array, state: _Judged) -> _Judged:
            found, doubt = _by_reflectors(equilibrated(a, jnp.where(tries == 0, 0, balanced)))
            wins = is_doubtful & ((doubt < state[1]) | (has_grown & (tries == 0)))
            best = (jnp.where(wins, *pair) for pair in zip(found, state[0], strict=True))
            return _Determinant(*best), jnp.where(wins, jnp.minimum(doubt, SINGULAR_FROM), state[1])

        doubt = jnp.minimum(probe(matrix, by_lu(lu, pivots)).doubt, SINGULAR_FROM)
        return jax.lax.fori_loop(0, 2, try_qr, (first, doubt))[0]

    best = jax.lax.cond(is_doubtful.any(), least_doubtful, lambda: first)
    return [jnp.where(matrix.is_finite, each, jnp.nan) for each in best]


def _product(matrix: ScaledMatrix, triangle: jax.Array, pivots: jax.Array) -> _Determinant:
    """Of the triangle's diagonal, the row exchanges and the inverse scales."""
    exchanges = (pivots != jnp.arange(pivots.shape[-1])).sum(-1)
    sign = jnp.sign(diagonal(triangle)).prod(-1)
    sign = jnp.where(sign == 0, 0, jnp.sign(jnp.where(exchanges % 2 == 1, -sign, sign)))
    log_size = jnp.log(abs(diagonal(triangle))).sum(-1)
    powers = (matrix.rows + matrix.columns).sum(-1).astype(log_size.dtype)
    return _Determinant(sign, log_size - powers * math.log(2))


def _by_reflectors(matrix: ScaledMatrix) -> _Judged:
    """A reflector's determinant is `-tau / conj(tau)`, or 1 if `tau` is 0."""
    q, r, pivots, tau = ordered_qr(matrix.values)
    sign, log_size = _product(matrix, r, pivots)
    turns = jnp.where(tau == 0, 1, -(jnp.sign(tau) ** 2)).prod(-1)
    doubt = probe(matrix, by_qr(q, r), rounds=2).doubt
    return _Determinant(jnp.sign(sign * turns), log_size), doubt
