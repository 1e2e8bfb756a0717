"""Checks the arrays and options of a call, and turns them into a `Problem`."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import (
    as_choice,
    as_count,
    as_flag,
    as_numbers,
    as_real,
    inexact_dtype,
    is_traced,
)
from jax_sla._attention.implementations import IMPLEMENTATIONS
from jax_sla._attention.logits import Logits
from jax_sla._attention.mask import Band
from jax_sla._attention.problem import Problem
from jax_sla._native.implementation import names_in

# Sums of three positions then stay within int32.
MAX_ROWS = 2**29
# The quotient of scale and soft cap then stays within float32.
_MOST_FACTOR = 1e15
_DTYPES = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))


class Options(TypedDict, total=False):
    """The options of all three functions. `varlen_attention` describes them."""

    causal: bool
    align: Literal["bottom_right", "top_left"]
    window: tuple[int | None, int | None] | None
    scale: float | None
    softcap: float | None
    head_dim: int | None
    alibi_slopes: Any
    dropout_rate: float
    dropout_key: Any
    return_lse: bool
    return_info: bool
    implementation: Literal[
        "auto", "native", "pallas", "pallas_interpret", "mosaic_interpret", "xla"
    ]


def as_operand(name: str, value: Any, axes: Sequence[str]) -> jax.Array:
    array = as_numbers(name, value)
    if array.ndim != len(axes):
        raise ValueError(f"{name} has shape {array.shape}; it must be [{', '.join(axes)}]")
    return array


def as_operands(
    q: Any, k: Any, v: Any, axes: str, kv_axes: Sequence[str]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    q, k, v = as_operand("q", q, axes), as_operand("k", k, kv_axes), as_operand("v", v, kv_axes)
    if k.shape != v.shape:
        raise ValueError(f"k has shape {k.shape} and v has {v.shape}; they must be the same")
    for axis in "BD":
        if axis in axes and q.shape[axes.index(axis)] != k.shape[kv_axes.index(axis)]:
            raise ValueError(
                f"q has shape {q.shape} and k has {k.shape}; as [{', '.join(axes)}] they must "
                f"agree in {axis}"
            )
    return q, k, v


def describe(layout: str, inputs: tuple[jax.Array, ...], options: Options) -> Problem:
    """The problem for inputs whose last axes are those of one buffer in this layout."""
    if unknown := options.keys() - Options.__annotations__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"attention has no option {min(unknown)!r}; it has {known}")
    q, k = (dict(zip(layout[::-1], x.shape[::-1], strict=False)) for x in (inputs[0], inputs[-1]))
    if not k["H"] or not q["H"] or q["H"] % k["H"]:
        raise ValueError(
            f"q has {q['H']} heads and k has {k['H']}; the first must be a positive multiple of "
            "the second"
        )
    if (rows := max(q["S"], k["S"])) > MAX_ROWS:
        raise ValueError(f"a buffer has {rows} rows; split it into parts of at most {MAX_ROWS}")
    if not q["D"]:
        raise ValueError("the head size, D, is 0; it must be at least 1")
    head_dim = options.get("head_dim")
    head_dim = q["D"] if head_dim is None else as_count("head_dim", head_dim, 1, q["D"])
    align = as_choice("align", options.get("align", "bottom_right"), "bottom_right", "top_left")
    implementation = options.get("implementation", "auto")
    dtype, stored = _dtype(inputs), {each.dtype for each in inputs[1:]}
    return Problem(
        layout=layout,
        dtype=dtype,
        kv_dtype=_kv_dtype(stored, dtype),
        q_rows=q["S"],
        kv_rows=k["S"],
        heads=q["H"],
        kv_heads=k["H"],
        stored_dim=q["D"],
        head_dim=head_dim,
        max_q_length=q["S"],
        max_kv_length=k["S"],
        band=_band(options.get("causal", False), options.get("window")),
        aligns_ends=align == "bottom_right",
        logits=_logits(options.get("scale"), options.get("softcap"), head_dim),
        implementation=as_choice("implementation", implementation, *names_in(IMPLEMENTATIONS)),
        is_reported=as_flag("return_info", options.get("return_info", False)),
    )


def _dtype(inputs: tuple[jax.Array, ...]) -> np.dtype:
    tiny = [
        x.dtype for x in inputs if jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 2
    ]
    dtype = tiny[0] if tiny else inexact_dtype(*inputs)
    if dtype not in _DTYPES:
        raise TypeError(f"the inputs have dtype {dtype}; use float16, bfloat16, float32 or float64")
    return dtype


def _kv_dtype(stored: set[np.dtype], dtype: np.dtype) -> np.dtype:
    """A cache keeps a narrower dtype, so that only the rows that are read get widened."""
    narrower = {each for each in _DTYPES if each.itemsize < dtype.itemsize}
    return stored.pop() if len(stored) == 1 and stored <= narrower else dtype


def _band(causal: Any, window: Any) -> Band:
    if window is not None and not (isinstance(window, tuple | list) and len(window) == 2):
        raise TypeError(f"window is {window!r}; use a pair (left, right), or None")

    def end(index: int) -> int | None:
        if window is None or window[index] is None:
            return None
        try:
            reach = as_count(f"window[{index}]", window[index], 0, 2**63 - 1)
        except ValueError as problem:
            raise ValueError(f"{problem}, or None for an open end") from None
        return reach if reach < MAX_ROWS else None

    left, right = end(0), end(1)
    return Band(left, 0 if as_flag("causal", causal) else right)


def _logits(scale: Any, softcap: Any, head_dim: int) -> Logits:
    if is_traced(scale):
        raise TypeError("scale must be a concrete number, such as d ** -0.5; or else multiply q")
    scale = 1 / math.sqrt(head_dim) if scale is None else as_real("scale", scale)
    if abs(scale) > _MOST_FACTOR:
        raise ValueError(f"scale is {scale}; keep it within {_MOST_FACTOR}")
    if softcap is None:
        return Logits(scale, None)
    if not 1 / _MOST_FACTOR <= (softcap := as_real("softcap", softcap)) <= _MOST_FACTOR:
        limits = f"{1 / _MOST_FACTOR:.0e} to {_MOST_FACTOR:.0e}"
        raise ValueError(f"softcap is {softcap}; use {limits}, or None for no cap")
    return Logits(scale, softcap)
