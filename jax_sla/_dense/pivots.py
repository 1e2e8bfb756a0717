"""Which pivots are valid, for arrays on the host and on a device alike."""

from typing import Any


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
