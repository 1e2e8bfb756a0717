"""What is known of an array in a jaxpr: its numbers, the inputs that it depends on, or nothing."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_sla._jacobian.dependence.sets import Sets, Shape, union


@dataclasses.dataclass(frozen=True, eq=False)
class Known:
    """An array that is the same for every `x` and every traced parameter."""

    array: np.ndarray
    # Compiled code rounds in its own way, so a zero that comes from cancellation may not recur.
    has_exact_zeros: bool = True


@dataclasses.dataclass(frozen=True, eq=False)
class PartlyKnown:
    """Integers, such as indices that pair the known number of a batch member with a pivot."""

    array: np.ndarray  # 0 where it is not known
    is_known: np.ndarray


# None is an array of unknown numbers that depend on no input.
Value = Sets | Known | PartlyKnown | None


def constant(array: Any) -> Known | None:
    """The value of something that a function closes over."""
    if isinstance(array, jax.core.Tracer) or not getattr(array, "is_fully_addressable", True):
        return None
    kind = jax.typeof(array)
    return Known(np.asarray(array, kind.dtype)) if holds_numbers(kind) else None


def literal(variable: Any) -> Known | None:
    kind = variable.aval
    return Known(np.asarray(variable.val, kind.dtype)) if holds_numbers(kind) else None


def holds_numbers(kind: Any) -> bool:
    """Whether this is the type of an array, and not of a random key or an integer's tangent."""
    dtype = kind.dtype if isinstance(kind, jax.core.ShapedArray) else None
    return isinstance(dtype, np.dtype) and dtype != jax.dtypes.float0


def sets_of(value: Value) -> Sets | None:
    return value if isinstance(value, Sets) else None


def partly_known(value: Value, kind: Any) -> PartlyKnown:
    """Any integers of this type, in the one form."""
    if isinstance(value, PartlyKnown):
        return value
    array = value.array if isinstance(value, Known) else np.zeros(kind.shape, kind.dtype)
    return PartlyKnown(array, np.broadcast_to(isinstance(value, Known), kind.shape))


def nonzeros(value: Value) -> np.ndarray | None:
    """Where a factor can be nonzero, or None for everywhere.

    One that is zero throughout is most likely a parameter or a field at its starting value, and the
    pattern should outlast that.
    """
    if not isinstance(value, Known) or not value.has_exact_zeros:
        return None
    mask = value.array != 0
    return mask if mask.any() and not mask.all() else None


def either(values: Sequence[Value], shape: Shape) -> Value:
    """An array that may be any of these."""
    first = values[0]
    if isinstance(first, Known) and all(value is first for value in values):
        return first
    return union(map(sets_of, values), shape)
