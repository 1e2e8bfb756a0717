"""Which of some ranges of rows share a row, in O(k log k), for NumPy or JAX arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def overlapping(starts: Any, stops: Any) -> Any:
    """For each range, whether it shares a row with another. An empty one shares none."""
    if not len(starts):
        return np.zeros(0, bool)
    xp: Any = np if isinstance(starts, np.ndarray) else jnp
    running_max: Any = np.maximum.accumulate if xp is np else jax.lax.cummax
    beyond = xp.full(1, np.iinfo(starts.dtype).max, starts.dtype)

    is_empty = stops <= starts
    starts, stops = xp.where(is_empty, beyond, starts), xp.where(is_empty, 0, stops)
    order = xp.argsort(starts, stable=True)
    starts, stops = starts[order], stops[order]
    reached = xp.concatenate([xp.zeros_like(beyond), running_max(stops)[:-1]])
    following = xp.concatenate([starts[1:], beyond])
    return ((starts < reached) | (stops > following))[xp.argsort(order)]
