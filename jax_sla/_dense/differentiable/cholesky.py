"""`cholesky` and `cho_solve`."""

import functools
from typing import Any

import jax
from jax.typing import ArrayLike

from jax_sla._arguments import as_flag, as_numbers
from jax_sla._dense import routines
from jax_sla._dense.arguments import as_matrices, promote
from jax_sla._dense.composed.products import product
from jax_sla._dense.differentiable.tangents import spoil, stand_in, whole
from jax_sla._dense.differentiable.triangular import solve_triangular, triangle
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._solving.rank_rule import VectorLayout
from jax_sla._solving.spoil import no_tangent
from jax_sla._status import SolveInfo


def cholesky(
    a: ArrayLike, *, lower: bool = True, on_failure: OnFailure = "nan", return_info: bool = False
) -> Any:
    """The `L` of `a = L L^H`, or else the `U` of `a = U^H U`, with zeros in its other triangle.

    `a[..., n, n]` is the whole matrix: Hermitian up to rounding, and positive definite. The
    derivative is that of its Hermitian part. `on_failure` and `return_info` are as for `solve`.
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
    return _factor(whole(a=a), lower, policy)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _factor(a: jax.Array, lower: bool, policy: Policy) -> tuple[jax.Array, SolveInfo]:
    c, *report = routines.cholesky(a, lower=lower, failure_fill=policy.fill)
    return c, SolveInfo(*report)


@functools.partial(_factor.defjvp, symbolic_zeros=True)
def _factor_jvp(lower: bool, policy: Policy, primals: Any, tangents: Any) -> Any:
    """`L^-1 dA L^-H` is `M + M^H`, where `M = L^-1 dL` is lower and has a real diagonal."""
    c, info = _factor(primals[0], lower, policy)
    # A = U^H U is A^T = U^T (U^T)^H.
    factor, da = (each if lower else each.mT for each in (c, *tangents))
    factor = triangle(stand_in(factor, info.status), lower=True)
    half = solve_triangular(factor, (da + da.mT.conj()) / 2, lower=True)
    both = solve_triangular(factor, half.mT.conj(), lower=True)
    m = (triangle(both, lower=True) + triangle(both, lower=True, strict=True)) / 2
    change = spoil(triangle(product(factor, m), lower=True), info.status)
    return (c, info), (change if lower else change.mT, no_tangent(info))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _cho_solve(c: jax.Array, b: jax.Array, lower: bool, columns: bool | None) -> jax.Array:
    has_columns = VectorLayout.of("b", b, c.shape[:-2], c.shape[-1], columns).has_columns
    c, b = promote(c=c, b=b)
    x = _substitute_twice(c, b if has_columns else b[..., None], lower)
    return x if has_columns else x[..., 0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _substitute_twice(c: jax.Array, b: jax.Array, lower: bool) -> jax.Array:
    return routines.potrs(b, c, lower=lower)[0]


@functools.partial(_substitute_twice.defjvp, symbolic_zeros=True)
def _substitute_twice_jvp(lower: bool, primals: Any, tangents: Any) -> Any:
    """Differentiates the two triangular solves that the routine fuses."""
    moving = [k for k in (0, 1) if type(tangents[k]) is not jax.custom_derivatives.SymbolicZero]

    def in_two_steps(*moved: jax.Array) -> jax.Array:
        replaced = dict(zip(moving, moved, strict=True))
        c, x = (replaced.get(k, primals[k]) for k in (0, 1))
        for adjoint in (not lower, lower):
            factor = c.conj() if adjoint else c
            x = solve_triangular(factor, x, lower=lower, transpose=adjoint, policy=Policy.NAN)
        return x

    return jax.jvp(in_two_steps, [primals[k] for k in moving], [tangents[k] for k in moving])
