"""From an id for each row to spans. Rows with a negative id are padding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import check_integers, is_traced
from jax_sla._ragged.integers import as_integer_table


def as_segment_ids(name: str, value: Any) -> Any:
    """Integers that are equal where the given ones are, even if those are too wide for JAX."""
    if isinstance(value, jax.Array):
        check_integers(name, value)
        return value
    if is_traced(given := as_integer_table(name, value)):
        return given
    ranks = np.unique(given, return_inverse=True)[1].reshape(given.shape)
    return np.where(given < 0, -1, ranks).astype(np.int32)


def last_rows(ids: jax.Array) -> jax.Array:
    """For each row, the last one with its id, or -1 in padding. That is an id too, in int32."""
    rows = jnp.arange(len(ids), dtype=np.int32)
    in_order, order = jax.lax.sort((ids, rows), num_keys=1)
    is_last = (in_order != jnp.roll(in_order, -1)) | (rows == len(ids) - 1)
    last = jnp.zeros_like(rows).at[order].set(order[_next_true(is_last)], unique_indices=True)
    return jnp.where(ids < 0, -1, last)


def closed_lengths(last: jax.Array) -> jax.Array:
    """The length of the span that starts at each row, or 0, from `last_rows`.

    The spans are the shortest that hold all the rows of their ids. So only ids that interleave
    share one.
    """
    rows = jnp.arange(len(last), dtype=np.int32)
    ends_span = jax.lax.cummax(last) <= rows
    starts_span = jnp.roll(ends_span, 1) & (last >= 0)
    return jnp.where(starts_span, _next_true(ends_span) + 1 - rows, 0)


def interleaves(last: jax.Array) -> jax.Array:
    """Whether any id has rows that are not adjacent, from `last_rows`."""
    return jnp.any((last > jnp.arange(len(last), dtype=np.int32)) & (last != jnp.roll(last, -1)))


def runs(ids: jax.Array, most: int) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The starts and lengths of the first runs of equal ids, whether each one's id recurs, and
    the number of all runs."""
    last, rows = last_rows(ids), jnp.arange(len(ids), dtype=np.int32)
    starts_run = ((last != jnp.roll(last, 1)) | (rows == 0)) & (last >= 0)
    stops = _next_true((last != jnp.roll(last, -1)) | (rows == len(ids) - 1)) + 1
    (starts,) = jnp.nonzero(starts_run, size=most, fill_value=0)
    count = starts_run.sum()
    exists = jnp.arange(most) < count
    lengths = jnp.where(exists, stops[starts] - starts, 0)
    recurs = exists & (last[starts] >= stops[starts])
    return starts.astype(np.int32), lengths.astype(np.int32), recurs, count


def _next_true(flags: jax.Array) -> jax.Array:
    """For each position, the first one from there on whose flag is set."""
    positions = jnp.arange(len(flags), dtype=np.int32)
    return jax.lax.cummin(jnp.where(flags, positions, len(flags)), reverse=True)
