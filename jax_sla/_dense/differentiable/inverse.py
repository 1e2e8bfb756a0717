"""`inv`, and `slogdet`, whose derivative is the inverse."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sla._checks.products import product
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.differentiable.tangents import nan_if_failed, stand_in, whole
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._status import LAST_OK, SolveInfo


def inv(a: ArrayLike, *, on_failure: OnFailure = "nan", return_info: bool = False) -> Any:
    """The inverse of each matrix of `a[..., n, n]`, checked with a probe vector.

    `on_failure` and `return_info` are as for `solve`.
    """
    a = as_matrices("a", a, square=True)
    return run_checked(_inv, a, on_failure=on_failure, return_info=return_info)


def slogdet(a: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """`(sign, logabsdet)` of each matrix of `a[..., n, n]`, in extra precision if it needs that.

    A singular matrix gives `(0, -inf)`. One that is not finite, or whose determinant cannot be
    found accurately, gives NaN. The derivative is NaN where `inv` fails.
    """
    return _slogdet(as_matrices("a", a, square=True))


@functools.partial(jax.jit, static_argnums=1)
def _inv(a: jax.Array, policy: Policy) -> tuple[jax.Array, SolveInfo]:
    inverse, *report = routines.inv(whole(a), failure_fill=policy.fill)
    return inverse, SolveInfo(*report)


@routines.inv.derivative
def _inv_derivative(operands: Any, tangents: Any, *, failure_fill: int) -> Any:
    inverse, status, *_ = results = routines.inv(*operands, failure_fill=failure_fill)
    x = stand_in(inverse, status)
    return results, [nan_if_failed(-product(x, tangents[0], x), status)]


@jax.jit
def _slogdet(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    sign, log_size, _ = routines.slogdet(whole(a))
    return sign, log_size


@routines.slogdet.derivative
def _slogdet_derivative(operands: Any, tangents: Any) -> Any:
    """`d log det A = trace(A^-1 dA)`. Its imaginary part turns the sign."""
    sign, *_ = results = routines.slogdet(*operands)
    inverse, status, *_ = routines.inv(*operands, failure_fill=Policy.NAN.fill)
    change = (stand_in(inverse, status).mT * tangents[0]).sum((-2, -1))
    turn = None
    if jnp.iscomplexobj(sign):
        finite_sign = jnp.where(status > LAST_OK, 1, sign)
        turn = nan_if_failed(finite_sign * (change - change.conj()) / 2, status)
    return results, [turn, nan_if_failed(change.real, status)]
