"""The `method` of an eigenproblem, and the search that it stands for."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from jax_sla._direct.solver import direct_solver, factor_fits
from jax_sla._eigen.blocks import epsilon
from jax_sla._eigen.lobpcg import Lobpcg
from jax_sla._eigen.pencil import Pencil, identity_on
from jax_sla._eigen.search import HermitianSearch
from jax_sla._eigen.shift_invert import ShiftInvert
from jax_sla._krylov.methods import CG
from jax_sla._matrix.operators import Closure, FixedPattern
from jax_sla._native.extension import cpu
from jax_sla._preconditioners.choice import BuiltIn
from jax_sla._solving.implicit import prepare


@jax.tree_util.register_pytree_node_class
class LOBPCG:
    """Finds the values at an end of the spectrum without a factor, in memory of order `n k`.

    Args:
        preconditioner: As for `CG`. It must be positive definite, and near the inverse of `A`, or
            of `A - s M` for an `s` below all eigenvalues. Only Jacobi's, the default, serves
            for a `which` other than `"SA"`.
    """

    def __init__(self, preconditioner: Any = "auto") -> None:
        self._krylov = CG(preconditioner=preconditioner)

    @property
    def preconditioner(self) -> Any:
        return self._krylov.preconditioner

    def tree_flatten(self) -> tuple[tuple[CG], None]:
        return (self._krylov,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> "LOBPCG":
        method = object.__new__(cls)
        (method._krylov,) = children
        return method

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LOBPCG) and self._krylov == other._krylov

    def __hash__(self) -> int:
        return hash(self._krylov)

    def __repr__(self) -> str:
        return f"LOBPCG(preconditioner={self.preconditioner!r})"


@dataclasses.dataclass(frozen=True)
class Request:
    """The checked arguments that decide on a search."""

    pencil: Pencil
    k: int
    which: str  # "SM" if there is a sigma
    rtol: float | None
    maxiter: int | None

    def options(self, default_maxiter: int) -> tuple[Pencil, int, float | None, int]:
        maxiter = default_maxiter if self.maxiter is None else self.maxiter
        return self.pencil, self.k, self.rtol, maxiter


def hermitian_search(
    method: Any, request: Request, arrays: Sequence[jax.Array], like: jax.Array
) -> tuple[HermitianSearch, list[jax.Array]]:
    """The search, and its own arrays. `arrays` are the pencil's."""
    pattern, is_interior = request.pencil.a, request.which == "SM"
    if not isinstance(method, LOBPCG) and not (
        isinstance(method, str) and method in ("auto", "shift_invert", "lobpcg")
    ):
        raise (ValueError if isinstance(method, str) else TypeError)(
            f"method is {method!r}; use 'auto', 'shift_invert', 'lobpcg' or LOBPCG(preconditioner)"
        )
    if method == "auto" and pattern is not None and not is_interior:
        is_too_large = not factor_fits(cpu.Structure.HERMITIAN, pattern)
        method = LOBPCG("amg" if request.which == "SA" else "auto") if is_too_large else method
    if method == "lobpcg" or (method == "auto" and pattern is None):
        method = LOBPCG()
    if isinstance(method, LOBPCG):
        return _without_factor(method, request, arrays, like)
    if pattern is None:
        raise TypeError("A is a function, but shift and invert needs a matrix; use 'lobpcg'")
    cholesky, ldl = (
        direct_solver(structure, "auto", FixedPattern(pattern.shape), pattern)
        for structure in (cpu.Structure.POSITIVE_DEFINITE, cpu.Structure.HERMITIAN)
    )
    return ShiftInvert(*request.options(2000), is_interior, cholesky, ldl), []


def _without_factor(
    method: LOBPCG, request: Request, arrays: Sequence[jax.Array], like: jax.Array
) -> tuple[HermitianSearch, list[jax.Array]]:
    if request.which == "SM":
        raise ValueError(
            "LOBPCG finds only the ends of the spectrum, so it takes neither sigma nor which='SM'; "
            "for the smallest values of a positive semidefinite A, use which='SA'"
        )
    given, options = request.pencil.given_a, request.options(5000)
    name = method.preconditioner
    if name is None or (isinstance(name, str) and name in ("auto", "jacobi")):
        return Lobpcg(*options, None, name is not None and request.pencil.a is not None), []
    if request.which != "SA":
        raise ValueError(
            f"which is {request.which!r}, but a preconditioner serves only 'SA'; use LOBPCG()"
        )
    pattern = None if isinstance(given, Closure) else given
    operator = given if isinstance(given, Closure) else FixedPattern(given.shape)
    solver, plan, own = method._krylov._solver(operator, pattern, (like, *arrays), 0)
    choice = solver.plain.preconditioner
    if isinstance(choice, BuiltIn):
        # A slightly larger diagonal keeps the set-up finite for a singular matrix.
        values = arrays[0] * (1 + epsilon(like) ** (2 / 3) * identity_on(pattern, like))
        own = [values, *(own or prepare(solver, plan, values))]
    return Lobpcg(*options, solver.plain), jax.lax.stop_gradient(own)
