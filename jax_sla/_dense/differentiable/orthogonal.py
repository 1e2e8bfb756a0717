"""`qr` and `rq`."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sla._checks.products import product
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices, width_of_q
from jax_sla._dense.differentiable.tangents import nan_if_failed, stand_in, whole
from jax_sla._dense.differentiable.triangular import solve_unchecked
from jax_sla._dense.portable.members import reverse
from jax_sla._dense.portable.triangular import triangle
from jax_sla._dense.routine import Routine
from jax_sla._status import Status, first_status

Mode = Literal["reduced", "complete"]
Pair = tuple[jax.Array, jax.Array]


def qr(a: ArrayLike, *, mode: Mode = "reduced") -> Pair:
    """`q, r` with `a = q r`: `q` has orthonormal columns, and `r` is upper triangular.

    For `a[..., m, n]`, `q` has `min(m, n)` columns, or all `m` if `mode` is `"complete"`. A
    derivative is NaN unless the first `min(m, n)` columns of `a` are independent, and always for
    the further columns of `q`.
    """
    a = as_matrices("a", a)
    return _factor(routines.qr, a, width_of_q(mode, a.shape[-2], a))


def rq(a: ArrayLike, *, mode: Mode = "reduced") -> Pair:
    """`r, q` with `a = r q`: `q` has orthonormal rows, and `r` is upper triangular from the end.

    For `a[..., m, n]`, `q` has `min(m, n)` rows, or all `n` if `mode` is `"complete"`. A
    derivative is NaN unless the last `min(m, n)` rows of `a` are independent, and always for the
    further rows of `q`, which come first.
    """
    a = as_matrices("a", a)
    return _factor(routines.rq, a, width_of_q(mode, a.shape[-1], a))


@functools.partial(jax.jit, static_argnums=(0, 2))
def _factor(routine: Routine, a: jax.Array, width: int) -> Pair:
    left, right = routine(whole(a), width=width)
    return left, right


@routines.qr.derivative
def _qr_derivative(operands: Any, tangents: Any, *, width: int) -> tuple[Pair, Pair]:
    q, r = routines.qr(*operands, width=width)
    return (q, r), _qr_tangents(operands[0], tangents[0], q, r)


@routines.rq.derivative
def _rq_derivative(operands: Any, tangents: Any, *, width: int) -> tuple[Pair, Pair]:
    """Transposing about the antidiagonal turns `A = R Q` into a QR factorisation."""
    r, q = routines.rq(*operands, width=width)
    dq, dr = _qr_tangents(*(reverse(each.mT) for each in (*operands, *tangents, q, r)))
    return (r, q), (reverse(dr.mT), reverse(dq.mT))


@routines.tall_condition.derivative
def _constant_condition(operands: Any, tangents: Any) -> Any:
    """The condition number only decides a status, so it has no tangent."""
    return routines.tall_condition(*operands), []


def _qr_tangents(a: jax.Array, da: jax.Array, q: jax.Array, r: jax.Array) -> Pair:
    """With `X = dA R^-1`, `Q^H X = W + dR R^-1`, where `W = Q^H dQ` is skew-Hermitian.

    The last term is upper and has a real diagonal, which gives `W`. Only the first `min(m, n)`
    columns of `A` and `R` take part in `X`.
    """
    k, extra = min(a.shape[-2:]), q.shape[-1] - min(a.shape[-2:])
    q, r = q[..., :k], r[..., :k, :]
    (condition,) = routines.tall_condition(a[..., :k], q, r[..., :k])
    status = first_status((jnp.isinf(condition), Status.SINGULAR))
    q, r = stand_in(q, status), stand_in(r, status)

    x = solve_unchecked(r[..., :k], da[..., :k].mT, lower=False, transpose=True).mT
    projected = product(q.mT.conj(), x)
    below = triangle(projected, lower=True) + triangle(projected, lower=True, strict=True)
    w = (below - below.mT.conj()) / 2
    is_square = q.shape[-2] == k
    dq = product(q, w) if is_square else x + product(q, w - projected)
    dr = triangle(product(q.mT.conj(), da) - product(w, r), lower=False)
    dq, dr = nan_if_failed(dq, status), nan_if_failed(dr, status)
    if not extra:
        return dq, dr

    # Any basis of the complement would do for the other columns, so they have no derivative.
    always = jnp.full_like(status, Status.SINGULAR.value)
    moves = (stand_in(a, always) * da).sum((-2, -1), keepdims=True)
    undefined = nan_if_failed(jnp.broadcast_to(moves, (*dq.shape[:-1], extra)), always)
    padding = [(0, 0)] * (dr.ndim - 2) + [(0, extra), (0, 0)]
    return jnp.concatenate([dq, undefined], -1), jnp.pad(dr, padding)
