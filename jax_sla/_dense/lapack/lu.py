"""LU with partial pivoting."""

import jax
from jax.typing import ArrayLike

from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.lapack.call import Caller, transposition
from jax_sla._dense.pivots import LU

_getrf = Caller(routines.getrf, "sla.dense.solve, inv or slogdet")
_getrs = Caller(routines.getrs, "sla.dense.solve")
_getri = Caller(routines.getri, "sla.dense.inv")


def getrf(a: ArrayLike) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Factors each matrix of `a[..., m, n]` as `P L U`.

    Returns:
        lu: `U` on and above the diagonal, and below it `L`, whose diagonal is 1.
        pivots: int32 `[..., min(m, n)]`. Step `i` exchanged rows `i` and `pivots[i]`, counting
            from 0 as `scipy.linalg.lu_factor` does.
        info: 0, or `i` if `U[i - 1, i - 1]` is the first exact zero. The factor is still complete.
    """
    return _getrf({"a": as_matrices("a", a)})


def getrs(
    lu: ArrayLike, pivots: ArrayLike, b: ArrayLike, trans: str = "N", *, columns: bool | None = None
) -> jax.Array:
    """Solves `A x = b`, or with `trans="T"` or `"C"` `A^T x = b` or `A^H x = b`, from `getrf(A)`.

    `b` holds vectors `[..., n]` or columns `[..., n, k]`, as its rank or `columns` says. Invalid
    pivots are a `ValueError`, or if they are traced, make their member NaN.
    """
    lu = as_matrices("lu", lu, square=True)
    arrays = {"b": b, "lu": lu, "pivots": LU.checked(pivots, lu.shape)}
    return _getrs(arrays, columns, **transposition(trans))[0]


def getri(lu: ArrayLike, pivots: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Inverts `A`, from `getrf(A)`.

    Returns:
        inverse: NaN unless `info` is 0.
        info: That of `getrf`, or -2 for traced pivots that are invalid.
    """
    lu = as_matrices("lu", lu, square=True)
    return _getri({"lu": lu, "pivots": LU.checked(pivots, lu.shape)})
