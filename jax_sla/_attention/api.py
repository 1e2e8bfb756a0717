"""The public attention functions."""

import dataclasses
from typing import Any, Unpack

import jax
import numpy as np

from jax_sla._arguments import as_choice, as_count, as_flag
from jax_sla._attention.options import Options, as_operand, as_operands, describe
from jax_sla._attention.primitives import attend
from jax_sla._attention.problem import PACKED_QKV, Problem
from jax_sla._attention.tiles import Spans
from jax_sla._ragged.integers import as_member_lengths, refuse_longer
from jax_sla._ragged.spans import Ragged, checked_spans


def varlen_attention(
    q: Any,
    k: Any,
    v: Any,
    q_spans: Ragged,
    kv_spans: Ragged,
    *,
    max_q_length: int | None = None,
    max_kv_length: int | None = None,
    **options: Unpack[Options],
) -> Any:
    """Attention within each of the sequences that are packed in `q`, `k` and `v`.

    Rows outside every span, and rows that see no key, get output 0, log-sum-exp `-inf` and zero
    gradients. An invalid span raises an error, or if it is traced gives NaN.

    Args:
        q: Queries, `[T, H, D]`.
        k: Keys, `[T_kv, H_kv, D]`. Query head `h` uses head `h // (H // H_kv)`.
        v: Values, shaped as `k`.
        q_spans: The rows of `q` that hold each sequence.
        kv_spans: The rows of `k` and `v` that hold each sequence.
        max_q_length: If given, a longer span of queries is invalid. Speed does not depend on it.
        max_kv_length: The same for keys.
        **options: Any of the following, all static.

    Keyword Args:
        causal: Whether a query sees no key after its own position. The default is False.
        align: Where lengths differ, `"bottom_right"` (the default) puts the last query at the last
            key, and `"top_left"` the first at the first.
        window: `(left, right)`: a query sees only so many keys before and after its own position.
            `None` leaves an end open.
        scale: The factor of `q . k`; by default `1 / sqrt(head_dim)`.
        softcap: Turns each scaled product `x` into `softcap * tanh(x / softcap)`.
        head_dim: Uses only the first so many of `D`. The output has this size.
        return_lse: Whether to return the log-sum-exp too.
        implementation: `"auto"`, `"pallas"`, `"pallas_interpret"` or `"xla"`.

    Returns:
        The output, `[T, H, head_dim]`, and with `return_lse` the log-sum-exp, `[T, H]`.
    """
    inputs = as_operands(q, k, v, "THD")
    problem = describe("BSHD", inputs, options)
    spans = Spans(
        *checked_spans("q_spans", q_spans, problem.q_rows),
        *checked_spans("kv_spans", kv_spans, problem.kv_rows),
    )
    if len(spans.q_starts) != len(spans.kv_starts):
        raise ValueError(
            f"q_spans has {len(spans.q_starts)} sequences and kv_spans has "
            f"{len(spans.kv_starts)}; give each sequence a span in both, even an empty one"
        )
    problem = dataclasses.replace(
        problem,
        max_q_length=_limit("q", max_q_length, spans.q_lengths, problem.q_rows),
        max_kv_length=_limit("kv", max_kv_length, spans.kv_lengths, problem.kv_rows),
    )
    return _results(problem, spans, inputs, options)


def dot_product_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    layout: str = "BSHD",
    q_lengths: Any = None,
    kv_lengths: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Attention on a padded batch, with no work on the padding.

    Args:
        q: Queries, `[B, S, H, D]` or `[B, H, S, D]`.
        k: Keys in the same layout. They may differ in `S`, and have fewer heads.
        v: Values, shaped as `k`.
        layout: `"BSHD"` or `"BHSD"`.
        q_lengths: The rows of each member that are not padding; by default all.
        kv_lengths: The same for `k` and `v`. Give both or neither.
        **options: As for `varlen_attention`.

    Returns:
        The output in the same layout, and with `return_lse` the log-sum-exp, which lacks `D`.
    """
    inputs = as_operands(q, k, v, as_choice("layout", layout, "BSHD", "BHSD"))
    problem, members = describe(layout, inputs, options), len(inputs[0])
    if (q_lengths is None) != (kv_lengths is None):
        given = "kv_lengths" if q_lengths is None else "q_lengths"
        raise ValueError(f"only {given} is given; give both q_lengths and kv_lengths, or neither")
    spans = Spans(
        *_padded("q_lengths", q_lengths, members, problem.q_rows),
        *_padded("kv_lengths", kv_lengths, members, problem.kv_rows),
    )
    return _results(problem, spans, inputs, options)


def qkv_packed_attention(qkv: Any, *, lengths: Any = None, **options: Unpack[Options]) -> Any:
    """Self-attention on a padded batch whose queries, keys and values are one array.

    Args:
        qkv: `[B, S, 3, H, D]`. It is read in place, and its gradient is one array too.
        lengths: The rows of each member that are not padding; by default all.
        **options: As for `varlen_attention`.

    Returns:
        The output, `[B, S, H, head_dim]`, and with `return_lse` the log-sum-exp, `[B, S, H]`.
    """
    qkv = as_operand("qkv", qkv, "BS3HD")
    if qkv.shape[2] != 3:
        raise ValueError(f"qkv has shape {qkv.shape}; it must be [B, S, 3, H, D]")
    problem = describe(PACKED_QKV, (qkv,), options)
    spans = _padded("lengths", lengths, len(qkv), problem.q_rows)
    return _results(problem, Spans(*spans, *spans), (qkv,), options)


def _limit(side: str, given: Any, lengths: Any, rows: int) -> int:
    name = f"max_{side}_length"
    longest = rows if given is None else min(as_count(name, given, 0), rows)
    refuse_longer(f"{side}_spans.lengths", lengths, longest, f"{name}={given}")
    return longest


def _padded(name: str, given: Any, members: int, rows: int) -> tuple[Any, Any]:
    """One span at the start of each member's buffer."""
    lengths = np.full(members, rows, np.int32)
    if given is not None:
        lengths = as_member_lengths(name, given, members, rows, stays_sharded=True)
    return np.zeros((members, 1), np.int32), lengths[:, None]


def _results(
    problem: Problem, spans: Spans, inputs: tuple[jax.Array, ...], options: Options
) -> Any:
    return_lse = as_flag("return_lse", options.get("return_lse", False))
    out, lse = attend(problem, spans, *inputs)
    return (out, lse) if return_lse else out
