"""Checks the options that are arrays, and turns them into fields of a `Problem`.

Each function returns the changed problem, and puts what it stores in `arrays`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_numbers, as_real, is_traced
from jax_sla._attention.options import MAX_ROWS, Options
from jax_sla._attention.problem import Pages, Problem, Stored
from jax_sla._native.batches import broadcasts_to
from jax_sla._ragged.integers import as_integer_table, refuse_first, saturated
from jax_sla._ragged.segments import as_segment_ids


def with_alibi(
    problem: Problem, arrays: Stored, options: Options, members: tuple[int, ...]
) -> Problem:
    if (given := options.get("alibi_slopes")) is None:
        return problem
    slopes = _as_real_array("alibi_slopes", given, problem)
    if slopes.shape not in ((problem.heads,), (*members, problem.heads)):
        raise ValueError(
            f"alibi_slopes has shape {slopes.shape}; give one slope for each of {problem.heads} "
            "query heads, or on a padded batch [B, H]"
        )
    # With a slope for each row, the gradient is one more number that a row writes.
    arrays["slopes"] = slopes[..., None] * jnp.ones(problem.q_rows, slopes.dtype)
    return _with_offsets(problem, has_alibi=True)


def with_dropout(
    problem: Problem, arrays: Stored, options: Options, members: tuple[int, ...]
) -> Problem:
    rate, key = as_real("dropout_rate", options.get("dropout_rate", 0)), options.get("dropout_key")
    if not 0 <= rate < 1:
        raise ValueError(f"dropout_rate is {rate}; it must be at least 0, and below 1")
    if not rate:
        return problem
    if key is None:
        raise ValueError(
            f"dropout_rate is {rate}, so give a dropout_key, such as jax.random.key(0)"
        )
    try:
        arrays["noise"] = jax.random.bits(key, (*members, problem.heads, problem.q_rows), np.uint32)
    except (TypeError, ValueError) as cause:
        raise TypeError(f"dropout_key must be one key, as from jax.random.key: {cause}") from None
    return dataclasses.replace(problem, dropout_rate=rate)


def with_bias(problem: Problem, arrays: Stored, bias: Any, members: int) -> Problem:
    if bias is None:
        return problem
    arrays["bias"] = _as_pairs("bias", _as_real_array("bias", bias, problem), problem, members)
    return _with_offsets(problem, bias_shape=arrays["bias"].shape[1:])


def with_mask(problem: Problem, arrays: Stored, mask: Any, members: int) -> Problem:
    if mask is None:
        return problem
    mask = as_numbers("mask", mask)
    if mask.dtype != bool:
        raise TypeError(
            f"mask has dtype {mask.dtype}; use booleans, True where a query sees a key, or pass "
            "numbers to add as bias"
        )
    arrays["mask"] = _as_pairs("mask", mask, problem, members)
    return dataclasses.replace(problem, mask_shape=arrays["mask"].shape[1:])


def with_segments(problem: Problem, arrays: Stored, ids: Any, members: int) -> Problem:
    if ids is None:
        return problem
    if problem.q_rows != problem.kv_rows:
        raise ValueError(
            f"segment_ids needs as many keys as queries, but there are {problem.kv_rows} and "
            f"{problem.q_rows}; use mask, or varlen_attention"
        )
    arrays["ids"] = as_segment_ids("segment_ids", ids)
    if (shape := arrays["ids"].shape) != (members, problem.q_rows):
        raise ValueError(f"segment_ids has shape {shape}; it must be {(members, problem.q_rows)}")
    return dataclasses.replace(problem, has_segment_ids=True)


def with_pages(
    problem: Problem, arrays: Stored, table: Any, pages: int, size: int, lengths: Any
) -> tuple[Problem, Any, Any]:
    """Also returns the starts and lengths of the keys' spans, in virtual rows."""
    table = as_integer_table("block_table", table)
    if table.ndim != 2 or len(table) != len(lengths):
        raise ValueError(
            f"block_table has shape {table.shape}; it must have a row of pages for each of "
            f"{len(lengths)} sequences"
        )
    if not (size and table.shape[1]):
        raise ValueError(
            f"block_table has shape {table.shape} and a page has {size} rows; a "
            "sequence needs room for at least one key"
        )
    if table.size * size > MAX_ROWS:
        raise ValueError(f"block_table covers {table.size * size} rows; keep it to {MAX_ROWS}")
    room = table.shape[1] * size
    is_used = np.arange(0, room, size, dtype=np.int32) < lengths[:, None]
    narrow = saturated(table, np.int32)
    is_stray = is_used & ((narrow < 0) | (narrow >= pages))
    if not is_traced(lengths):
        refuse_first(
            lengths > room,
            lambda i: (
                f"kv_spans.lengths[{i}] is {lengths[i]}, but block_table gives it {room} rows"
            ),
        )
    if is_traced(is_stray):
        # Such a span becomes too long, and so invalid.
        lengths = jnp.where(is_stray.any(1), room + 1, lengths)
    elif is_stray.any():
        i, j = np.argwhere(is_stray)[0]
        raise ValueError(f"block_table[{i}, {j}] is {table[i, j]}, but k has {pages} pages")
    arrays["pages"] = narrow.ravel()
    problem = dataclasses.replace(problem, pages=Pages(size, table.size), max_kv_length=room)
    return problem, np.arange(len(table), dtype=np.int32) * room, lengths


def _with_offsets(problem: Problem, **changes: Any) -> Problem:
    logits = dataclasses.replace(problem.logits, has_offsets=True)
    return dataclasses.replace(problem, logits=logits, **changes)


def _as_real_array(name: str, value: Any, problem: Problem) -> jax.Array:
    array = as_numbers(name, value)
    if array.dtype == bool or jnp.iscomplexobj(array):
        advice = "; pass booleans as mask" if name == "bias" and array.dtype == bool else ""
        raise TypeError(f"{name} has dtype {array.dtype}, and must hold real numbers{advice}")
    return array.astype(problem.accumulator)


def _as_pairs(name: str, array: jax.Array, problem: Problem, members: int) -> jax.Array:
    full = members, problem.heads, problem.q_rows, problem.kv_rows
    if not broadcasts_to(array.shape, full):
        raise ValueError(
            f"{name} has shape {array.shape}; it must broadcast to [B, H, S, S_kv], which is {full}"
        )
    return jnp.expand_dims(array, range(len(full) - array.ndim))
