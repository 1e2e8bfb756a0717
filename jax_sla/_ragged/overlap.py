"""Which of some ranges of rows share a row, in O(k log k), for NumPy or JAX arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def overlapping(starts: Any, stops: Any, is_exclusive: Any = None) -> Any:
    """For each range, whether it shares a row with another. An empty one shares none.

    With `is_exclusive`, a shared row counts only if that holds for either range.
    """
    if not len(starts):
        return np.zeros(0, bool)
    xp: Any = np if isinstance(starts, np.ndarray) else jnp
    running_max: Any = np.maximum.accumulate if xp is np else jax.lax.cummax
    beyond = xp.full(1, np.iinfo(starts.dtype).max, starts.dtype)

    is_empty = stops <= starts
    starts, stops = xp.where(is_empty, beyond, starts), xp.where(is_empty, 0, stops)
    order = xp.argsort(starts, stable=True)
    starts, stops = starts[order], stops[order]

    def meets(their_stops: Any, next_starts: Any) -> Any:
        reached = xp.concatenate([xp.zeros_like(beyond), running_max(their_stops)[:-1]])
        return (starts < reached) | (stops > xp.concatenate([next_starts[1:], beyond]))

    found = meets(stops, starts)
    if is_exclusive is not None:
        is_exclusive = is_exclusive[order]
        next_exclusive = -running_max(-xp.where(is_exclusive, starts, beyond)[::-1])[::-1]
        found &= is_exclusive | meets(xp.where(is_exclusive, stops, 0), next_exclusive)
    if xp is jnp:
        return jnp.zeros_like(found).at[order].set(found, unique_indices=True)
    found[order] = found.copy()
    return found
