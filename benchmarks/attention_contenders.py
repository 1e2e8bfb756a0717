"""`sla.varlen_attention`, `jax.nn.dot_product_attention` and PyTorch. Packing is never timed."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sla as sla
from benchmarks.attention_workloads import Arrays, AttentionWorkload, offsets_of
from benchmarks.contender import Contender, Group, finished, torch_device

_MOST_UNROLLED = 32  # sequences; XLA would take minutes over hundreds


def _with_lengths(workload: AttentionWorkload, qkv: Arrays, d_out: np.ndarray) -> Iterator[Any]:
    """Each array with the lengths of its sequences."""
    queries, keys = workload.q_lengths, workload.lengths
    return zip((*qkv, d_out), (queries, keys, keys, queries), strict=True)


def _in_jax(workload: AttentionWorkload, attend: Callable[..., Any]) -> Callable[..., Any]:
    @jax.jit
    def run(lengths: jax.Array, q: Any, k: Any, v: Any, d_out: Any) -> tuple[Any, ...]:
        if not workload.with_gradient:
            return (attend(lengths, q, k, v),)
        out, pull_back = jax.vjp(functools.partial(attend, lengths), q, k, v)
        return out, *pull_back(d_out)

    return functools.partial(run, jnp.array([workload.q_lengths, workload.lengths], "int32"))


def _ours(workload: AttentionWorkload) -> Contender:
    def attend(lengths: jax.Array, q: Any, k: Any, v: Any) -> Any:
        q_spans, kv_spans = map(sla.Ragged.from_lengths, lengths)
        return sla.varlen_attention(q, k, v, q_spans, kv_spans, causal=workload.causal)

    def place(qkv: Arrays, d_out: np.ndarray) -> tuple[jax.Array, ...]:
        return tuple(map(jnp.array, (*qkv, d_out)))

    run = _in_jax(workload, attend)
    return Contender("jax_sla", "traced", run, place, jax.device_get, Group.OURS)


def _padded(workload: AttentionWorkload) -> Contender:
    uses_cudnn = workload.needs_gpu and "NVIDIA" in jax.devices()[0].device_kind

    def is_live(lengths: tuple[int, ...]) -> np.ndarray:
        rows = 1 if max(lengths) == 1 else -(-max(lengths) // 8) * 8
        return np.arange(rows) < np.array(lengths)[:, None]

    def attend(lengths: jax.Array, q: Any, k: Any, v: Any) -> Any:
        q_lengths, kv_lengths = (None, None) if is_live(workload.lengths).all() else lengths
        return jax.nn.dot_product_attention(
            q,
            k,
            v,
            is_causal=workload.causal,
            query_seq_lengths=q_lengths,
            key_value_seq_lengths=kv_lengths,
            implementation="cudnn" if uses_cudnn else "xla",
        )

    def pad(packed: np.ndarray, lengths: tuple[int, ...]) -> jax.Array:
        padded = np.zeros((*is_live(lengths).shape, *packed.shape[1:]), packed.dtype)
        padded[is_live(lengths)] = packed
        return jnp.array(padded)

    return Contender(
        "jax.nn",
        "cuDNN" if uses_cudnn else "padded",
        _in_jax(workload, attend),
        lambda *given: tuple(itertools.starmap(pad, _with_lengths(workload, *given))),
        lambda results: [np.asarray(each)[is_live(workload.q_lengths)] for each in results],
    )


def _split(packed: np.ndarray, lengths: tuple[int, ...]) -> Arrays:
    return np.split(packed, offsets_of(lengths)[1:-1])


def _unrolled(workload: AttentionWorkload) -> Contender:
    """One call for each sequence, which must be compiled anew whenever a length changes."""
    one = functools.partial(jax.nn.dot_product_attention, is_causal=workload.causal)
    return Contender(
        "jax.nn",
        "static",
        _in_jax(workload, lambda _, q, k, v: list(map(one, q, k, v))),
        lambda *given: tuple(
            list(map(jnp.array, _split(*each))) for each in _with_lengths(workload, *given)
        ),
        lambda results: list(map(np.concatenate, results)),
        Group.STATIC,
    )


def _in_torch(workload: AttentionWorkload, device: str) -> Contender:
    """Its flash kernel: on a GPU one call for all sequences, and on a CPU one for each.

    In decoding, the query heads of a group become rows, so that it too reads each key once.
    """
    import torch

    offsets, longest = (
        torch.tensor(offsets_of(workload.lengths), device=device),
        max(workload.lengths),
    )

    def attend(q: Any, k: Any, v: Any) -> Any:
        if workload.is_decoding:
            rows = q.view(1, -1, workload.group, workload.size)
            return torch.nn.functional.scaled_dot_product_attention(rows, k, v).reshape(q.shape)
        if device == "cpu":
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=workload.causal
            )
        flash = torch.ops.aten._flash_attention_forward
        return flash(q, k, v, offsets, offsets, longest, longest, 0.0, workload.causal, False)[0]

    def tensors(packed: np.ndarray, lengths: tuple[int, ...]) -> list[Any]:
        parts = [packed]
        if device == "cpu":
            parts = [x.swapaxes(0, 1)[None] for x in _split(packed, lengths)]
        options = {"device": device, "dtype": getattr(torch, workload.dtype)}
        return [torch.tensor(np.ascontiguousarray(x, np.float32), **options) for x in parts]

    def run(q: list[Any], k: list[Any], v: list[Any], d_out: list[Any]) -> Any:
        inputs = [x.requires_grad_(workload.with_gradient) for x in (*q, *k, *v)]
        out = list(map(attend, q, k, v))
        if not workload.with_gradient:
            return finished([out], device)
        gradients, count = torch.autograd.grad(out, inputs, d_out), len(out)
        return finished([out, *(gradients[i * count :][:count] for i in range(3))], device)

    def packed(parts: list[Any]) -> np.ndarray:
        arrays = [x.float().numpy(force=True) for x in parts]
        return np.concatenate([x[0].swapaxes(0, 1) if device == "cpu" else x for x in arrays])

    return Contender(
        "PyTorch",
        "flash",
        run,
        lambda *given: finished(
            tuple(itertools.starmap(tensors, _with_lengths(workload, *given))), device
        ),
        lambda results: list(map(packed, results)),
        Group.PYTORCH,
    )


def attention_contenders(workload: AttentionWorkload, with_peers: bool) -> Iterator[Contender]:
    """Ours first."""
    yield _ours(workload)
    if not with_peers:
        return
    yield _padded(workload)
    if not workload.needs_gpu and 1 < len(workload.lengths) <= _MOST_UNROLLED:
        yield _unrolled(workload)
    if device := torch_device():
        yield _in_torch(workload, device)
