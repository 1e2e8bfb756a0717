"""Cholesky's factorisation, and triangular solves."""

import jax
from jax.typing import ArrayLike

from jax_sla._arguments import as_flag
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.lapack.call import Caller, transposition

_potrf = Caller(routines.potrf, "sla.dense.cholesky")
_potrs = Caller(routines.potrs, "sla.dense.cho_solve")
_trtrs = Caller(routines.trtrs, "sla.dense.solve_triangular")


def potrf(a: ArrayLike, lower: bool = True) -> tuple[jax.Array, jax.Array]:
    """Factors Hermitian positive definite `a[..., n, n]` as `L L^H`, or else as `U^H U`.

    Only the triangle that `lower` names is read.

    Returns:
        c: The factor, with zeros in the other triangle. NaN unless `info` is 0.
        info: 0, or `i` if pivot `i`, counting from 1, is the first that is NaN or not positive.
    """
    return _potrf({"a": as_matrices("a", a, square=True)}, lower=as_flag("lower", lower))


def potrs(
    c: ArrayLike, b: ArrayLike, lower: bool = True, *, columns: bool | None = None
) -> jax.Array:
    """Solves `A x = b`, from `potrf(A, lower)`.

    `b` holds vectors `[..., n]` or columns `[..., n, k]`, as its rank or `columns` says.
    """
    arrays = {"b": b, "c": as_matrices("c", c, square=True)}
    return _potrs(arrays, columns, lower=as_flag("lower", lower))[0]


def trtrs(
    a: ArrayLike,
    b: ArrayLike,
    *,
    lower: bool,
    trans: str = "N",
    unit_diagonal: bool = False,
    columns: bool | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Solves with one triangle of `a[..., n, n]`, its transpose (`"T"`) or its adjoint (`"C"`).

    `b` holds vectors `[..., n]` or columns `[..., n, k]`, as its rank or `columns` says. With
    `unit_diagonal` the diagonal is taken as 1, and not read.

    Returns:
        x: NaN unless `info` is 0.
        info: 0, or `i` if `a[i - 1, i - 1]` is the first exact zero. It has the batch axes of `x`.
    """
    return _trtrs(
        {"b": b, "a": as_matrices("a", a, square=True)},
        columns,
        lower=as_flag("lower", lower),
        unit_diagonal=as_flag("unit_diagonal", unit_diagonal),
        **transposition(trans),
    )
