"""A Krylov method's options, with every default settled."""

import dataclasses
import enum

import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov import methods
from jax_sla._matrix.operators import Shape
from jax_sla._solving.failure import Policy


class Recurrence(enum.IntEnum):
    """The kernels' `Recurrence`."""

    CG = 0
    BICGSTAB = 1
    GMRES = 2
    MINRES = 3
    LSQR = 4
    LSMR = 5


_RECURRENCES = {
    methods.CG: Recurrence.CG,
    methods.BiCGStab: Recurrence.BICGSTAB,
    methods.GMRES: Recurrence.GMRES,
    methods.MINRES: Recurrence.MINRES,
    methods.LSQR: Recurrence.LSQR,
    methods.LSMR: Recurrence.LSMR,
}


@dataclasses.dataclass(frozen=True)
class Options:
    """The kernels' `KrylovOptions`, and the tolerance of derivatives."""

    recurrence: Recurrence
    rtol: float
    atol: float
    derivative_rtol: float
    derivatives_check_error: bool
    max_iterations: int
    restart: int
    damping_rows: int  # the last rows of A, which the reported residual leaves out
    checks_error: bool  # as with the default tolerances
    parts: int = 1  # that the pattern is known to fall into, apart from single nodes
    is_derivative: bool = False

    @classmethod
    def of(
        cls, method: methods.Krylov, shape: Shape, dtype: np.dtype, damping_rows: int
    ) -> "Options":
        default_rtol = tolerances(dtype).default_residual
        has_neither = method.rtol is None and method.atol is None
        default_iterations = min(max(500, 10 * max(shape)), 2**31 - 1)
        return cls(
            next(each for kind, each in _RECURRENCES.items() if isinstance(method, kind)),
            default_rtol if has_neither else method.rtol or 0.0,
            method.atol or 0.0,
            # A cotangent seldom lies in the range, which costs a factor of the condition number.
            method.rtol / (1 if shape[0] == shape[1] else 100) if method.rtol else default_rtol,
            not method.rtol,
            default_iterations if method.maxiter is None else method.maxiter,
            max(1, min(getattr(method, "restart", 1), shape[0])),
            damping_rows,
            has_neither,
        )

    @property
    def is_least_squares(self) -> bool:
        return self.recurrence in (Recurrence.LSQR, Recurrence.LSMR)

    @property
    def needs_symmetry(self) -> bool:
        return self.recurrence in (Recurrence.CG, Recurrence.MINRES)

    @property
    def checks_symmetry(self) -> bool:
        """A caller who gives a tolerance sees a failure, but would not see that of a derivative."""
        return self.needs_symmetry and (self.checks_error or self.is_derivative)

    @property
    def checking_steps(self) -> int:
        """For the search for the rank, and again for all that follows the residual's tolerance."""
        return 2 * min(max(self.max_iterations, 100), 2**28)

    def under(self, policy: Policy) -> "Options":
        """A derivative's solve has no absolute tolerance, so that it is linear in its scale."""
        if policy is not Policy.DERIVATIVE:
            return self
        rtol, checks_error = self.derivative_rtol, self.derivatives_check_error
        return dataclasses.replace(
            self, rtol=rtol, atol=0.0, checks_error=checks_error, is_derivative=True
        )
