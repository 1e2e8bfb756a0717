"""A Krylov method's options, with every default settled."""

import dataclasses

from jax_sla._native.extension import cpu
from jax_sla._solving.failure import Policy


@dataclasses.dataclass(frozen=True)
class Options:
    """The kernels' `KrylovOptions`, and the tolerance of derivatives."""

    recurrence: cpu.Recurrence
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

    @property
    def is_least_squares(self) -> bool:
        return self.recurrence in (cpu.Recurrence.LSQR, cpu.Recurrence.LSMR)

    @property
    def needs_symmetry(self) -> bool:
        return self.recurrence in (cpu.Recurrence.CG, cpu.Recurrence.MINRES)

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
