"""Attention from its definition, one sequence at a time. It shares nothing with the library."""

import jax
import jax.numpy as jnp
import numpy as np


def visible(q_length, kv_length, causal=False, align="bottom_right", window=None):
    queries, keys = np.indices((q_length, kv_length))
    ahead = keys - queries - (kv_length - q_length if align == "bottom_right" else 0)
    left, right = (np.inf if end is None else end for end in window or (None, None))
    return (-left <= ahead) & (ahead <= right) & ~(causal & (ahead > 0))


def exact(q, k, v, d_out, d_lse, scale=None, softcap=None, **mask):
    """`out, lse, d_q, d_k, d_v` in float64, for `[rows, heads, size]` arrays."""
    q, k, v, d_out, d_lse = (np.asarray(x, np.float64) for x in (q, k, v, d_out, d_lse))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    out, lse = np.zeros_like(q), np.full(q.shape[:2], -np.inf)
    d_q, d_k, d_v = np.zeros_like(q), np.zeros_like(k), np.zeros_like(v)
    mask = visible(len(q), len(k), **mask)
    for i, head in np.ndindex(q.shape[:2]):
        if not mask[i].any():
            continue
        seen = mask[i], head * k.shape[1] // q.shape[1]
        logits, slopes = scale * k[seen] @ q[i, head], scale
        if softcap:
            slopes = scale / np.cosh(np.clip(logits / softcap, -300, 300)) ** 2
            logits = softcap * np.tanh(logits / softcap)
        weights = np.exp(logits - logits.max())
        lse[i, head] = logits.max() + np.log(weights.sum())
        weights /= weights.sum()
        out[i, head] = weights @ v[seen]
        d_weights = v[seen] @ d_out[i, head]
        d_products = slopes * weights * (d_weights - weights @ d_weights + d_lse[i, head])
        d_q[i, head] = d_products @ k[seen]
        d_k[seen] += np.outer(d_products, q[i, head])
        d_v[seen] += np.outer(weights, d_out[i, head])
    return out, lse, d_q, d_k, d_v


def plain(q, k, v, d_out, d_lse, scale=None, softcap=None, **mask):
    """The same as one would write it in JAX, with every step in the dtype of `q`."""
    mask = visible(len(q), len(k), **mask)
    scale = q.shape[-1] ** -0.5 if scale is None else scale

    def attend(q, k, v):
        k, v = (jnp.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
        logits = jnp.einsum("ihd,jhd->hij", q, k) * scale
        logits = softcap * jnp.tanh(logits / softcap) if softcap else logits
        logits = jnp.where(mask, logits, -jnp.inf)
        return jnp.einsum("hij,jhd->ihd", jax.nn.softmax(logits), v), jax.nn.logsumexp(logits, -1).T

    def both_ways(q, k, v, d_out, d_lse):
        results, pull_back = jax.vjp(attend, q, k, v)
        return *results, *pull_back((d_out, d_lse.astype(q.dtype)))

    return jax.jit(both_ways)(q, k, v, d_out, d_lse)


def dense(q, k, v, sees=True, bias=0.0, kept=1.0, softcap=None):
    """`out, lse` of a padded batch `[B, S, H, D]`. The other arrays broadcast to `[B, H, S, K]`."""
    k, v = (jnp.repeat(x, q.shape[2] // k.shape[2], axis=2) for x in (k, v))
    logits = jnp.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    logits = (softcap * jnp.tanh(logits / softcap) if softcap else logits) + bias
    sees = sees & (logits > -jnp.inf)
    has_key = sees.any(-1, keepdims=True)
    logits = jnp.where(sees, logits, jnp.where(has_key, -jnp.inf, 0))
    out = jnp.einsum("bhij,bjhd->bihd", jax.nn.softmax(logits) * has_key * kept, v)
    return out, jnp.where(has_key[..., 0], jax.nn.logsumexp(logits, -1), -jnp.inf).mT
