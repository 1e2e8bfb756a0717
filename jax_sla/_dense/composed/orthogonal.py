"""QR and RQ with explicit factors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._dense import routines
from jax_sla._dense.portable.members import nan_unless, reverse, take_rows


def qr(a: jax.Array, *, width: int) -> list[jax.Array]:
    reflectors, tau = routines.geqrf(a)
    (q,) = routines.orgqr(reflectors, tau, width=width)
    is_finite = jnp.isfinite(a).all((-2, -1))
    return [nan_unless(is_finite, each) for each in (q, jnp.triu(reflectors[..., :width, :]))]


def rq(a: jax.Array, *, width: int) -> list[jax.Array]:
    """With `J` the reversal, `J A^H J = Q R` gives `A = (J R^H J) (J Q^H J)`."""
    q, r = routines.qr(reverse(a.mT.conj()), width=width)
    return [reverse(r.mT.conj()), reverse(q.mT.conj())]


class OrderedQr(NamedTuple):
    """`a = q r`, where `q` is the exchanges of `pivots` times the reflectors of `tau`."""

    q: jax.Array
    r: jax.Array
    pivots: jax.Array
    tau: jax.Array


def ordered_qr(a: jax.Array) -> OrderedQr:
    """QR of a square or tall `a`, with the rows in LU's order.

    Large rows then come first, and unconnected blocks never mix.
    """
    m, n = a.shape[-2:]
    pivots = routines.getrf(a)[1]
    order = jax.lax.linalg.lu_pivots_to_permutation(pivots, m)
    reflectors, tau = routines.geqrf(take_rows(a, order))
    (q,) = routines.orgqr(reflectors, tau, width=n)
    r = jnp.triu(reflectors[..., :n, :])
    return OrderedQr(take_rows(q, jnp.argsort(order)), r, pivots, tau)
