"""What happens when a system is not solved."""

import dataclasses
import enum
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jax_sla._arguments import as_choice, as_flag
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
        nan = cls.NAN if as_flag("return_info", return_info) else cls.WARN
        named = {"nan": nan, "keep": cls.KEEP, "raise": cls.RAISE}
        return named[as_choice("on_failure", on_failure, *named)]

    @property
    def quiet(self) -> "Policy":
        """The one that fills in the same numbers, and leaves the report to its caller."""
        return Policy.KEEP if self is Policy.KEEP else Policy.NAN

    @property
    def fill(self) -> cpu.FailureFill:
        """What a kernel writes in the place of a failed solution."""
        if self is Policy.DERIVATIVE:
            return cpu.FailureFill.NAN_UNLESS_ZERO
        return cpu.FailureFill.LAST_ITERATE if self is Policy.KEEP else cpu.FailureFill.NAN


_WIDER = "float64, which needs jax_enable_x64"
_ADVICE = {
    Status.MAX_ITERATIONS: (
        "the tolerance was not reached, or the error could not be checked in the steps allowed; "
        "try a larger maxiter, a stronger preconditioner or a direct method. If A is singular, "
        "check that b is in its range"
    ),
    Status.BREAKDOWN: (
        "the iteration stalled or diverged. For a Krylov method, check that it suits the matrix "
        "(CG needs a positive definite one), that b is in the range of A, and that a function "
        "given as A is linear; or try a stronger preconditioner, or method='lu'. For a direct "
        f"method, try {_WIDER}; on a GPU it may have had no room to pivot, so try the CPU"
    ),
    Status.SINGULAR: (
        "the matrix is singular to working precision; look for a missing boundary condition or "
        f"constraint, give its null_space, or try {_WIDER}"
    ),
    Status.NOT_POSITIVE_DEFINITE: (
        "the matrix is not positive definite to working precision; try method='ldl' or 'lu'"
    ),
    Status.NOT_SYMMETRIC: (
        "the matrix is not symmetric (Hermitian, if complex), which Cholesky and LDL need. A "
        "boundary condition that replaces a row must clear its column too. Otherwise try "
        "method='lu', or LDL(hermitian=False) for a complex symmetric matrix"
    ),
    Status.NON_FINITE: (
        "A, b or x0 holds NaN or infinity, or x overflows; check the inputs. A matrix from "
        "`jacobian` is NaN if its pattern lacks an entry"
    ),
    Status.INVALID_INDEX: "a traced row or col lies outside the shape; indices run from 0",
    Status.ILL_CONDITIONED: (
        f"the solution is too sensitive to rounding to be found in this precision; try {_WIDER}, "
        "or a direct method in place of a Krylov one. If A is singular, b may lie outside its "
        "range; project it, or use method='lsmr'"
    ),
}
_NARROWED = (
    "the matrix was narrowed to single precision because jax_enable_x64 is off, so set that first. "
    "As it is, "
)
_NOT_FROM_ROUNDING = Status.NOT_SYMMETRIC, Status.NON_FINITE, Status.INVALID_INDEX


@dataclasses.dataclass(frozen=True)
class Wording:
    """What a report on a failure says, where the usual advice would mislead."""

    narrowed: bool = False  # whether the matrix came from wider numbers
    note: str = ""  # goes before the advice
    advice: tuple[tuple[Status, str], ...] = ()  # replaces the usual


USUAL = Wording()


@functools.cache
def _causes(wording: Wording) -> str:
    """A line for each status, empty for those that are ok."""
    advice, notes = _ADVICE | dict(wording.advice), wording.narrowed * _NARROWED + wording.note

    def line(status: Status) -> str:
        note = "" if status in _NOT_FROM_ROUNDING else notes
        return "" if status <= LAST_OK else f"{status.name}: {note}{advice[status]}"

    return "system" + "\n".join(map(line, Status))


def filled(x: jax.Array, status: jax.Array, b: jax.Array, policy: Policy) -> jax.Array:
    """`x`, with what the policy puts in the place of a failed solution. `status` is `[..., 1]`."""
    if policy is Policy.KEEP:
        return x
    is_spared = policy is Policy.DERIVATIVE and (b == 0).all(-1, keepdims=True)
    return jnp.where(status > LAST_OK, jnp.where(is_spared, 0, x * jnp.nan), x)


def raise_when_run(status: jax.Array, results: Any, wording: Wording = USUAL) -> Any:
    """`results`, made to depend on a check that fails the program if any system has failed."""
    return waiting_for(check_when_run(status, _causes(wording)), results)


def waiting_for(passed: jax.Array, results: Any) -> Any:
    """`results`, of which none can be used unless XLA keeps the check that gives `passed`."""
    return jax.tree.map(lambda each: jnp.where(passed, each, jnp.zeros_like(each)), results)


def report_now(status: npt.NDArray[np.int32], policy: Policy, wording: Wording = USUAL) -> None:
    """If a system has failed, raises, or warns at the caller's own line."""
    if not (message := cpu.describe_first_failure(status, _causes(wording))):
        return
    if policy is Policy.RAISE:
        raise SolveError(message)
    warn(f"{message} Failed solutions are NaN; pass return_info=True to handle this yourself.")
