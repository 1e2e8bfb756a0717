"""`inv`, and `slogdet`, whose derivative is the inverse."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices
from jax_sla._dense.composed.determinant import log_determinant
from jax_sla._dense.composed.products import product
from jax_sla._dense.differentiable.opaque import opaque
from jax_sla._dense.differentiable.tangents import spoil, stand_in, whole
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._solving.spoil import no_tangent
from jax_sla._status import SolveInfo

_log_determinant = opaque(
    log_determinant, 1, lambda dtype, _: [(1, dtype), (1, np.finfo(dtype).dtype)]
)


def inv(a: ArrayLike, *, on_failure: OnFailure = "nan", return_info: bool = False) -> Any:
    """The inverse of each matrix of `a[..., n, n]`, checked with a probe vector.

    `on_failure` and `return_info` are as for `solve`.
    """
    a = as_matrices("a", a, square=True)
    return run_checked(_inv, a, on_failure=on_failure, return_info=return_info)


def slogdet(a: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """`(sign, logabsdet)` of each matrix of `a[..., n, n]`, by LU, or by QR if that is in doubt.

    A zero pivot gives `(0, -inf)`, and NaN or infinity in `a` gives NaN. The derivative is NaN
    where `inv` fails.
    """
    return _slogdet(as_matrices("a", a, square=True))


@functools.partial(jax.jit, static_argnums=1)
def _inv(a: jax.Array, policy: Policy) -> tuple[jax.Array, SolveInfo]:
    return _inverse(whole(a=a), policy)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _inverse(a: jax.Array, policy: Policy) -> tuple[jax.Array, SolveInfo]:
    inverse, *report = routines.inv(a, failure_fill=policy.fill)
    return inverse, SolveInfo(*report)


@functools.partial(_inverse.defjvp, symbolic_zeros=True)
def _inverse_jvp(policy: Policy, primals: Any, tangents: Any) -> Any:
    inverse, info = _inverse(primals[0], policy)
    x = stand_in(inverse, info.status)
    return (inverse, info), (spoil(-product(x, tangents[0], x), info.status), no_tangent(info))


@jax.jit
def _slogdet(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    return _determinant(whole(a=a))


@jax.custom_jvp
def _determinant(a: jax.Array) -> tuple[jax.Array, jax.Array]:
    sign, log_size = _log_determinant(a)
    return sign[..., 0], log_size[..., 0]


@functools.partial(_determinant.defjvp, symbolic_zeros=True)
def _determinant_jvp(primals: Any, tangents: Any) -> Any:
    """`d log det A = trace(A^-1 dA)`. Its imaginary part turns the sign."""
    sign, log_size = _determinant(*primals)
    inverse, info = _inverse(primals[0], Policy.NAN)
    change = (stand_in(inverse, info.status).mT * tangents[0]).sum((-2, -1))
    turn = no_tangent(sign)
    if jnp.iscomplexobj(sign):
        finite_sign = jnp.where(info.ok, sign, 1)
        turn = spoil(finite_sign * (change - change.conj()) / 2, info.status)
    return (sign, log_size), (turn, spoil(change.real, info.status))
