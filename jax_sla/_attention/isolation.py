"""Keeps a NaN in its own segment where segment ids interleave.

Such segments share blocks, and a weight of 0 would pass the NaN on. So a segment that holds one is
replaced by zeros, as is the padding, and its results by NaN.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jax_sla._attention import operands, passes
from jax_sla._attention.problem import PAIRS, Field, Problem, Stored
from jax_sla._ragged.segments import interleaves

_OF_QUERIES = "q", *passes.RESIDUALS, "d_out", "d_lse"


def run_isolated(
    problem: Problem,
    is_backward: bool,
    run: Callable[[Stored], Stored],
    stored: Stored,
    avoids_copies: bool = True,
) -> Stored:
    """`run(stored)`. To avoid copies where no ids interleave, the program holds `run` twice."""
    if not (problem.has_segment_ids and problem.q_rows):
        return run(stored)
    run = jax.jit(run)  # so that both uses share its trace and its kernels
    with_copies = functools.partial(_on_clean_rows, problem, is_backward, run)
    if not avoids_copies:
        return with_copies(stored)
    return jax.lax.cond(jax.vmap(interleaves)(stored["ids"]).any(), with_copies, run, stored)


def _on_clean_rows(
    problem: Problem, is_backward: bool, run: Callable[[Stored], Stored], stored: Stored
) -> Stored:
    ids, cleaned = stored["ids"], dict(stored)
    is_bad = jax.vmap(_whole_segments)(ids, _bad_rows(problem, is_backward, stored))
    read = (*passes.INPUTS, *_OF_QUERIES) if is_backward else passes.INPUTS
    for name, field in problem.arrays(*read).items():
        blank = jnp.inf if name == "excess" else 0  # as in a row that sees no key
        cleaned[name] = jnp.where(_spread(is_bad | (ids < 0), field), blank, stored[name])
    found = run(cleaned)
    return {
        name: jnp.where(_spread(is_bad, field), jnp.nan, found[name])
        for name, field in operands.results(problem, is_backward).items()
    }


def _bad_rows(problem: Problem, is_backward: bool, stored: Stored) -> jax.Array:
    """`[buffers, rows]`: which rows hold a number that is not finite and could reach another."""

    def is_bad(name: str) -> jax.Array:
        field = problem.field(name)
        whole = slice(None)
        used = stored[field.array][field.index(whole, whole, whole, slice(problem.head_dim))]
        axes = field.axes.replace("P", "")
        flags = ~jnp.isfinite(used).all([i for i, axis in enumerate(axes) if axis == "D"])
        if name in _OF_QUERIES:
            # A query that sees no key may hold anything.
            sees = stored["excess"] != jnp.inf
            flags &= sees if axes.index("H") == 1 else sees.mT
        return jnp.broadcast_to(flags.any(axes.index("H")), stored["ids"].shape)

    # In the forward pass the mask replaces scores, and so stops a NaN in a query or a key.
    names = ("k", "v", *_OF_QUERIES) if is_backward else ("v",)
    return jnp.stack(list(map(is_bad, names))).any(0)


def _whole_segments(ids: jax.Array, flags: jax.Array) -> jax.Array:
    """Each id is the index of a row, as `last_rows` gives it."""
    return jnp.zeros_like(flags).at[ids].max(flags & (ids >= 0))[ids] & (ids >= 0)


def _spread(flags: jax.Array, field: Field) -> jax.Array:
    """From `[buffers, rows]` to a shape that broadcasts against the field's array."""
    if field.axes != PAIRS:
        return jnp.expand_dims(flags, field.axes_within_row)
    queries, keys = (flags if n > 1 else flags.any(1, keepdims=True) for n in field.shape[1:])
    return queries[:, None, :, None] & keys[:, None, None, :]
