"""The direct methods that users choose from."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_choice, as_flag
from jax_sla._direct.solver import IMPLEMENTATIONS, DirectSolver, direct_solver
from jax_sla._matrix.operators import Closure, Operator
from jax_sla._matrix.pattern import Pattern, Table
from jax_sla._method import Method
from jax_sla._native.extension import cpu
from jax_sla._native.implementation import names_in


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Direct(Method):
    """The option of every direct method.

    Attributes:
        implementation: `"auto"` chooses from size, batch and fill. `"sparse"` is always our own
            kernel for batches, `"blocked"` the CPU's for large systems, and `"dense"` the dense
            routines. `"cudss"` needs an NVIDIA GPU and cuDSS, and `"rocsolver"` an AMD GPU.
    """

    implementation: str = "auto"

    def __post_init__(self) -> None:
        as_choice("implementation", self.implementation, *names_in(IMPLEMENTATIONS))

    @property
    @abc.abstractmethod
    def _structure(self) -> cpu.Structure:
        """What the factorisation assumes of the matrix, and checks."""

    def _solver(
        self, operator: Operator, pattern: Pattern | None, *_: Any
    ) -> tuple[DirectSolver, Table, list[jax.Array]]:
        solver = self._square_solver(operator, pattern)
        return solver, solver.task.plan, []

    def _square_solver(
        self, operator: Operator, pattern: Pattern | None, spare: int = 0
    ) -> DirectSolver:
        if isinstance(operator, Closure):
            raise TypeError(
                f"A is a function, but {type(self).__name__} needs the entries of a matrix; use a "
                "Krylov method such as 'cg' or 'gmres'"
            )
        return direct_solver(self._structure, self.implementation, operator, pattern, spare)

    def _state_as(self, dtype: np.dtype, state: Sequence[jax.Array]) -> list[jax.Array]:
        """The tag is integers, even if a caller has cast all of a `Factor`'s leaves alike."""
        tags = [tag if tag.dtype == np.int32 else tag.real.astype(np.int32) for tag in state[1:]]
        return super()._state_as(dtype, state[:1]) + tags

    def __repr__(self) -> str:
        shown = (
            f"{name}={value!r}" for name, value in sorted(vars(self).items()) if value != "auto"
        )
        return f"{type(self).__name__}({', '.join(shown)})"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class LU(Direct):
    """For any square matrix."""

    _structure = cpu.Structure.GENERAL


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Cholesky(Direct):
    """For symmetric or Hermitian positive definite matrices, given whole. Half the work of LU."""

    _structure = cpu.Structure.POSITIVE_DEFINITE


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class LDL(Direct):
    """For symmetric or Hermitian matrices that may be indefinite, given whole.

    Attributes:
        hermitian: True if `A` equals `A.H`, and False if it equals `A.T`. Real matrices do both.
    """

    hermitian: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        as_flag("hermitian", self.hermitian)

    @property
    def _structure(self) -> cpu.Structure:
        return cpu.Structure.HERMITIAN if self.hermitian else cpu.Structure.SYMMETRIC
