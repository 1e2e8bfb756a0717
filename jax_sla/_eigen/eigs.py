"""`eigs`."""

from typing import Any

import jax

from jax_sla._arguments import as_choice
from jax_sla._direct.solver import direct_solver
from jax_sla._eigen.arguments import Problem, delivered, for_each_member, with_failures
from jax_sla._eigen.arnoldi import Arnoldi
from jax_sla._eigen.general import general_pairs
from jax_sla._matrix.operators import FixedPattern
from jax_sla._native.extension import cpu
from jax_sla._solving.failure import OnFailure, Policy


def eigs(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    *,
    method: str = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    v0: Any = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Finds `k` checked eigenpairs of `A v = w M v`. Simple ones are differentiable in both.

    Args:
        A: A square `SparseMatrix`, or anything that `as_sparse` takes.
        k: The number of pairs, from 1 to `n`.
        M: By default the identity. It may be singular with `sigma` or `"SM"`.
        sigma: Asks for the values nearest to this one. It may be complex, traced or batched.
        which: Without `sigma`: the values of largest (`"LM"`) or smallest magnitude (`"SM"`), or
            of largest (`"LR"`) or smallest real part (`"SR"`).
        method: `"auto"` or `"arnoldi"`, which are the same.
        rtol: As for `eigsh`.
        maxiter: As for `eigsh`.
        v0: As for `eigsh`.
        on_failure: As for `solve`.
        return_info: Whether to return a `SolveInfo` too, with an entry for each problem.

    Returns:
        Complex `(w, v)`, or `((w, v), info)`. `w[..., k]` begins with the most wanted value. The
        columns of `v[..., n, k]` have unit length, and the phases of `eigsh`.
    """
    policy = Policy.of(on_failure, return_info)
    which = as_choice("which", which, "LM", "SM", "LR", "SR")
    as_choice("method", method, "auto", "arnoldi")
    problem = Problem.of(A, M, sigma, v0, False, which, k=k, rtol=rtol, maxiter=maxiter)
    pattern = problem.request.pencil.a
    assert pattern is not None
    lu = direct_solver(cpu.Structure.GENERAL, "auto", FixedPattern(pattern.shape), pattern)
    search = Arnoldi(*problem.request.options(5000), problem.request.which, lu)

    def one(sigma: jax.Array, start: jax.Array, *arrays: jax.Array) -> Any:
        w, x, info = general_pairs(search, sigma, start, *arrays)
        return with_failures((w, x.T), info, arrays, policy)

    outcome = for_each_member(one, problem.sigma, problem.start, *problem.arrays)
    return delivered(outcome, policy, return_info)
