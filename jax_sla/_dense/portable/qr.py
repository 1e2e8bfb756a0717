"""Householder QR, and RQ through it.

With `J` the reversal, `J A^H J = Q R` gives `A = (J R^H J) (J Q^H J)`. LAPACK's reflectors for the
two agree under the same map.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.portable.members import as_wide_system, magnitude, reverse


def _column_scales(a: jax.Array) -> jax.Array:
    """Powers of two after which a column's squares can be summed: 1 for all but extreme ones."""
    limits = np.finfo(a.dtype)
    peak = jnp.clip(magnitude(a).max(-2, keepdims=True), limits.tiny, 1 / limits.tiny)
    power, bound = peak / jnp.frexp(peak)[0], 2.0 ** (limits.maxexp // 4)
    return jnp.clip(power, 1 / bound, bound) / power


def guarded_reflectors(
    factor: Callable[[jax.Array], Sequence[jax.Array]], a: jax.Array, by_rows: bool = False
) -> list[jax.Array]:
    """`geqrf` or `gerqf` by a routine that may sum squares unguarded. Scaling changes R alone."""
    m, n = a.shape[-2:]
    if a.size == 0:
        return [a, jnp.zeros((*a.shape[:-2], min(m, n)), a.dtype)]
    scales = _column_scales(a.mT).mT if by_rows else _column_scales(a)
    stored, tau = factor(a * scales)
    is_reflector = jnp.tri(m, n, k=(n - m if by_rows else 0) - 1, dtype=bool)
    return [jnp.where(is_reflector, stored, stored * (1 / scales)), tau]


def geqrf(a: jax.Array) -> list[jax.Array]:
    def factor(scaled: jax.Array) -> list[jax.Array]:
        transposed, tau = jnp.linalg.qr(scaled, mode="raw")
        return [transposed.mT, tau]

    return guarded_reflectors(factor, a)


def orgqr(qr: jax.Array, tau: jax.Array, *, width: int) -> list[jax.Array]:
    *batch, rows, _ = qr.shape
    if tau.size == 0:
        return [jnp.broadcast_to(jnp.eye(rows, width, dtype=qr.dtype), (*batch, rows, width))]
    count = tau.shape[-1]
    padded = jnp.pad(qr[..., :count], [(0, 0)] * (qr.ndim - 1) + [(0, width - count)])
    return [jax.lax.linalg.householder_product(padded, tau)]


def ormqr(
    c: jax.Array, qr: jax.Array, tau: jax.Array, *, left: bool, adjoint: bool
) -> list[jax.Array]:
    if tau.size == 0:
        return [c]
    if not left:  # c Q = (Q^H c^H)^H
        return [ormqr(c.mT.conj(), qr, tau, left=True, adjoint=not adjoint)[0].mT.conj()]

    def multiply(wide: jax.Array) -> jax.Array:
        return jax.lax.linalg.ormqr(qr[..., : tau.shape[-1]], tau, wide, transpose=adjoint)

    return [as_wide_system(multiply, c, qr)]


def gerqf(a: jax.Array) -> list[jax.Array]:
    qr, tau = routines.geqrf(reverse(a.mT.conj()))
    return [reverse(qr.mT.conj()), jnp.flip(tau, -1)]


def ormrq(
    c: jax.Array, rq: jax.Array, tau: jax.Array, *, left: bool, adjoint: bool
) -> list[jax.Array]:
    axis = -2 if left else -1
    operands = jnp.flip(c, axis), reverse(rq.mT.conj()), jnp.flip(tau, -1)
    return [jnp.flip(routines.ormqr(*operands, left=left, adjoint=not adjoint)[0], axis)]
