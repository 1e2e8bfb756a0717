"""`solve` and `factor`."""

import dataclasses
from typing import Any, Literal

import jax

from jax_sla._arguments import as_dtype, as_flag, as_numbers, floating_dtype
from jax_sla._sparse.convert import as_sparse
from jax_sla._sparse.direct import direct_solver
from jax_sla._sparse.failure import Policy
from jax_sla._sparse.implicit import implicit_solve, prepare
from jax_sla._sparse.matrix import SparseMatrix, check_values
from jax_sla._sparse.methods import Method, resolve_method
from jax_sla._sparse.rank_rule import VectorLayout

OnFailure = Literal["nan", "keep", "raise"]


def solve(
    A: Any,
    b: Any,
    method: str | Method = "auto",
    *,
    x0: Any = None,
    columns: bool | None = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Solves `A x = b`, and checks each solution. Differentiable in `A` and `b`.

    Args:
        A: A `SparseMatrix`, or anything that `as_sparse` takes.
        b: With `r` batch axes on `A`, vectors `[..., m]` if its rank is 1 or `r + 1`, and columns
            `[..., m, k]` if it is `r + 2`. Batch axes of size 1 broadcast.
        method: `"lu"`, `"cholesky"`, `"ldl"`, or an instance such as `LDL(hermitian=False)`.
            `"auto"` is LU.
        x0: A first guess, shaped like `x`. Direct methods ignore it.
        columns: Overrides the rule for `b`: True for columns, False for vectors.
        on_failure: What a failed system gives: `"nan"`, its last iterate (`"keep"`), or an error
            that names it (`"raise"`).
        return_info: Whether to return a `SolveInfo` too.

    Returns:
        `x`, laid out like `b`, or `(x, info)`.
    """
    if isinstance(A, Factor):
        raise TypeError("A is a Factor, not a matrix; call A.solve(b)")
    unfactored = Factor(as_sparse(A), (), resolve_method(method))
    return unfactored.solve(
        b, x0=x0, columns=columns, on_failure=on_failure, return_info=return_info
    )


def factor(A: Any, method: str | Method = "auto") -> "Factor":
    """Factors `A` once for many solves. Failures are reported by those solves.

    Args:
        A: A `SparseMatrix`, or anything that `as_sparse` takes.
        method: As for `solve`.
    """
    matrix, method = as_sparse(A), resolve_method(method)
    values = as_dtype(matrix.values, floating_dtype(values=matrix.values))
    state = prepare(*direct_solver(method, matrix.pattern), values)
    return Factor(SparseMatrix(matrix.pattern, values), state, method)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factor:
    """What `factor` returns: a pytree of arrays, each with the matrix's batch axes.

    Its contents are private and change between releases. It is no storage format: save the
    matrix, and factor it again.
    """

    _matrix: SparseMatrix
    _state: tuple[jax.Array, ...]
    _method: Method = dataclasses.field(metadata={"static": True})
    _transposed: bool = dataclasses.field(default=False, metadata={"static": True})
    _conjugated: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def T(self) -> "Factor":
        """The factor of the transpose, at no cost."""
        return dataclasses.replace(self, _transposed=not self._transposed)

    @property
    def H(self) -> "Factor":
        """The factor of the conjugate transpose, at no cost."""
        return dataclasses.replace(self.T, _conjugated=not self._conjugated)

    def solve(
        self,
        b: Any,
        *,
        x0: Any = None,
        columns: bool | None = None,
        on_failure: OnFailure = "nan",
        return_info: bool = False,
    ) -> Any:
        """Like `jax_sla.solve`, and as differentiable in the matrix that was factored."""
        matrix, b = self._matrix, as_numbers("b", b)
        check_values(matrix)
        policy = Policy.of(on_failure, as_flag("return_info", return_info))
        solver, plan = direct_solver(self._method, matrix.pattern)
        layout = VectorLayout.of("b", b, matrix.batch_shape, matrix.shape[0], columns)
        if x0 is not None:
            _check_first_guess(as_numbers("x0", x0), layout, matrix.shape[1])

        dtype = floating_dtype(A=matrix.values, b=b)
        arrays = [layout.share(as_dtype(leaf, dtype)) for leaf in (matrix.values, *self._state)]
        vectors = self._conjugate(layout.swap(as_dtype(b, dtype)))
        tables = matrix.pattern._indices, plan
        x, info = implicit_solve(
            solver, *tables, vectors, *arrays, transpose=self._transposed, policy=policy
        )
        x = layout.swap(self._conjugate(x))
        return (x, info) if return_info else x

    def _conjugate(self, vectors: jax.Array) -> jax.Array:
        return vectors.conj() if self._conjugated else vectors

    def __repr__(self) -> str:
        suffix = ["", ".T", ".T.H", ".H"][self._transposed + 2 * self._conjugated]
        return f"factor({self._matrix}, {self._method}){suffix}"


def _check_first_guess(x0: jax.Array, layout: VectorLayout, length: int) -> None:
    shape, core = layout.result_shape(length), 2 if layout.has_columns else 1
    sizes = zip(x0.shape[::-1], shape[::-1], strict=False)
    if not (
        core <= x0.ndim <= len(shape)
        and x0.shape[-core] == length
        and all(size in (1, full) for size, full in sizes)
    ):
        raise ValueError(f"x0 has shape {x0.shape}, but must be shaped like x, {shape}")
