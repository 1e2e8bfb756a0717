"""`cholesky` and `cho_solve`."""

import functools
from typing import Any

import jax
from jax.typing import ArrayLike

from jax_sla._arguments import as_flag, as_numbers
from jax_sla._checks.products import product
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices, promote
from jax_sla._dense.differentiable.tangents import nan_if_failed, stand_in, whole
from jax_sla._dense.differentiable.triangular import solve_unchecked
from jax_sla._dense.portable.triangular import triangle
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.rank_rule import VectorLayout
from jax_sla._status import SolveInfo


def cholesky(
    a: ArrayLike, *, lower: bool = True, on_failure: OnFailure = "nan", return_info: bool = False
) -> Any:
    """The `L` of `a = L L^H`, or else the `U` of `a = U^H U`, with zeros in its other triangle.

    `a[..., n, n]` is the whole matrix. Its Hermitian part is factored, and must be positive
    definite. `on_failure` and `return_info` are as for `solve`, but `info.error` is a backward
    error: how far `L L^H` is from `a`.
    """
    arguments = as_matrices("a", a, square=True), as_flag("lower", lower)
    return run_checked(_cholesky, *arguments, on_failure=on_failure, return_info=return_info)


def cho_solve(
    c: ArrayLike, b: ArrayLike, *, lower: bool = True, columns: bool | None = None
) -> jax.Array:
    """Solves `a x = b`, from `c = cholesky(a, lower=lower)`. Without `a`, it checks nothing.

    Only one triangle of `c` is read. `b` and `columns` are as for `solve`.
    """
    columns = None if columns is None else as_flag("columns", columns)
    c, b = as_matrices("c", c, square=True), as_numbers("b", b)
    return _cho_solve(c, b, as_flag("lower", lower), columns)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _cholesky(a: jax.Array, lower: bool, policy: Policy) -> tuple[jax.Array, SolveInfo]:
    c, *report = routines.cholesky(whole(a), lower=lower, failure_fill=policy.fill)
    return c, SolveInfo(*report)


@routines.cholesky.derivative
def _cholesky_derivative(operands: Any, tangents: Any, *, lower: bool, failure_fill: int) -> Any:
    """`L^-1 dA L^-H` is `M + M^H`, where `M = L^-1 dL` is lower and has a real diagonal."""
    c, status, *_ = results = routines.cholesky(*operands, lower=lower, failure_fill=failure_fill)
    # A = U^H U is A^T = U^T (U^T)^H.
    factor, da = (each if lower else each.mT for each in (c, *tangents))
    factor = triangle(stand_in(factor, status), lower=True)
    half = solve_unchecked(factor, (da + da.mT.conj()) / 2, lower=True)
    both = solve_unchecked(factor, half.mT.conj(), lower=True)
    m = (triangle(both, lower=True) + triangle(both, lower=True, strict=True)) / 2
    change = nan_if_failed(triangle(product(factor, m), lower=True), status)
    return results, [change if lower else change.mT]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _cho_solve(c: jax.Array, b: jax.Array, lower: bool, columns: bool | None) -> jax.Array:
    has_columns = VectorLayout.of("b", b, c.shape[:-2], c.shape[-1], columns).has_columns
    c, b = promote(c=c, b=b)
    (x,) = routines.potrs(b if has_columns else b[..., None], c, lower=lower)
    return x if has_columns else x[..., 0]


@routines.potrs.derivative
def _cho_solve_derivative(operands: Any, tangents: Any, *, lower: bool) -> Any:
    """Differentiates the two triangular solves that the routine fuses."""

    def in_two_steps(x: jax.Array, c: jax.Array) -> list[jax.Array]:
        for adjoint in (not lower, lower):
            factor = c.conj() if adjoint else c
            x = solve_unchecked(factor, x, lower=lower, transpose=adjoint, policy=Policy.NAN)
        return [x]

    moving = {k: each for k, each in enumerate(tangents) if each is not None}
    return jvp_along(in_two_steps, operands, moving)
