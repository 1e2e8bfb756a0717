"""The spans of a call: which are invalid, and which rows those turn to NaN.

The functions work on one buffer, and their callers map them over the buffers. Only `check_bounds`
takes any shape.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._attention.problem import Problem, Side
from jax_sla._ragged.integers import INT32_MAX
from jax_sla._ragged.overlap import overlapping


class Spans(NamedTuple):
    """Each of the first four is `[buffers, sequences]`."""

    q_starts: jax.Array
    q_lengths: jax.Array
    kv_starts: jax.Array
    kv_lengths: jax.Array
    ids: jax.Array | None = None  # `[buffers, rows]`, if the spans come from segment ids


class Claims(NamedTuple):
    """The rows of a buffer that spans claim, whether or not they are valid."""

    starts: jax.Array
    lengths: jax.Array

    @property
    def stops(self) -> jax.Array:
        return self.starts + self.lengths


class Checked(NamedTuple):
    queries: Claims
    keys: Claims
    is_invalid: jax.Array  # for each sequence
    fails_all: jax.Array  # whether the whole buffer is to be NaN

    def of(self, side: Side) -> Claims:
        return self.queries if side is Side.QUERIES else self.keys


@functools.partial(jax.jit, static_argnums=0)  # so that its many callers share one trace
def check(problem: Problem, spans: Spans) -> Checked:
    if problem.has_segment_ids:  # we have made these spans ourselves
        claims = Claims(spans.q_starts, spans.q_lengths)
        return Checked(claims, claims, jnp.zeros(len(claims.starts), bool), jnp.bool(False))
    queries, keys, is_invalid = check_bounds(problem, spans)
    is_invalid |= overlapping(queries.starts, queries.stops)
    # An invalid sequence with no rows on one side could show no NaN there. Unless the caller is
    # told of it, and there are others to spare, all rows then get NaN.
    spares_others = problem.is_reported and len(is_invalid) > 1
    is_unseen = is_invalid & ((queries.lengths == 0) | (keys.lengths == 0))
    return Checked(queries, keys, is_invalid, is_unseen.any() & (not spares_others))


def check_bounds(problem: Problem, spans: Spans) -> tuple[Claims, Claims, jax.Array]:
    """The claims of queries and keys, and which sequences are invalid whatever the others are."""
    q_rows, kv_rows = map(problem.span_rows, Side)
    queries, bad_queries = _claims(spans.q_starts, spans.q_lengths, q_rows, problem.max_q_length)
    keys, bad_keys = _claims(spans.kv_starts, spans.kv_lengths, kv_rows, problem.max_kv_length)
    return queries, keys, bad_queries | bad_keys


def shares_keys(problem: Problem, spans: Spans) -> jax.Array:
    keys = check(problem, spans).keys
    return jnp.any(overlapping(keys.starts, keys.stops))


def spoiled_rows(
    problem: Problem, side: Side, spans: Spans, pages: jax.Array | None = None
) -> jax.Array:
    """For each stored row, whether it belongs to an invalid sequence, or to the gap after one."""
    checked, rows = check(problem, spans), problem.span_rows(side)
    own = checked.of(side)
    spoils = checked.is_invalid & (own.lengths > 0)
    if problem.pages and pages is not None:
        size, count = problem.pages.size, problem.kv_rows // problem.pages.size
        table = pages[: problem.pages.entries].reshape(len(spoils), -1 if len(spoils) else 0)
        is_page = (table >= 0) & (table < count)
        marks = jnp.zeros(count, bool).at[table].max(spoils[:, None] & is_page, mode="drop")
        has_no_page = jnp.any(spoils & ~is_page.any(1))
        return jnp.repeat(marks, size) | checked.fails_all | has_no_page
    starts = jnp.append(jnp.sort(jnp.where(own.lengths > 0, own.starts, rows)), rows)
    stops = starts[jnp.searchsorted(starts, own.stops)]
    steps = spoils.astype(np.int32)
    marks = jnp.zeros(rows + 1, np.int32).at[own.starts].add(steps).at[stops].subtract(steps)
    return (jnp.cumsum(marks[:-1]) > 0) | checked.fails_all


def without_invalid(problem: Problem, spans: Spans, is_used: jax.Array) -> Spans:
    """Empties the invalid spans, unless the caller has used a row that they spoil.

    So a caller who masks those rows gets finite gradients.
    """
    checked = check(problem, spans)
    is_felt = jnp.any(is_used & spoiled_rows(problem, Side.QUERIES, spans))
    spans = jax.tree.map(lambda each: jnp.where(is_felt | ~checked.is_invalid, each, 0), spans)
    # The gradient of the keys must then show NaN too, even if the sequence has none.
    fails_all = is_felt & jnp.any(checked.is_invalid & (checked.keys.lengths == 0))
    too_long = Spans(*2 * (jnp.int32(0), jnp.int32(INT32_MAX)))
    return jax.tree.map(lambda bad, each: jnp.where(fails_all, bad, each), too_long, spans)


def _claims(
    starts: jax.Array, lengths: jax.Array, rows: int, longest: int
) -> tuple[Claims, jax.Array]:
    first = jnp.clip(starts, 0, rows)
    claimed = jnp.clip(jnp.maximum(lengths, 0) + jnp.minimum(starts, 0), 0, rows - first)
    return Claims(first, claimed), (first != starts) | (claimed != lengths) | (lengths > longest)
