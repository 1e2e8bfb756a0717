"""The direct method for least squares, and the methods that `"auto"` and `null_space` stand for."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, as_system_dtype
from jax_sla._direct.methods import LDL, Direct
from jax_sla._direct.solver import factor_fits
from jax_sla._krylov.methods import LSMR, Krylov
from jax_sla._matrix.algebra import with_diagonal
from jax_sla._matrix.operators import FixedPattern, Operator
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._method import Method
from jax_sla._native.batches import align, broadcasts_to, flatten, unflatten
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._pseudoinverse.augmented import AugmentedSolver, augmented_pattern
from jax_sla._pseudoinverse.fallback import FallbackSolver
from jax_sla._pseudoinverse.null_space import NullSpaceSolver


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmented(Method):
    """A direct method for least squares at full rank, by an LDL factor of the augmented system.

    It minimises `|b - A x|` for a tall matrix, and finds the shortest solution for a wide one.

    Attributes:
        implementation: As for `LDL`.
    """

    implementation: str = "auto"
    _takes_any_shape = True

    def __post_init__(self) -> None:
        LDL(implementation=self.implementation)

    def _solver(
        self, operator: Operator, pattern: Pattern | None, *_: Any
    ) -> tuple[Any, Table, list[jax.Array]]:
        if pattern is None or not isinstance(operator, FixedPattern):
            raise TypeError(
                "Augmented needs a matrix with concrete indices, not a function or traced ones; "
                "use 'lsmr'"
            )
        k, ldl = augmented_pattern(pattern), LDL(implementation=self.implementation)
        square = ldl._square_solver(FixedPattern(k.shape), k)
        return AugmentedSolver(operator, pattern, square), square.task.plan, []

    def _state_as(self, dtype: np.dtype, state: Sequence[jax.Array]) -> list[jax.Array]:
        return LDL()._state_as(dtype, state)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentedOrLSMR(Augmented):
    """`Augmented` where its factor fits and the rank is full, and otherwise LSMR."""

    lsmr: LSMR = dataclasses.field(default_factory=LSMR)
    _takes_guess = True

    def _solver(
        self, operator: Operator, pattern: Pattern | None, *rest: Any
    ) -> tuple[Any, Table, list[jax.Array]]:
        krylov = self.lsmr._solver(operator, pattern, *rest)
        if pattern is None or 0 in pattern.shape or not _augmented_factor_fits(pattern):
            return krylov
        direct, plan, _ = super()._solver(operator, pattern)
        return FallbackSolver(direct, krylov[0]), plan, []


def _augmented_factor_fits(pattern: Pattern) -> bool:
    try:
        return factor_fits(cpu.Structure.HERMITIAN, augmented_pattern(pattern))
    except TooLargeError:
        return False


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WithNullSpace(Method):
    """A square method, for matrices whose null space is spanned by `basis[..., k, n]`."""

    method: Direct | Krylov
    basis: jax.Array
    _takes_guess = True
    _note = "check that null_space is complete, and that both A and A.H take it to zero. Otherwise "

    @staticmethod
    def around(method: Method, null_space: Any, batch: tuple[int, ...], shape: Any) -> Method:
        """Checks the argument `null_space`, for matrices of this batch shape and shape."""
        if null_space is None:
            return method
        if shape[0] != shape[1]:
            raise ValueError(f"A has shape {shape}, but null_space needs a square matrix")
        if method._takes_any_shape or not isinstance(method, Direct | Krylov):
            raise ValueError(
                f"method is {type(method).__name__}, but null_space needs a method for square "
                "matrices, such as 'lu' or 'cg'. 'lsmr' finds the same answer without it."
            )
        given, n = as_numbers("null_space", null_space), shape[0]
        basis = given[None] if given.ndim < 2 else given.mT
        if basis.ndim < 2 or basis.shape[-1] != n or basis.shape[-2] > n:
            raise ValueError(
                f"null_space has shape {given.shape}, but must be [{n}] or [{n}, k], with one "
                "vector in each column"
            )
        if not broadcasts_to(basis.shape[:-2], batch):
            raise ValueError(
                f"null_space has batch shape {basis.shape[:-2]}, which does not broadcast to the "
                f"matrix's {batch}"
            )
        return WithNullSpace(method, basis) if basis.size else method

    def for_each_of(self, values: jax.Array) -> "WithNullSpace":
        """With the batch axes of these values, which every array of a `Factor` has."""
        flat = align([flatten(self.basis, 2), values], vectors=1, joint_matrices=False)[0]
        return WithNullSpace(self.method, unflatten(flat, self.basis.shape[-2:]))

    def _solver(
        self, operator: Operator, pattern: Pattern | None, operands: Any, _: int
    ) -> tuple[NullSpaceSolver, Table, list[jax.Array]]:
        method = self.method
        basis = flatten(as_system_dtype("null_space", self.basis, operands[0].dtype), 2)
        if isinstance(method, Krylov):
            own, plan, arrays = method._solver(operator, pattern, operands, 0)
            strict = dataclasses.replace(method, rtol=None, atol=None, maxiter=None)
            options = strict._solver(operator, pattern, operands, 0)[0].plain.options
            checking = dataclasses.replace(
                own, plain=dataclasses.replace(own.plain, options=options)
            )
            given_count = operator.array_count + 1 + len(arrays)
            return NullSpaceSolver(pattern, own, checking, given_count), plan, [basis, *arrays]
        pinned = pattern and with_diagonal(pattern)
        spare = pinned.nnz - pattern.nnz if pinned and pattern else 0
        direct = method._square_solver(operator, pinned, spare)
        return NullSpaceSolver(pattern, direct, direct, 2), direct.task.plan, [basis]

    def _state_as(self, dtype: np.dtype, state: Sequence[jax.Array]) -> list[jax.Array]:
        own = [as_dtype(each, dtype) for each in state[:2]]
        return [*own, *self.method._state_as(dtype, state[2:])]

    def __repr__(self) -> str:
        return f"{self.method}, null_space=..."
