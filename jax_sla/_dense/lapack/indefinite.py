"""Bunch and Kaufman's factorisation of Hermitian matrices."""

import jax
from jax.typing import ArrayLike

from jax_sla._arguments import as_flag
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.lapack.call import Caller
from jax_sla._dense.pivots import INDEFINITE

_hetrf = Caller(routines.hetrf, "sla.dense.solve or slogdet")
_hetrs = Caller(routines.hetrs, "sla.dense.solve")


def hetrf(a: ArrayLike, lower: bool = True) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Factors Hermitian `a[..., n, n]` as `L D L^H`, or else as `U D U^H`. It may be indefinite.

    Only the triangle that `lower` names is read. For real matrices this is LAPACK's `sytrf`.

    Returns:
        ld: The blocks of `D`, of order 1 and 2, and the multipliers. The other triangle is zero.
        pivots: LAPACK's, as int32 `[..., n]`: rows count from 1, and a block of order 2 has two
            equal negative ones.
        info: 0, or `i` if `D[i - 1, i - 1]` is the first block met that is zero or NaN.
    """
    return _hetrf({"a": as_matrices("a", a, square=True)}, lower=as_flag("lower", lower))


def hetrs(
    ld: ArrayLike,
    pivots: ArrayLike,
    b: ArrayLike,
    lower: bool = True,
    *,
    columns: bool | None = None,
) -> jax.Array:
    """Solves `A x = b`, from `hetrf(A, lower)`.

    `b` holds vectors `[..., n]` or columns `[..., n, k]`, as its rank or `columns` says. Invalid
    pivots are a `ValueError`, or if they are traced, make their member NaN.
    """
    ld = as_matrices("ld", ld, square=True)
    arrays = {"b": b, "ld": ld, "pivots": INDEFINITE.checked(pivots, ld.shape)}
    return _hetrs(arrays, columns, lower=as_flag("lower", lower))[0]
