"""What a direct method asks for, on one pattern."""

import dataclasses
import enum
from typing import Any

import numpy as np

from jax_sla._direct.methods import LDL, LIBRARIES, Cholesky, Direct
from jax_sla._matrix.analysis import Kernels, direct_plan
from jax_sla._matrix.operators import Shape
from jax_sla._matrix.pattern import NO_TABLE, Pattern, Table
from jax_sla._native.extension import TooLargeError, cpu

_VERDICT_SIZE = 3  # two condition estimates and a status


class Structure(enum.IntEnum):
    """The kernels' `Structure`."""

    GENERAL = 0
    SYMMETRIC = 1
    HERMITIAN = 2
    POSITIVE_DEFINITE = 3


@dataclasses.dataclass(frozen=True)
class Factorisation:
    """`pattern` is None if the indices are traced."""

    method: Direct
    shape: Shape
    pattern: Pattern | None

    @property
    def structure(self) -> Structure:
        if isinstance(self.method, LDL):
            return Structure.HERMITIAN if self.method.hermitian else Structure.SYMMETRIC
        is_definite = isinstance(self.method, Cholesky)
        return Structure.POSITIVE_DEFINITE if is_definite else Structure.GENERAL

    @property
    def analysis(self) -> tuple[Any, bool, Kernels]:
        """The arguments of `direct_plan`."""
        named = {"auto": Kernels.BEST, "dense": Kernels.DENSE, "blocked": Kernels.BLOCKED}
        kernels = named.get(self.method.implementation, Kernels.LANES)
        return self.pattern, self.structure != Structure.GENERAL, kernels

    @property
    def plan(self) -> Table:
        return NO_TABLE if self.pattern is None else direct_plan(*self.analysis)

    @property
    def is_dense(self) -> bool:
        return cpu.describe_plan(self.plan)[0]

    @property
    def is_blocked(self) -> bool:
        return cpu.describe_plan(self.plan)[1]

    @property
    def multiply_adds(self) -> float:
        """For one triangle of a factor that is not dense."""
        return cpu.describe_plan(self.plan)[2]

    @property
    def stored_size(self) -> int:
        """The numbers in one member's factor, and in the verdict on it."""
        return cpu.stored_factor_size(self.plan, self.structure)

    @property
    def triangle_size(self) -> float:
        return (self.stored_size - _VERDICT_SIZE) / (
            2 if self.structure == Structure.GENERAL else 1
        )

    @property
    def for_lanes(self) -> "Factorisation":
        """The same order of pivots, in the layout that a GPU's kernel has too. It is no larger."""
        return self.implemented("sparse")

    def implemented(self, implementation: Any) -> "Factorisation":
        method = dataclasses.replace(self.method, implementation=implementation)
        return dataclasses.replace(self, method=method)

    @property
    def can_be_stored(self) -> bool:
        """Traced indices leave the size of a factor open, and a library keeps its own."""
        return self.pattern is not None and self.method.implementation not in LIBRARIES

    def refuse_if_too_large(self, dtype: np.dtype) -> None:
        """For a CPU. The analysis has done so only for the narrowest dtype."""
        size, limit = self.stored_size * dtype.itemsize, cpu.memory_limit() / 2
        if size > limit:
            raise TooLargeError(
                f"one factor of this pattern needs {size:.3g} bytes in {dtype}, and the limit is "
                f'{limit:.3g}; use a Krylov method, such as CG with the preconditioner "amg"'
            )
