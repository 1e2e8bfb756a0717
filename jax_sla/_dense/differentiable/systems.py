"""`solve`, `lstsq` and `solve_triangular`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_sla._arguments import as_choice, as_flag, as_numbers
from jax_sla._dense.arguments import as_matrices, promote
from jax_sla._dense.differentiable.solvers import (
    AugmentedSolver,
    DenseOperator,
    SquareSolver,
    TriangularSolver,
)
from jax_sla._native.batches import flatten, gathered
from jax_sla._native.primitive import NO_TABLE
from jax_sla._solving.checked import run_checked
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._solving.implicit import Solver, implicit_solve
from jax_sla._solving.rank_rule import VectorLayout
from jax_sla._status import SolveInfo


def solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    columns: bool | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves `a x = b` by LU, and checks each solution.

    Args:
        a: Matrices `[..., n, n]`.
        b: With `r` batch axes on `a`, vectors `[..., n]` if its rank is 1 or `r + 1`, and columns
            `[..., n, k]` if it is `r + 2`. Batch axes of size 1 broadcast.
        columns: Overrides the rule for `b`: True for columns, False for vectors.
        on_failure: What a failed system gives: `"nan"`, its last iterate (`"keep"`), or an error
            that names it (`"raise"`).
        return_info: Whether to return a `SolveInfo` too, with an entry for each vector or column.

    Returns:
        `x`, laid out like `b`, or `(x, info)`.
    """
    a = as_matrices("a", a, square=True)
    return lstsq(a, b, columns=columns, on_failure=on_failure, return_info=return_info)


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    *,
    columns: bool | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """The `x` that minimises `|b - a x|`, and for a wide `a[..., m, n]` the shortest such.

    `a` must have full rank, or the status is `SINGULAR`. The other arguments and the results are
    those of `solve`.
    """
    columns = None if columns is None else as_flag("columns", columns)
    arguments = as_matrices("a", a), as_numbers("b", b), columns
    return run_checked(_solve, *arguments, on_failure=on_failure, return_info=return_info)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    *,
    lower: bool,
    trans: str = "N",
    columns: bool | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves with one triangle of `a[..., n, n]`, its transpose (`"T"`) or its adjoint (`"C"`).

    Each solution is checked. The other triangle is ignored, and its gradient is zero. The other
    arguments and the results are those of `solve`.
    """
    columns = None if columns is None else as_flag("columns", columns)
    options = as_flag("lower", lower), as_choice("trans", trans, "N", "T", "C"), columns
    arguments = as_matrices("a", a, square=True), as_numbers("b", b), *options
    return run_checked(_substitute, *arguments, on_failure=on_failure, return_info=return_info)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _substitute(
    a: jax.Array, b: jax.Array, lower: bool, trans: str, columns: bool | None, policy: Policy
) -> tuple[jax.Array, SolveInfo]:
    n = a.shape[-1]
    layout = VectorLayout.of("b", b, a.shape[:-2], n, columns)
    a, b = promote(a=a, b=b)
    # A^H x = b is A^T conj(x) = conj(b).
    conjugated: Any = jnp.conj if trans == "C" else jnp.asarray
    values, b = layout.share(flatten(a, 2)), gathered(layout.swap(conjugated(b)), 1)
    solver = TriangularSolver(DenseOperator((n, n), lower), layout.has_columns)
    operands = NO_TABLE, NO_TABLE, b, None, values
    x, info = implicit_solve(solver, *operands, transpose=trans != "N", policy=policy)
    return conjugated(layout.swap(x)), info


@functools.partial(jax.jit, static_argnums=(2, 3))
def _solve(
    a: jax.Array, b: jax.Array, columns: bool | None, policy: Policy
) -> tuple[jax.Array, SolveInfo]:
    m, n = a.shape[-2:]
    layout = VectorLayout.of("b", b, a.shape[:-2], m, columns)
    a, b = promote(a=a, b=b)
    values, b = layout.share(flatten(a.mT if m < n else a, 2)), gathered(layout.swap(b), 1)

    def solve_by(solver: Solver, b: jax.Array) -> tuple[jax.Array, SolveInfo]:
        operands = NO_TABLE, NO_TABLE, b, None, values
        return implicit_solve(solver, *operands, transpose=m < n, policy=policy)

    if m == n:
        x, info = solve_by(SquareSolver(DenseOperator((n, n)), layout.has_columns), b)
    else:
        # The longer part of an augmented vector comes first.
        padding = [(0, 0)] * (b.ndim - 1) + [(n, 0) if m < n else (0, n)]
        x, info = solve_by(AugmentedSolver(max(m, n), min(m, n)), jnp.pad(b, padding))
        x = x[..., :n] if m < n else x[..., m:]
    return layout.swap(x), info
