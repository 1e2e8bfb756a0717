"""The `custom_vjp` of the batch functions.

Its backward pass is the transpose of the rule in `_solving/implicit.py`: a transposed solve that
reuses the forward factor or set-up. It wraps the solve's flat operands, and so also covers any
arrays that a preconditioner closes over.
"""

import functools
from typing import Any

import jax

from jax_sla._solving.implicit import Solver, implicit_solve
from jax_sla._status import SolveInfo


def solve_with_custom_vjp(
    solver: Solver, indices: Any, plan: Any, *operands: Any, **options: Any
) -> tuple[jax.Array, SolveInfo]:
    """`implicit_solve`, for reverse mode."""
    inner = functools.partial(implicit_solve, solver, indices, plan, **options)

    def forward(*operands: Any) -> Any:
        # `jax.hessian` differentiates this function, so it calls the solve that has a forward mode.
        x, pull_back, info = jax.vjp(inner, *operands, has_aux=True)
        return (x, info), pull_back

    solve = jax.custom_vjp(lambda *operands: inner(*operands))
    solve.defvjp(forward, lambda pull_back, cotangents: pull_back(cotangents[0]))
    return solve(*operands)
