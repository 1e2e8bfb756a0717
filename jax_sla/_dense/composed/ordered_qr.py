"""QR with the rows in LU's order. Large rows come first, and unconnected blocks never mix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_sla._dense import routines
from jax_sla._dense.portable.members import take_rows


class OrderedQr(NamedTuple):
    """`a = q r`, where `q` is the exchanges of `pivots` times the reflectors of `tau`."""

    q: jax.Array
    r: jax.Array
    pivots: jax.Array
    tau: jax.Array


def ordered_qr(a: jax.Array) -> OrderedQr:
    """For a square or tall `a`."""
    m, n = a.shape[-2:]
    pivots = routines.getrf(a)[1]
    order = jax.lax.linalg.lu_pivots_to_permutation(pivots, m)
    reflectors, tau = routines.geqrf(take_rows(a, order))
    (q,) = routines.orgqr(reflectors, tau, width=n)
    return OrderedQr(
        take_rows(q, jnp.argsort(order)), jnp.triu(reflectors[..., :n, :]), pivots, tau
    )
