"""The Krylov methods that users choose from."""

import abc
import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jax_sla._arguments import as_choice, as_count, as_numbers, as_size, is_traced
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.options import Options
from jax_sla._krylov.plain import PlainSolver
from jax_sla._krylov.solver import IMPLEMENTATIONS, KrylovSolver
from jax_sla._matrix.analysis import count_parts
from jax_sla._matrix.operators import Operator, Shape
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._method import Method, Prepared
from jax_sla._native.extension import cpu
from jax_sla._native.implementation import names_in
from jax_sla._preconditioners.choice import BLOCK_FACTORS, resolve_preconditioner
from jax_sla._preconditioners.options import AMG, BlockJacobi

PRECONDITIONERS = ("auto", "jacobi", "block_jacobi", "ilu0", "ic0", "amg")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Krylov(Method):
    """The options of every Krylov method.

    With neither `rtol` nor `atol`, it aims for a relative residual of 1e-10 in double precision and
    1e-5 in single, and then works on until `x` is accurate too. `info.error` is its estimate.

    Attributes:
        rtol: Asks only for a true residual within `rtol |b|`, both for the rows as given and for
            the rows scaled to equal size. The error is not estimated.
        atol: Asks only for a true residual within this. If both are given, either will do.
        maxiter: The most iterations in which one system may reach its residual; by default
            `max(500, 10 n)`. The checks of its error and rank have steps of their own.
        preconditioner: `"auto"`, `None`, `"jacobi"`, `"block_jacobi"`, a `BlockJacobi`, `"ilu0"`,
            `"ic0"`, `"amg"`, an `AMG`, an earlier `Factor`, or a linear function near `A^-1`.
            `"auto"` is Jacobi, but none if `A` is a function, and for least squares. A
            distributed matrix takes no factor or function, but `"lu"`, `"cholesky"` and `"ldl"`.
        implementation: `"auto"` uses the fused kernel wherever it can, except on a GPU for large
            systems. `"fused"` uses it for those too, wherever it has the preconditioner. `"xla"` is
            always plain JAX.
    """

    rtol: float | None = None
    atol: float | None = None
    maxiter: int | None = None
    preconditioner: Any = "auto"
    implementation: str = "auto"
    _takes_guess = True

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __post_init__(self) -> None:
        for name in ("rtol", "atol"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_size(name, getattr(self, name)))
        if self.maxiter is not None:
            object.__setattr__(self, "maxiter", as_count("maxiter", self.maxiter, 0))
        as_choice("implementation", self.implementation, *names_in(IMPLEMENTATIONS))
        _check_preconditioner(self.preconditioner)

    @property
    @abc.abstractmethod
    def _recurrence(self) -> cpu.Recurrence:
        """The iteration that the method runs."""

    def _solver(
        self, operator: Operator, pattern: Pattern | None, operands: Any, damping_rows: int
    ) -> tuple[KrylovSolver, Table, list[jax.Array]]:
        preconditioner, arrays = resolve_preconditioner(self, operator, pattern, operands)
        options = self._options(operator.shape, operands[0].dtype, damping_rows)
        if pattern is not None and options.derivatives_check_error and not options.is_least_squares:
            options = dataclasses.replace(options, parts=count_parts(pattern))
        plain = PlainSolver(operator, pattern, options, preconditioner)
        solver = KrylovSolver(plain, self.implementation)
        return solver, solver.plan, arrays

    def _options(self, shape: Shape, dtype: np.dtype, damping_rows: int) -> Options:
        rtol, default_rtol = self.rtol, tolerances(dtype).default_residual
        has_neither = rtol is None and self.atol is None
        default_iterations = min(max(500, 10 * max(shape)), 2**31 - 1)
        return Options(
            self._recurrence,
            default_rtol if has_neither else rtol or 0.0,
            self.atol or 0.0,
            # A cotangent seldom lies in the range, which costs a factor of the condition number.
            rtol / (1 if shape[0] == shape[1] else 100) if rtol else default_rtol,
            not rtol,
            default_iterations if self.maxiter is None else self.maxiter,
            max(1, min(getattr(self, "restart", 1), shape[0])),
            damping_rows,
            has_neither,
        )

    def _array_fields(self) -> tuple[str, ...]:
        def holds_arrays(value: Any) -> bool:
            leaves = jax.tree.leaves(value)
            return bool(leaves) and all(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves)

        return tuple(name for name, value in vars(self).items() if holds_arrays(value))

    def _flatten(self) -> tuple[list[Any], Any]:
        static = dict(vars(self))
        names = static.pop("_children", None) or self._array_fields()
        return [static.pop(name) for name in names], (names, tuple(sorted(static.items())))

    @classmethod
    def _unflatten(cls, structure: Any, children: Any) -> Self:
        # JAX also fills pytrees with placeholders, which neither pass the checks nor show which
        # fields they stand for.
        names, static = structure
        method = object.__new__(cls)
        vars(method).update(static, _children=names, **dict(zip(names, children, strict=True)))
        return method


