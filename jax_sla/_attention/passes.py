"""The arithmetic of attention on one tile, shared by all implementations.

With weights `p = softmax(logits)` and `out = p v`, the cotangents are

    d_v = p^T d_out,   d_logits = p (d_out v^T - delta),   delta = sum(d_out out) - d_lse.

The backward passes recompute `p` from the log-sum-exp. That is kept in two parts, the `peak` score
and the base-2 `excess` over it, since their sum would round the excess away under large logits.
An infinite excess marks a row from which a mask, a bias or the segment ids hide every key.

Where tiles run in parallel, queries and keys have a backward pass each, so that nothing is added
atomically and results repeat exactly. Where they run in turn, one pass does both. That is less
work, and it computes its scores by the same products as the forward pass. This matters because XLA
rounds products of different shapes differently, which large logits would magnify.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._attention.modifiers import distances, dropped, modified, of_queries
from jax_sla._attention.problem import Problem, Side, Stored
from jax_sla._attention.workspace import Block, Workspace

Arrays = tuple[jax.Array, ...]


@dataclasses.dataclass(frozen=True)
class Pass:
    name: str
    side: Side
    reads: tuple[str, ...] = dataclasses.field(compare=False)
    writes: tuple[str, ...] = dataclasses.field(compare=False)
    body: Callable[..., Any]  # from a workspace to what it writes
    # Sums over tiles, which the body takes and returns last.
    adds: tuple[str, ...] = dataclasses.field(default=(), compare=False)

    def with_options(self, problem: Problem) -> "Pass":
        """An equal pass, which also lists the fields that the problem's options bring."""
        wanted = problem.differentiates if self.body is _backward_over_queries else ()
        return dataclasses.replace(
            self,
            reads=self.reads + problem.extras,
            writes=self.writes + ("d_slopes",) * ("slopes" in wanted),
            adds=self.adds + ("d_bias",) * ("bias" in wanted),
        )


def _forward(space: Workspace) -> Arrays:
    logits, dtype = space.problem.logits, space.problem.accumulator
    q = space.load("q")

    def absorb(state: Arrays, block: Block) -> Arrays:
        old_peak, total, weighted = state
        scores = modified(space, block, logits.scores(space.pair(q, block.load("k"))))
        peak = jnp.maximum(old_peak, scores.max(-1))
        weights = jnp.exp2(logits.exponent(scores, peak[..., None]))
        decay = jnp.exp2(logits.exponent(old_peak, peak))
        total, weighted = decay * total + weights.sum(-1), decay[..., None] * weighted
        return peak, total, space.mix(dropped(space, block, weights), block.load("v"), weighted)

    # A finite start, so that a block in which a row sees nothing gives weights of 0, not NaN.
    lowest = jnp.full(q.shape[:-1], jnp.finfo(dtype).min, dtype)
    start: Arrays = lowest, jnp.zeros_like(lowest), space.zeros_like(q)
    peak, total, weighted = space.sweep(absorb, start)
    excess = jnp.log2(total)
    out, lse = weighted / total[..., None], logits.unit * peak + math.log(2) * excess
    if space.problem.may_hide_rows:
        is_hidden = total == 0
        out, excess = jnp.where(is_hidden[..., None], 0, out), jnp.where(is_hidden, jnp.inf, excess)
    return out, lse, peak, excess


