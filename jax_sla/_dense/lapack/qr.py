"""QR and RQ by Householder reflectors."""

import dataclasses
from typing import Any

import jax
from jax.typing import ArrayLike

from jax_sla._arguments import as_choice, as_numbers
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices, width_of_q
from jax_sla._dense.lapack.call import Caller, transposition

_geqrf = Caller(routines.geqrf, "sla.dense.qr")
_orgqr = Caller(routines.orgqr, "sla.dense.qr")
_ormqr = Caller(routines.ormqr, "sla.dense.qr or lstsq")
_gerqf = Caller(routines.gerqf, "sla.dense.rq")
_ormrq = Caller(routines.ormrq, "sla.dense.rq")


def geqrf(a: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Factors each matrix of `a[..., m, n]` as `Q R`, with `Q = H_1 H_2 ...`.

    Returns:
        qr: `R` on and above the diagonal. Below it are the `v` of `H = I - tau v v^H`, each
            without its leading 1.
        tau: `[..., min(m, n)]`.
    """
    return _geqrf({"a": as_matrices("a", a)})


def gerqf(a: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """Factors each matrix of `a[..., m, n]` as `R Q`, with `Q = H_1^H H_2^H ...`.

    Returns:
        rq: `R` is `triu(rq, n - m)`. Left of it are the `v^H` of `H = I - tau v v^H`, each without
            its final 1.
        tau: `[..., min(m, n)]`.
    """
    return _gerqf({"a": as_matrices("a", a)})


def orgqr(qr: ArrayLike, tau: ArrayLike, *, mode: str = "reduced") -> jax.Array:
    """The `Q` of `geqrf`: its first `min(m, n)` columns, or with `mode="complete"` all `m`.

    A shorter `tau` gives the product of only so many reflectors. `ungqr` is the same function.
    """
    qr = as_matrices("qr", qr)
    width = width_of_q(mode, qr.shape[-2], qr)
    return _orgqr({"qr": qr, "tau": _as_tau(tau, "qr", qr, may_be_short=True)}, width=width)[0]


def ormqr(
    qr: ArrayLike, tau: ArrayLike, c: ArrayLike, side: str = "L", trans: str = "N"
) -> jax.Array:
    """`Q c`, or with `side="R"` `c Q`, for the complete `m` by `m` `Q` of `geqrf`.

    `trans="T"` or `"C"` uses `Q^T` or `Q^H`. `c` always holds matrices. `unmqr` is the same
    function.
    """
    return _multiply("qr", qr, tau, c, side, trans)


def ormrq(
    rq: ArrayLike, tau: ArrayLike, c: ArrayLike, side: str = "L", trans: str = "N"
) -> jax.Array:
    """`Q c`, or with `side="R"` `c Q`, for the complete `n` by `n` `Q` of `gerqf`.

    `trans="T"` or `"C"` uses `Q^T` or `Q^H`. `c` always holds matrices. `unmrq` is the same
    function.
    """
    return _multiply("rq", rq, tau, c, side, trans)


ungqr, unmqr, unmrq = orgqr, ormqr, ormrq


def _as_tau(value: Any, name: str, factor: jax.Array, may_be_short: bool = False) -> jax.Array:
    tau, count = as_numbers("tau", value), min(factor.shape[-2:])
    if tau.ndim == 0 or not (0 if may_be_short else count) <= tau.shape[-1] <= count:
        raise ValueError(
            f"tau has shape {tau.shape}, but {name} of shape {factor.shape} holds {count} "
            f"reflectors; pass what ge{name}f returned"
        )
    return tau


def _multiply(name: str, factor: Any, tau: Any, c: Any, side: Any, trans: Any) -> jax.Array:
    factor = as_matrices(name, factor)
    caller, order = (_ormqr, factor.shape[-2]) if name == "qr" else (_ormrq, factor.shape[-1])
    c, left = as_matrices("c", c), as_choice("side", side, "L", "R") == "L"
    if c.shape[-2 if left else -1] != order:
        raise ValueError(
            f"c has shape {c.shape}, but Q is {order} by {order}, so with side={side!r} c must be "
            + (f"[..., {order}, k]" if left else f"[..., k, {order}]")
        )
    adjoint = transposition(trans)["transpose"]
    if trans == "T":  # Q^T c = conj(Q^H conj(c))
        caller = dataclasses.replace(caller, conjugated=True)
    arrays = {"c": c, name: factor, "tau": _as_tau(tau, name, factor)}
    return caller(arrays, left=left, adjoint=adjoint)[0]
