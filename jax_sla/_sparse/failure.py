"""What happens when a system is not solved."""

import enum
import inspect
import warnings
from typing import Any

import numpy as np

from jax_sla._status import LAST_OK, SolveError, SolveWarning, Status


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
        if not isinstance(on_failure, str) or on_failure not in named:
            raise ValueError(f"on_failure is {on_failure!r}; use 'nan', 'keep' or 'raise'")
        return named[on_failure]

    @property
    def fill(self) -> int:
        """The kernels' `FailureFill`."""
        return {Policy.KEEP: 1, Policy.DERIVATIVE: 2}.get(self, 0)


_ADVICE = {
    Status.BREAKDOWN: "refinement did not reach a small backward error; try a wider dtype",
    Status.SINGULAR: (
        "the matrix is singular to working precision; look for a missing boundary condition or "
        "constraint, or try a wider dtype"
    ),
    Status.NOT_POSITIVE_DEFINITE: "the matrix is not positive definite; try method='ldl'",
    Status.NOT_SYMMETRIC: (
        "the matrix is not symmetric (Hermitian, if complex); try method='lu', or "
        "LDL(hermitian=False) for a complex symmetric one"
    ),
    Status.NON_FINITE: "A or b holds NaN or infinity, or x overflows; check the inputs",
}


def describe_failures(status: Any) -> str | None:
    """Names the first failed system and its cause, or returns None if there is none."""
    status = np.asarray(status)
    failed = np.argwhere(status > LAST_OK)
    if not len(failed):
        return None
    index = tuple(failed[0].tolist())
    cause = Status(status[index])
    which = f"system {index[0] if len(index) == 1 else index}" if index else "the system"
    others = f" {len(failed)} of {status.size} systems failed." if len(failed) > 1 else ""
    return f"{which} failed with {cause.name}: {_ADVICE[cause]}.{others}"


def raise_on_failure(status: Any) -> np.bool_:
    """Returns True, for results to depend on, unless a system has failed."""
    if message := describe_failures(status):
        raise SolveError(message)
    return np.True_


def warn_on_failure(status: Any) -> None:
    """Warns, at the caller's own line, if a system has failed."""
    if not (message := describe_failures(status)):
        return
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("jax", "jax_sla"):
        level, frame = level + 1, frame.f_back
    advice = "Failed solutions are NaN; pass return_info=True to handle this yourself."
    warnings.warn(f"{message} {advice}", SolveWarning, stacklevel=level)
