"""The public attention functions."""

import dataclasses
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_choice, as_count, as_flag, is_traced
from jax_sla._attention import extras
from jax_sla._attention.info import AttentionInfo
from jax_sla._attention.options import Options, as_operand, as_operands, describe
from jax_sla._attention.primitives import attend
from jax_sla._attention.problem import PACKED_QKV, Problem, Stored
from jax_sla._attention.spans import Spans, check, check_bounds
from jax_sla._ragged.integers import INT32_MAX, as_member_lengths, refuse_longer
from jax_sla._ragged.overlap import overlapping
from jax_sla._ragged.spans import Ragged, checked_spans


def varlen_attention(
    q: Any,
    k: Any,
    v: Any,
    q_spans: Ragged,
    kv_spans: Ragged,
    *,
    block_table: Any = None,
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
        kv_spans: The rows of `k` and `v` that hold each sequence. They may overlap.
        block_table: For a paged cache, the pages of each sequence in order, `[sequences, N]`. Then
            `k` and `v` are `[pages, page_size, H_kv, D]`, and only the lengths of `kv_spans` count.
        max_q_length: If given, a longer span of queries is invalid. Speed does not depend on it.
        max_kv_length: The same for keys.
        **options: Any of the following. All but the arrays and the key are static.

    Keyword Args:
        causal: Whether a query sees no key after its own position. The default is False.
        align: Where lengths differ, `"bottom_right"` (the default) puts the last query at the last
            key, and `"top_left"` the first at the first.
        window: `(left, right)`: a query sees only so many keys before and after its own position.
            `None` leaves an end open.
        scale: The factor of `q . k`; by default `1 / sqrt(head_dim)`.
        softcap: Turns each scaled product `x` into `softcap * tanh(x / softcap)`.
        head_dim: Uses only the first so many of `D`. The output has this size.
        alibi_slopes: `[H]`. A logit loses its head's slope times the distance from query to key.
        dropout_rate: The share of the weights to drop. The others are scaled up to make up for it.
        dropout_key: The random key that chooses them.
        return_lse: Whether to return the log-sum-exp too.
        return_info: Whether to return an `AttentionInfo` too, which names the invalid sequences.
        implementation: `"auto"`, `"native"`, `"pallas"` or `"xla"`; for tests, also
            `"pallas_interpret"` or `"mosaic_interpret"`.

    Returns:
        The output, `[T, H, head_dim]`, and with `return_lse` the log-sum-exp, `[T, H]`.
        With `return_info`, a pair of that result and the report.
    """
    kv_axes = "THD" if block_table is None else ("pages", "page_size", "H", "D")
    q, k, v = as_operands(q, k, v, "THD", kv_axes)
    cache = k.shape
    if block_table is not None:
        k, v = (each.reshape(cache[0] * cache[1], *cache[2:]) for each in (k, v))
    problem, arrays = describe("BSHD", (q, k, v), options), {"q": q, "k": k, "v": v}
    q_starts, q_lengths = checked_spans("q_spans", q_spans, problem.q_rows)
    kv_rows = problem.kv_rows if block_table is None else INT32_MAX
    kv_starts, kv_lengths = checked_spans("kv_spans", kv_spans, kv_rows, may_overlap=True)
    if len(q_starts) != len(kv_starts):
        raise ValueError(
            f"q_spans has {len(q_starts)} sequences and kv_spans has "
            f"{len(kv_starts)}; give each sequence a span in both, even an empty one"
        )
    if block_table is not None:
        problem, kv_starts, kv_lengths = extras.with_pages(
            problem, arrays, block_table, cache[0], cache[1], kv_lengths
        )
    problem = dataclasses.replace(
        problem,
        max_q_length=_limit("q", max_q_length, q_lengths, problem.max_q_length),
        max_kv_length=_limit("kv", max_kv_length, kv_lengths, problem.max_kv_length),
        may_share_keys=block_table is not None
        or (kv_spans is not q_spans and _may_overlap(kv_starts, kv_lengths)),
    )
    return _results(problem, Spans(q_starts, q_lengths, kv_starts, kv_lengths), arrays, options)


def dot_product_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    layout: str = "BSHD",
    q_lengths: Any = None,
    kv_lengths: Any = None,
    segment_ids: Any = None,
    bias: Any = None,
    mask: Any = None,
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
        segment_ids: In place of lengths, `[B, S]` integers for members that hold several sequences.
            A query sees only keys with its own id, and a negative id marks padding.
        bias: Numbers to add to the logits, which broadcast to `[B, H, S, S_kv]` in either layout.
        mask: Booleans that broadcast likewise, True where a query may see a key.
        **options: As for `varlen_attention`. `alibi_slopes` may also be `[B, H]`.

    Returns:
        The output in the same layout, and with `return_lse` the log-sum-exp, which lacks `D`.
    """
    inputs = as_operands(q, k, v, as_choice("layout", layout, "BSHD", "BHSD"), layout)
    problem, members = describe(layout, inputs, options), len(inputs[0])
    if (q_lengths is None) != (kv_lengths is None):
        given = "kv_lengths" if q_lengths is None else "q_lengths"
        raise ValueError(f"only {given} is given; give both q_lengths and kv_lengths, or neither")
    spans = Spans(
        *_padded("q_lengths", q_lengths, members, problem.q_rows),
        *_padded("kv_lengths", kv_lengths, members, problem.kv_rows),
    )
    arrays = dict(zip("qkv", inputs, strict=True))
    problem = _with_pairs(problem, arrays, members, q_lengths, segment_ids, bias, mask)
    return _results(problem, spans, arrays, options)


def qkv_packed_attention(
    qkv: Any,
    *,
    lengths: Any = None,
    segment_ids: Any = None,
    bias: Any = None,
    mask: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Self-attention on a padded batch whose queries, keys and values are one array.

    Args:
        qkv: `[B, S, 3, H, D]`. It is read in place, and its gradient is one array too.
        lengths: The rows of each member that are not padding; by default all.
        segment_ids: As for `dot_product_attention`.
        bias: The same.
        mask: The same.
        **options: As for `varlen_attention`.

    Returns:
        The output, `[B, S, H, head_dim]`, and with `return_lse` the log-sum-exp, `[B, S, H]`.
    """
    qkv = as_operand("qkv", qkv, "BS3HD")
    if qkv.shape[2] != 3:
        raise ValueError(f"qkv has shape {qkv.shape}; it must be [B, S, 3, H, D]")
    problem = describe(PACKED_QKV, (qkv,), options)
    spans = _padded("lengths", lengths, len(qkv), problem.q_rows)
    arrays = {"qkv": qkv}
    problem = _with_pairs(problem, arrays, len(qkv), lengths, segment_ids, bias, mask)
    return _results(problem, Spans(*spans, *spans), arrays, options)


def _may_overlap(starts: Any, lengths: Any) -> bool:
    return is_traced(starts, lengths) or bool(overlapping(starts, starts + lengths).any())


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


def _with_pairs(
    problem: Problem, arrays: Stored, members: int, lengths: Any, ids: Any, bias: Any, mask: Any
) -> Problem:
    if ids is not None and lengths is not None:
        raise ValueError("give segment_ids or lengths, not both; a negative id marks padding")
    problem = extras.with_segments(problem, arrays, ids, members)
    return extras.with_mask(extras.with_bias(problem, arrays, bias, members), arrays, mask, members)


def _results(problem: Problem, spans: Spans, arrays: Stored, options: Options) -> Any:
    return_lse = as_flag("return_lse", options.get("return_lse", False))
    members = spans.q_starts.shape[:-1]
    problem = extras.with_alibi(problem, arrays, options, members)
    problem = extras.with_dropout(problem, arrays, options, members)
    out, lse = attend(problem, spans, arrays)
    result = (out, lse) if return_lse else out
    return (result, _report(problem, spans)) if problem.is_reported else result


def _report(problem: Problem, spans: Spans) -> AttentionInfo:
    spans = jax.tree.map(jnp.asarray, spans)
    if spans.q_starts.ndim == 1:
        return AttentionInfo(~check(problem, spans).is_invalid)
    *_, is_invalid = check_bounds(problem, spans)  # a member's only span overlaps no other
    return AttentionInfo(~is_invalid[:, 0])
