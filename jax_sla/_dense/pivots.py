"""Which pivots are valid, on the host or on a device, and the errors for those that are not."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_numbers, check_integers, is_traced, on_host


def bad_lu_pivots(pivots: Any) -> Any:
    """Flags those that name no row."""
    return (pivots < 0) | (pivots >= pivots.shape[-1])


def opens_pair(pivots: Any) -> Any:
    """Flags the `hetrf` pivots that begin a block of order 2: every other negative one."""
    return (pivots < 0) & ((pivots < 0).cumsum(-1) % 2 == 1)


def bad_indefinite_pivots(pivots: Any) -> Any:
    """Flags those that name no row, and those that begin a block which the next does not end."""
    xp, n = pivots.__array_namespace__(), pivots.shape[-1]
    is_unmatched = (pivots != xp.roll(pivots, -1, -1)) | (xp.arange(n) == n - 1)
    return (pivots == 0) | (pivots < -n) | (pivots > n) | (opens_pair(pivots) & is_unmatched)


@dataclasses.dataclass(frozen=True)
class Convention:
    """The pivots of one factorisation."""

    source: str
    find_bad: Callable[[Any], Any]
    rule: str

    def checked(self, value: Any, factor_shape: tuple[int, ...]) -> Any:
        """`value` as integers `[..., n]`. Those that can be read now must be valid."""
        is_readable = not is_traced(value) and getattr(value, "is_fully_addressable", True)
        pivots: Any = on_host("pivots", value) if is_readable else as_numbers("pivots", value)
        n = factor_shape[-1]
        if pivots.shape[-1:] != (n,):
            raise ValueError(
                f"pivots has shape {pivots.shape}, but beside a factor of shape {factor_shape} it "
                f"must be [..., {n}]; pass what {self.source} returned"
            )
        check_integers("pivots", pivots)
        if not is_readable:
            return pivots
        if (is_bad := self.find_bad(pivots)).any():
            position = np.argwhere(is_bad)[0].tolist()
            raise ValueError(
                f"pivots{position} is {pivots[*position]}, but {self.rule.format(n=n, last=n - 1)}"
                f"; pass what {self.source} returned"
            )
        return value if isinstance(value, jax.Array) else pivots.astype(np.int32)


LU = Convention("getrf", bad_lu_pivots, "pivots run from 0 to {last}, unlike LAPACK's")
INDEFINITE = Convention(
    "hetrf", bad_indefinite_pivots, "pivots run from 1 to {n}, or from -1 to -{n} in equal pairs"
)
