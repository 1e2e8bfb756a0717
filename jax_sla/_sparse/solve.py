"""`solve` and `factor`."""

import functools
from typing import Any

import jax

from jax_sla._arguments import as_dtype, as_flag, as_numbers, floating_dtype
from jax_sla._distributed.matrix import DistributedMatrix
from jax_sla._distributed.solver import SplitSystems, checked_method
from jax_sla._krylov.methods import LeastSquares
from jax_sla._matrix.operators import AsFunction, OnPattern
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse
from jax_sla._method import Method
from jax_sla._pseudoinverse.methods import WithNullSpace
from jax_sla._solving.checked import with_wording
from jax_sla._solving.failure import OnFailure, Policy, Wording
from jax_sla._solving.implicit import prepare
from jax_sla._sparse.factor import Factor
from jax_sla._sparse.methods import resolve_method
from jax_sla._sparse.systems import Systems, make_solver


def solve(
    A: Any,
    b: Any,
    method: str | Method = "auto",
    *,
    x0: Any = None,
    null_space: Any = None,
    columns: bool | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves `A x = b`, and checks each solution. Differentiable in `A` and `b`.

    Args:
        A: A `SparseMatrix`, or anything that `as_sparse` takes. For a Krylov method it may be a
            linear function of one vector; if that is not square, give `x0` for its shape. For CG,
            MINRES, BiCGStab and GMRES it may be a `DistributedMatrix`.
        b: With `r` batch axes on `A`, vectors `[..., m]` if its rank is 1 or `r + 1`, and columns
            `[..., m, k]` if it is `r + 2`. Batch axes of size 1 broadcast.
        method: `"lu"`, `"cholesky"`, `"ldl"`, `"augmented"`, `"cg"`, `"bicgstab"`, `"gmres"`,
            `"minres"`, `"lsqr"`, `"lsmr"`, or an instance with options, such as `CG(rtol=1e-8)`.
            `"auto"` is LU for a square matrix. Otherwise it is `"augmented"` where the factor fits
            and the rank is full, and else LSMR. `"cudss"`, `"cudss_lu"`, `"cudss_cholesky"` and
            `"cudss_ldlt"` are the direct methods by NVIDIA's cuDSS.
        x0: A first guess, shaped like `x`. Direct methods and wide systems ignore it.
        null_space: For a singular square matrix, a basis `N` of shape `[n]` or `[..., n, k]`, with
            `A N = 0` and `A.H N = 0`. Then `x` is `pinv(A) b`: the part of `b` along `N` is
            dropped, and `x` is orthogonal to `N`. A wrong or incomplete basis is a failure.
        columns: Overrides the rule for `b`: True for columns, False for vectors.
        on_failure: What a failed system gives: `"nan"`, its last iterate (`"keep"`), or an error
            that names it (`"raise"`).
        return_info: Whether to return a `SolveInfo` too.

    Returns:
        `x`, laid out like `b`, or `(x, info)`.
    """
    if isinstance(A, Factor):
        raise TypeError("A is a Factor, not a matrix; call A.solve(b)")
    if callable(A):
        policy, b = Policy.of(on_failure, return_info), as_numbers("b", b)
        systems = _function_systems(A, b, method, x0, columns, null_space)
        run = functools.partial(systems.solve, b, x0=x0, columns=columns)
        x, info = with_wording(run, Wording(note=systems.method._note), policy)
        return (x, info) if return_info else x
    return Factor(*_resolved(A, method, null_space)).solve(
        b, x0=x0, columns=columns, on_failure=on_failure, return_info=return_info
    )


def _resolved(A: Any, method: Any, null_space: Any) -> tuple[Any, tuple[()], Method]:
    """The fields of a `Factor` that has no state yet."""
    if isinstance(A, DistributedMatrix):
        if null_space is not None:
            raise ValueError(
                "null_space is given, but A is distributed; leave it out, and give a b that is in "
                "the range of A"
            )
        return A, (), checked_method(resolve_method(method, A.shape))
    matrix = as_sparse(A)
    method = resolve_method(method, matrix.shape)
    return matrix, (), WithNullSpace.around(method, null_space, matrix.batch_shape, matrix.shape)


def _function_systems(
    function: Any, b: jax.Array, method: Any, x0: Any, columns: Any, null_space: Any
) -> Systems:
    """A function does not know its shape, so that comes from `b` and `x0`."""
    axis = -2 if (b.ndim == 2 if columns is None else as_flag("columns", columns)) else -1
    if b.ndim < -axis:
        raise ValueError(f"b has shape {b.shape}, but needs at least {-axis} axes")
    like_x = b if x0 is None else as_numbers("x0", x0)
    shape = b.shape[axis], (like_x if like_x.ndim >= -axis else b).shape[axis]
    method = WithNullSpace.around(resolve_method(method, shape), null_space, (), shape)
    matrix = AsFunction.of("A", function, shape, as_dtype(b, floating_dtype(b=b)))
    return Systems(matrix, method)


def factor(A: Any, method: str | Method = "auto", *, null_space: Any = None) -> Factor:
    """Factors `A` once for many solves. Failures are reported by those solves.

    For a Krylov method, it sets the preconditioner up.

    Args:
        A: A `SparseMatrix`, anything that `as_sparse` takes, or a `DistributedMatrix`.
        method: As for `solve`.
        null_space: As for `solve`.
    """
    if callable(A):
        raise TypeError("A is a function, which has nothing to factor; pass it to solve")
    matrix, _, method = _resolved(A, method, null_space)
    if isinstance(matrix, DistributedMatrix):
        return Factor(matrix, SplitSystems(matrix, method).prepare(), method)  # type: ignore[arg-type]
    if isinstance(method, WithNullSpace):
        method = method.for_each_of(matrix.values)
    values = as_dtype(matrix.values, floating_dtype(values=matrix.values))
    state: tuple[jax.Array, ...] = ()
    if not isinstance(method, LeastSquares):  # whose set-up is a single pass over the values
        solver, plan, arrays = make_solver(OnPattern(values, matrix.pattern), method, values)
        state = prepare(solver, plan, *arrays)
    return Factor(SparseMatrix(matrix.pattern, values), state, method)
