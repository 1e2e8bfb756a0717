"""Batched dense factorisations and solves. Every array may have leading batch axes.

The functions with LAPACK's names give its factors and its `info`, and have no derivative. The
others check their results and are differentiable. `grouped` runs either kind on mixed sizes.
"""

from jax_sla._dense.differentiable.cholesky import cho_solve, cholesky
from jax_sla._dense.differentiable.inverse import inv, slogdet
from jax_sla._dense.differentiable.orthogonal import qr, rq
from jax_sla._dense.differentiable.systems import lstsq, solve, solve_triangular
from jax_sla._dense.grouped import grouped
from jax_sla._dense.lapack.cholesky import potrf, potrs, trtrs
from jax_sla._dense.lapack.indefinite import hetrf, hetrs
from jax_sla._dense.lapack.lu import getrf, getri, getrs
from jax_sla._dense.lapack.qr import geqrf, gerqf, orgqr, ormqr, ormrq, ungqr, unmqr, unmrq

__all__ = [
    "cho_solve",
    "cholesky",
    "geqrf",
    "gerqf",
    "getrf",
    "getri",
    "getrs",
    "grouped",
    "hetrf",
    "hetrs",
    "inv",
    "lstsq",
    "orgqr",
    "ormqr",
    "ormrq",
    "potrf",
    "potrs",
    "qr",
    "rq",
    "slogdet",
    "solve",
    "solve_triangular",
    "trtrs",
    "ungqr",
    "unmqr",
    "unmrq",
]
