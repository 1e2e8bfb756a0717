"""Translates the arguments of Flax's `dot_product_attention` into ours."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._arguments import as_flag, as_numbers, as_real
from jax_sla._attention.api import dot_product_attention
from jax_sla._native.batches import broadcasts_to


def attention_fn(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    broadcast_dropout: bool = True,
    dropout_rng: Any = None,
    dropout_rate: float = 0.0,
    deterministic: bool = False,
    dtype: Any = None,
    precision: Any = None,
    module: Any = None,
    *,
    is_causal: bool = False,
    force_fp32_for_softmax: bool = False,
    promote_dtype: Callable[..., Any] | None = None,
    input_positions: Any = None,
    einsum_dot_general: Any = None,
    qk_attn_weights_einsum: Any = None,
    attn_weights_value_einsum: Any = None,
    implementation: Any = "auto",
) -> jax.Array:
    """An `attention_fn` for `nnx.MultiHeadAttention` and `linen.MultiHeadDotProductAttention`.

    The arguments are those of Flax's `dot_product_attention`. Linen drops any keyword that a
    signature does not name, so this one also names those that it refuses.

    Args:
        query: `[..., S, H, D]`, with any batch axes or none.
        key: `[..., S_kv, H_kv, D]`, where `H_kv` divides `H`.
        value: Shaped as `key`.
        bias: Numbers to add to the logits, which broadcast to `[..., H, S, S_kv]`.
        mask: Broadcasts likewise, and is nonzero where a query sees a key. As in Flax, a query that
            sees none gets the mean of the values.
        broadcast_dropout: Whether all members and heads drop the same weights.
        dropout_rng: The key for dropout. It drops other weights than it does in Flax.
        dropout_rate: The share of the weights to drop.
        deterministic: Turns dropout off.
        dtype: That of the computation; by default the one that the arrays promote to.
        precision: Has no effect, since products always have the full precision of the dtype.
        module: Refused, since there are no weights to sow.
        is_causal: Whether query `i` sees only the keys up to `i`.
        force_fp32_for_softmax: Makes the result at least float32, as the softmax always is.
        promote_dtype: NNX's function that casts the three arrays.
        input_positions: Refused. Apply any rotary embedding before this function.
        einsum_dot_general: Refused.
        qk_attn_weights_einsum: Refused.
        attn_weights_value_einsum: Refused.
        implementation: As for `sla.dot_product_attention`.

    Returns:
        The output, shaped as `query`.
    """
    _refuse("the weights are never stored; call the module with sow_weights=False", module=module)
    _refuse("apply any rotary embedding to query and key first", input_positions=input_positions)
    _refuse(
        "the products are fused into one kernel; leave it None, or keep Flax's own attention",
        einsum_dot_general=einsum_dot_general,
        qk_attn_weights_einsum=qk_attn_weights_einsum,
        attn_weights_value_einsum=attn_weights_value_einsum,
    )
    arrays = as_numbers("query", query), as_numbers("key", key), as_numbers("value", value)
    q, k, v = (promote_dtype or _promoted)(arrays, dtype=dtype)
    batch = q.shape[:-3]
    if any(x.ndim < 3 or x.shape[:-3] != batch for x in (q, k, v)):
        raise ValueError(
            f"query, key and value have shapes {q.shape}, {k.shape} and {v.shape}; each must be "
            "[..., length, heads, depth], with the same batch axes"
        )
    pairs = *batch, q.shape[-2], q.shape[-3], k.shape[-3]
    if as_flag("is_causal", is_causal) and mask is not None and pairs[-2] == 1 < pairs[-1]:
        raise ValueError(
            "is_causal is True for a single query, which would see only the first key; when "
            "decoding, leave it False, since the module's own mask is causal"
        )
    bias, mask = _on_pairs("bias", bias, pairs), _on_pairs("mask", mask, pairs)
    q, k, v = (x.reshape(math.prod(batch), *x.shape[-3:]) for x in (q, k, v))
    rate = 0 if as_flag("deterministic", deterministic) else as_real("dropout_rate", dropout_rate)
    if rate and dropout_rng is None:
        raise ValueError(f"dropout_rate is {rate}; give a dropout_rng, or deterministic=True")

    def attend(q: jax.Array, k: jax.Array, v: jax.Array, bias: Any, mask: Any) -> jax.Array:
        out, lse = dot_product_attention(
            *(q, k, v),
            bias=bias,
            mask=None if mask is None else mask.astype(bool),
            causal=is_causal,
            align="top_left",
            dropout_rate=rate,
            dropout_key=dropout_rng,
            return_lse=True,
            implementation=implementation,
        )
        if mask is None or not v.size:
            return out
        means = jnp.repeat(v.mean(1, keepdims=True), q.shape[2] // v.shape[2], 2)
        return jnp.where(jnp.isneginf(lse)[..., None], means, out)

    is_shared = rate and as_flag("broadcast_dropout", broadcast_dropout)
    out = (functools.partial(_for_each_head, attend) if is_shared else attend)(q, k, v, bias, mask)
    if force_fp32_for_softmax and out.dtype.itemsize < 4:
        out = out.astype(jnp.float32)
    return out.reshape(*batch, *out.shape[1:])


def _refuse(reason: str, **arguments: Any) -> None:
    for name, given in arguments.items():
        if given is not None:
            raise ValueError(f"jax_sla's attention_fn cannot take {name}: {reason}")


def _promoted(arrays: tuple[jax.Array, ...], dtype: Any) -> list[jax.Array]:
    dtype = jnp.result_type(*arrays, float) if dtype is None else dtype
    return [x.astype(dtype) for x in arrays]


def _on_pairs(name: str, given: Any, pairs: tuple[int, ...]) -> jax.Array | None:
    """A bias or a mask with its batch axes merged. One that all members share is not copied."""
    if given is None:
        return None
    array = as_numbers(name, given)
    if not broadcasts_to(array.shape, pairs):
        raise ValueError(
            f"{name} has shape {array.shape}; it must broadcast to [..., H, S, S_kv], "
            f"which is {pairs}"
        )
    array = jnp.expand_dims(array, range(len(pairs) - array.ndim))
    if math.prod(array.shape[:-3]) != 1:
        array = jnp.broadcast_to(array, pairs[:-3] + array.shape[-3:])
    return array.reshape(math.prod(array.shape[:-3]), *array.shape[-3:])


def _for_each_head(
    attend: Callable[..., jax.Array], q: jax.Array, k: jax.Array, v: jax.Array, *on_pairs: Any
) -> jax.Array:
    """Maps `attend` over members and heads, which then draw the same dropout from their one key."""
    heads, kv_heads = q.shape[2], k.shape[2]
    if not kv_heads or heads % kv_heads:
        raise ValueError(f"query has {heads} heads, which is no multiple of key's {kv_heads}")

    def mapped(function: Callable[..., jax.Array], axis: int, pair_axis: int) -> Any:
        """`function` gets slices of length 1, and the whole of any array that broadcasts."""
        axes = axis, axis, axis, pair_axis, pair_axis

        def run(*arrays: Any) -> jax.Array:
            in_axes = [
                None if x is None or x.shape[i] != arrays[0].shape[axis] else i
                for x, i in zip(arrays, axes, strict=True)
            ]
            sliced = [
                x if i is None else jnp.expand_dims(x, i + 1)
                for x, i in zip(arrays, in_axes, strict=True)
            ]
            return jax.vmap(function, in_axes, axis)(*sliced).squeeze(axis + 1)

        return run

    k, v = (jnp.repeat(x, heads // kv_heads, 2) for x in (k, v))
    return mapped(mapped(attend, 2, 1), 0, 0)(q, k, v, *on_pairs)