def _backward_over_queries(space: Workspace, sums: Stored | None = None) -> tuple[Any, ...]:
    """Gives `d_q`, and `delta` for the pass over keys; or else it adds to the keys' `sums`."""
    problem = space.problem
    logits, dtype = problem.logits, problem.accumulator
    q, d_out = space.load("q"), space.load("d_out")
    peak, excess = space.load("peak"), space.load("excess")
    # Rows without a key have weights of 0, which would still pass on their NaN.
    needs_guard = sums is not None or problem.may_hide_rows
    if needs_guard:
        sees = space.has_partner() & (excess != jnp.inf)
        if not space.has_zeroed_hidden_rows:
            q, d_out = (jnp.where(sees[..., None], x, 0) for x in (q, d_out))
        excess = jnp.where(sees, excess, jnp.inf)

    def recomputed(block: Block, k: jax.Array) -> Arrays:
        """The scores, the weights and their cotangents."""
        scores = logits.scores(space.pair(q, k))
        statistics = space.by_row(peak), space.by_row(excess)
        weights = _weights(space, modified(space, block, scores), *statistics)
        return scores, weights, dropped(space, block, space.pair(d_out, block.load("v")))

    def add_to_delta(delta: jax.Array, block: Block) -> jax.Array:
        _, weights, d_weights = recomputed(block, block.load("k"))
        return delta + (weights * d_weights).sum(-1)

    if space.has_precise_output:
        delta = (d_out * space.load("out")).sum(-1)
    else:
        # A row of `d_logits` must sum to 0, or the mean of the keys enters `d_q`. An output in half
        # precision is too coarse for that, so this takes a sweep of its own.
        delta = space.sweep(add_to_delta, jnp.zeros(q.shape[:-1], dtype))
    delta -= space.load("d_lse")
    if needs_guard:
        delta = jnp.where(sees, delta, 0)

    def absorb(state: tuple[Any, ...], block: Block) -> tuple[Any, ...]:
        d_q, d_slopes, sums = state
        k = block.load("k")
        scores, weights, d_weights = recomputed(block, k)
        d_logits = weights * (d_weights - delta[..., None])
        d_products = logits.pull_back(d_logits, scores)
        if sums is not None:
            sums = block.add(sums, "d_v", space.mix(dropped(space, block, weights).mT, d_out))
            sums = block.add(sums, "d_k", logits.scale * space.mix(d_products.mT, q))
        if "bias" in problem.differentiates:
            sums = block.add(sums, "d_bias", d_logits)
        d_slopes = [each - (d_logits * distances(space, block)).sum(-1) for each in d_slopes]
        return space.mix(d_products, k, d_q), d_slopes, sums

    d_slopes = [jnp.zeros_like(delta)] * ("slopes" in problem.differentiates)
    d_q, d_slopes, sums = space.sweep(absorb, (space.zeros_like(q), d_slopes, sums))
    if sums is None:
        return logits.scale * d_q, delta, *d_slopes
    return logits.scale * d_q, *d_slopes, sums


def _backward_over_keys(space: Workspace) -> Arrays:
    """Scores are transposed here: a row for each key."""
    logits = space.problem.logits
    k, v = space.load("k"), space.load("v")

    def absorb(state: Arrays, block: Block) -> Arrays:
        d_k, d_v = state
        q, d_out = block.load("q"), block.load("d_out")
        if space.problem.may_hide_rows and not space.has_zeroed_hidden_rows:
            is_hidden = block.load("excess")[..., None] == jnp.inf
            q, d_out = (jnp.where(is_hidden, 0, x) for x in (q, d_out))
        scores = logits.scores(space.pair(k, q))
        statistics = (of_queries(space, block, name) for name in ("peak", "excess"))
        weights = _weights(space, modified(space, block, scores), *statistics)
        d_weights = dropped(space, block, space.pair(v, d_out))
        d_logits = weights * (d_weights - of_queries(space, block, "delta"))
        # The sums come last and need the most registers, so only rounded terms wait for them.
        d_products = logits.pull_back(d_logits, scores).astype(space.problem.dtype)
        d_v = space.mix(dropped(space, block, weights), d_out, d_v)
        return space.mix(d_products, q, d_k), d_v

    start: Arrays = 2 * (space.zeros_like(k),)
    d_k, d_v = space.sweep(absorb, start)
    return logits.scale * d_k, d_v


def _weights(space: Workspace, scores: jax.Array, peak: jax.Array, excess: jax.Array) -> jax.Array:
    weights = jnp.exp2(space.problem.logits.exponent(scores, peak) - excess)
    # The bias of a row that is not in use may hold anything.
    return jnp.where(excess == jnp.inf, 0, weights) if space.problem.logits.has_offsets else weights


INPUTS, RESIDUALS = ("q", "k", "v"), ("out", "peak", "excess")
_STATISTICS = "peak", "excess", "delta"

FORWARD = Pass("forward", Side.QUERIES, INPUTS, ("out", "lse", "peak", "excess"), _forward)
BACKWARD_QUERIES = Pass(
    "backward_queries",
    Side.QUERIES,
    (*INPUTS, *RESIDUALS, "d_out", "d_lse"),
    ("d_q", "delta"),
    _backward_over_queries,
)
BACKWARD_KEYS = Pass(
    "backward_keys",
    Side.KEYS,
    (*INPUTS, *_STATISTICS, "d_out"),
    ("d_k", "d_v"),
    _backward_over_keys,
)
BACKWARD_AT_ONCE = dataclasses.replace(
    BACKWARD_QUERIES, name="backward_at_once", writes=("d_q",), adds=("d_k", "d_v")
)
