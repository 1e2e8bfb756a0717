"""What a solve reports."""

import dataclasses
import enum
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import is_traced


class Status(enum.IntEnum):
    """The outcome for one system. `SUCCESS` and `PRECISION_LIMIT` count as ok."""

    SUCCESS = 0
    PRECISION_LIMIT = 1
    MAX_ITERATIONS = 2
    BREAKDOWN = 3
    SINGULAR = 4
    NOT_POSITIVE_DEFINITE = 5
    NOT_SYMMETRIC = 6
    NON_FINITE = 7
    INVALID_INDEX = 8
    ILL_CONDITIONED = 9

    @classmethod
    def _missing_(cls, value: Any) -> "Status | None":
        """So that `Status(info.status[i])` works: an array is no key for the enum's own look-up."""
        is_scalar = isinstance(value, jax.Array | np.ndarray) and value.shape == ()
        return cls(value.item()) if is_scalar else None


# Statuses above this one are failures.
LAST_OK = int(Status.PRECISION_LIMIT)


def first_status(*findings: tuple[jax.Array, Status | jax.Array]) -> jax.Array:
    """The status of the first finding that holds, or SUCCESS."""
    status = jnp.int32(Status.SUCCESS)
    for holds, cause in reversed(findings):
        status = jnp.where(holds, jnp.int32(cause), status)
    return status


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class SolveInfo:
    """A report with one entry for each system: the shape of `x` without its `n` axis.

    Indexing it gives the report on some of the systems, and printing it gives a summary.

    Attributes:
        status: A `Status`, as int32.
        iterations: The steps of a Krylov method, or of a direct method's refinement.
        residual: The true `|b - A x| / |b|` of the last iterate, in the 2-norm.
        pivoted: Whether the system left the fast path for a factorisation with pivoting.
        error: An estimate of the error of `x`, relative to its largest magnitude. It is infinite
            where nothing was estimated.
    """

    status: jax.Array
    iterations: jax.Array
    residual: jax.Array
    pivoted: jax.Array
    error: jax.Array

    @property
    def ok(self) -> jax.Array:
        """Whether each system was solved."""
        return self.status <= LAST_OK

    def __getitem__(self, index: Any) -> "SolveInfo":
        return jax.tree.map(lambda field: field[index], self)

    def __len__(self) -> int:
        return len(self.status)

    def __iter__(self) -> Iterator["SolveInfo"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("a SolveInfo has no truth value; use info.ok.all()")

    def __repr__(self) -> str:
        if not all(map(_is_readable, vars(self).values())):
            return f"SolveInfo({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"
        status, iterations, residual, pivoted, error = map(np.asarray, vars(self).values())
        names = {member.value: member.name for member in Status}
        tally = (
            f"{count} {names.get(code, code)}"
            for code, count in zip(*np.unique(status, return_counts=True), strict=True)
        )
        return (
            f"SolveInfo(shape {status.shape}: {', '.join(tally)}; iterations <= {iterations.max()}"
            f", residual <= {np.fmax.reduce(residual, None):.1e}, error <= {error.max():.1e}"
            f", {pivoted.sum()} pivoted)"
        )


def _is_readable(field: Any) -> bool:
    """Whether there are numbers to show: not a tracer, a placeholder or another host's data."""
    if not isinstance(field, jax.Array | np.ndarray | np.generic) or is_traced(field):
        return False
    return field.size > 0 and getattr(field, "is_fully_addressable", True)


class SolveError(RuntimeError):
    """A system failed under `on_failure="raise"`. Inside jit, JAX raises its own `RuntimeError`."""


class SolveWarning(RuntimeWarning):
    """A system failed outside jit, or a compiled program met a fault that NaN does not explain."""
