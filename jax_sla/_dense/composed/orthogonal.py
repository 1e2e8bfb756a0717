"""QR and RQ with explicit factors."""

import jax
import jax.numpy as jnp

from jax_sla._dense import routines
from jax_sla._dense.portable.members import nan_unless, reverse


def qr(a: jax.Array, *, width: int) -> list[jax.Array]:
    reflectors, tau = routines.geqrf(a)
    (q,) = routines.orgqr(reflectors, tau, width=width)
    is_finite = jnp.isfinite(a).all((-2, -1))
    return [nan_unless(is_finite, each) for each in (q, jnp.triu(reflectors[..., :width, :]))]


def rq(a: jax.Array, *, width: int) -> list[jax.Array]:
    """With `J` the reversal, `J A^H J = Q R` gives `A = (J R^H J) (J Q^H J)`."""
    q, r = routines.qr(reverse(a.mT.conj()), width=width)
    return [reverse(r.mT.conj()), reverse(q.mT.conj())]
