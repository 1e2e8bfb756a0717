"""`eigsh`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._arguments import as_choice
from jax_sla._eigen.arguments import Problem, delivered, for_each_member, with_failures
from jax_sla._eigen.hermitian import hermitian_pairs
from jax_sla._eigen.methods import LOBPCG, hermitian_search
from jax_sla._eigen.pencil import identity_on
from jax_sla._eigen.search import HermitianSearch
from jax_sla._eigen.separation import tie_widths
from jax_sla._matrix.operators import Closure
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._status import SolveInfo


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    *,
    method: str | LOBPCG = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    v0: Any = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Finds `k` checked eigenpairs of `A v = w M v`, for Hermitian `A`. Differentiable in both.

    Args:
        A: A `SparseMatrix`, or anything that `as_sparse` takes. It may also be a linear function
            of one vector, whose order and dtype then come from `M` or `v0`.
        k: The number of pairs, from 1 to `n`.
        M: A positive semidefinite matrix; by default the identity.
        sigma: Asks for the values nearest to this one. It may be traced, and have batch axes.
        which: Without `sigma`: the smallest (`"SA"`) or largest values (`"LA"`), or those of
            smallest (`"SM"`) or largest magnitude (`"LM"`).
        method: `"shift_invert"`, `"lobpcg"`, or a `LOBPCG` with a preconditioner. `"auto"` is
            the first for a matrix whose factor fits in memory.
        rtol: Asks only for `info.residual` within this. By default the vectors are made accurate.
        maxiter: The most steps, each of which applies the operator to one block of vectors.
        v0: A guess for some of the vectors, `[n]` or `[..., n, j]`, such as an earlier result.
        on_failure: As for `solve`.
        return_info: Whether to return a `SolveInfo` too, with an entry for each problem.

    Returns:
        `(w, v)`, or `((w, v), info)`. `w[..., k]` ascends, and the columns of `v[..., n, k]` are
        `M`-orthonormal. In each, the first entry within 1% of the largest magnitude is positive.
    """
    policy = Policy.of(on_failure, return_info)
    which = as_choice("which", which, "LM", "SM", "LA", "SA")
    problem = Problem.of(A, M, sigma, v0, True, which, k=k, rtol=rtol, maxiter=maxiter)
    search, own = hermitian_search(method, problem.request, problem.arrays, problem.start)

    def one(sigma: jax.Array, start: jax.Array, *arrays: jax.Array) -> Any:
        w, x, info = wanted_pairs(search, problem.request.which, sigma[0], start, *arrays)
        return with_failures((w, x.T), info, arrays[: len(problem.arrays)], policy)

    outcome = for_each_member(one, problem.sigma, problem.start, *problem.arrays, *own)
    return delivered(outcome, policy, return_info)


def wanted_pairs(
    search: HermitianSearch, which: str, sigma: jax.Array, *arrays: jax.Array
) -> tuple[jax.Array, jax.Array, SolveInfo]:
    """For one member, by ascending value. The arrays begin with the first vectors."""

    def pairs(target: Any, sign: Any) -> tuple[jax.Array, jax.Array, SolveInfo]:
        goal = jnp.where(jnp.arange(2) == 0, target, sign).astype(sigma.dtype)
        w, x, found = hermitian_pairs(search, goal, *arrays)
        return w, x, found.info

    if which == "SM":
        return pairs(sigma, 1)
    if which == "SA":
        return pairs(jnp.inf, 1)
    if which == "LA":
        w, x, info = pairs(jnp.inf, -1)
        return -w[::-1], x[::-1], info

    # The largest magnitudes lie at both ends. The second seldom has any, which one factor shows.
    sign = _likelier_end(search, *arrays[1:])
    w, x, info = pairs(jnp.inf, sign)
    fixed = jax.lax.stop_gradient(w)
    bars = fixed[::-1] - tie_widths(fixed, jnp.zeros_like(fixed))
    other_w, other_x, other_info = pairs(jnp.where(info.ok, bars[0], -jnp.inf), -sign)
    # The best of the other end competes with the worst of this one, and so on.
    wins = other_w < bars - tie_widths(jnp.where(jnp.isfinite(other_w), other_w, 0), 0 * bars)
    w = sign * jnp.where(wins, -other_w, w[::-1])
    order = jnp.argsort(w)
    x = jnp.where(wins[:, None], other_x, x[::-1])
    return w[order], x[order], joined(info, other_info, wins.any())


def joined(first: SolveInfo, second: SolveInfo, is_used: jax.Array) -> SolveInfo:
    """The report on two searches. The second may have found nothing that is used."""
    worse = jax.tree.map(lambda a, b: jnp.where(is_used, jnp.maximum(a, b), a), first, second)
    status = jnp.where(first.ok, jnp.maximum(first.status, second.status), first.status)
    return dataclasses.replace(
        worse, status=status, iterations=first.iterations + second.iterations
    )


def _likelier_end(search: HermitianSearch, *arrays: jax.Array) -> Any:
    """1 for the bottom if the trace is negative, and else -1 for the top."""
    if isinstance(search.pencil.given_a, Closure):
        return -1
    values = jax.lax.stop_gradient(arrays[0].real)
    return jnp.where((values * identity_on(search.pencil.given_a, values)).sum() < 0, 1, -1)
