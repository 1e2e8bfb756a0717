"""Factorisations, as functions that solve for vectors."""

import jax

from jax_sla._checks.probe import Solve
from jax_sla._checks.products import times
from jax_sla._dense import routines


def by_lu(lu: jax.Array, pivots: jax.Array) -> Solve:
    def solve(b: jax.Array, transpose: bool) -> jax.Array:
        (x,) = routines.getrs(b[..., None], lu, pivots, transpose=transpose, conjugate=False)
        return x[..., 0]

    return solve


def by_cholesky(c: jax.Array, lower: bool) -> Solve:
    def solve(b: jax.Array, transpose: bool) -> jax.Array:
        if transpose:
            return solve(b.conj(), False).conj()
        return routines.potrs(b[..., None], c, lower=lower)[0][..., 0]

    return solve


def by_substitution(r: jax.Array, lower: bool = False) -> Solve:
    def solve(b: jax.Array, transpose: bool) -> jax.Array:
        options = {"lower": lower, "conjugate": False, "unit_diagonal": False}
        return routines.trtrs(b[..., None], r, transpose=transpose, **options)[0][..., 0]

    return solve


def by_qr(q: jax.Array, r: jax.Array) -> Solve:
    def solve(b: jax.Array, transpose: bool) -> jax.Array:
        if transpose:
            return times(q.conj(), by_substitution(r)(b, True))
        return by_substitution(r)(times(q.mT.conj(), b), False)

    return solve


def transposed(solve: Solve, flip: bool) -> Solve:
    """With `flip`, the factorisation of the transposed matrix."""
    return lambda b, transpose: solve(b, transpose != flip)
