"""What happens when a system is not solved."""

import enum
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jax_sla._arguments import as_choice
from jax_sla._native.extension import cpu
from jax_sla._native.status_check import check_when_run
from jax_sla._native.warning import warn
from jax_sla._status import LAST_OK, SolveError, Status

OnFailure = Literal["nan", "keep", "raise"]


class Policy(enum.Enum):
    """The caller's `on_failure`, and two variants of `"nan"`."""

    NAN = enum.auto()
    KEEP = enum.auto()
    RAISE = enum.auto()
    WARN = enum.auto()  # and a warning, outside jit
    DERIVATIVE = enum.auto()  # but zero for a zero right-hand side, such as a masked cotangent

    @classmethod
    def of(cls, on_failure: Any, return_info: bool) -> "Policy":
        """The policy for these arguments of `solve`."""
        named = {"nan": cls.NAN if return_info else cls.WARN, "keep": cls.KEEP, "raise": cls.RAISE}
        return named[as_choice("on_failure", on_failure, *named)]

    @property
    def fill(self) -> int:
        """The kernels' `FailureFill`."""
        return {Policy.KEEP: 1, Policy.DERIVATIVE: 2}.get(self, 0)


_ADVICE = {
    Status.MAX_ITERATIONS: (
        "the tolerance was not reached; try a larger maxiter, a stronger preconditioner or a "
        "direct method"
    ),
    Status.BREAKDOWN: (
        "the iteration could make no progress; check that the method suits the matrix, or try "
        "method='lu' or a wider dtype. A direct method on a GPU may have had no room to pivot; try "
        "implementation='dense' or the CPU"
    ),
    Status.SINGULAR: (
        "the matrix is singular to working precision; look for a missing boundary condition or "
        "constraint, or try a wider dtype"
    ),
    Status.NOT_POSITIVE_DEFINITE: "the matrix is not positive definite; try method='ldl'",
    Status.NOT_SYMMETRIC: (
        "the matrix is not symmetric (Hermitian, if complex); try method='lu', or "
        "LDL(hermitian=False) for a complex symmetric one"
    ),
    Status.NON_FINITE: "A, b or x0 holds NaN or infinity, or x overflows; check the inputs",
    Status.INVALID_INDEX: "a traced row or col lies outside the shape; indices run from 0",
    Status.ILL_CONDITIONED: (
        "the solution is too sensitive to rounding to be found in this precision; try a wider "
        "dtype, or a direct method in place of a Krylov one"
    ),
}
# A line for each status, empty for those that are ok.
_CAUSES = "system" + "\n".join(
    "" if status <= LAST_OK else f"{status.name}: {_ADVICE[status]}" for status in Status
)


def raise_when_run(status: jax.Array, results: Any) -> Any:
    """`results`, made to depend on a check that fails the program if any system has failed."""
    return waiting_for(check_when_run(status, _CAUSES), results)


def waiting_for(passed: jax.Array, results: Any) -> Any:
    """`results`, of which none can be used unless XLA keeps the check that gives `passed`."""
    return jax.tree.map(lambda each: jnp.where(passed, each, jnp.zeros_like(each)), results)


def report_now(status: npt.NDArray[np.int32], policy: Policy) -> None:
    """If a system has failed, raises, or warns at the caller's own line."""
    if not (message := cpu.describe_first_failure(status, _CAUSES)):
        return
    if policy is Policy.RAISE:
        raise SolveError(message)
    warn(f"{message} Failed solutions are NaN; pass return_info=True to handle this yourself.")