def _check_preconditioner(given: Any) -> None:
    is_name = isinstance(given, str)
    if given is None or isinstance(given, BlockJacobi | AMG | Prepared):
        return
    if (
        given in (*PRECONDITIONERS, *BLOCK_FACTORS)
        if is_name
        else callable(given) and not isinstance(given, type)
    ):
        return
    raise (ValueError if is_name else TypeError)(
        f"preconditioner is {given!r}; use None, {', '.join(map(repr, PRECONDITIONERS))}, "
        "BlockJacobi(size), AMG(...), a Factor, or a linear function such as `lambda r: M @ r`"
    )


class CG(Krylov):
    """Conjugate gradients, for symmetric or Hermitian positive definite matrices."""

    _recurrence = cpu.Recurrence.CG


class BiCGStab(Krylov):
    """For any square matrix, in fixed memory. Each iteration takes two products."""

    _recurrence = cpu.Recurrence.BICGSTAB


class MINRES(Krylov):
    """For symmetric or Hermitian matrices that may be indefinite."""

    _recurrence = cpu.Recurrence.MINRES


@dataclasses.dataclass(frozen=True)
class GMRES(Krylov):
    """For any square matrix. Its residual never grows, and `maxiter` counts single steps.

    Attributes:
        restart: The steps between restarts, and so the number of vectors that it keeps.
    """

    restart: int = 30
    _recurrence = cpu.Recurrence.GMRES

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "restart", as_count("restart", self.restart, 1))


@dataclasses.dataclass(frozen=True)
class LeastSquares(Krylov):
    """`LSQR` and `LSMR` minimise `|b - A x|^2 + damp^2 |x|^2`, for a matrix of any shape.

    Among several minimisers they find the shortest, unless both a tolerance and a preconditioner
    other than Jacobi are given. The tolerances apply to the normal equations.

    Attributes:
        damp: A number, or an array with one for each matrix. It may be traced and differentiated.
    """

    damp: Any = 0.0
    _takes_any_shape = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_traced(self.damp) and np.ndim(self.damp) == 0:
            object.__setattr__(self, "damp", as_size("damp", self.damp))
            return
        damp = as_numbers("damp", self.damp)
        if damp.dtype.kind == "c":
            raise TypeError(f"damp must be real, not {damp.dtype}")
        object.__setattr__(self, "damp", damp)


class LSQR(LeastSquares):
    """Least squares, with a residual that falls at every step. It takes `damp`, as `LSMR` does."""

    _recurrence = cpu.Recurrence.LSQR


class LSMR(LeastSquares):
    """Least squares, with a residual of the normal equations that falls at every step.

    It minimises `|b - A x|^2 + damp^2 |x|^2`.
    """

    _recurrence = cpu.Recurrence.LSMR
