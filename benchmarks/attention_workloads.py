"""The workloads of the attention suite, and the check of an answer to one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import require_within_tolerance

_SAMPLED_ROWS = 24
Arrays = list[np.ndarray]


def offsets_of(lengths: tuple[int, ...]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int32)


@dataclasses.dataclass(frozen=True)
class AttentionWorkload:
    """Attention on packed sequences. An answer is `[out]`, or `[out, d_q, d_k, d_v]`."""

    lengths: tuple[int, ...]
    heads: int = 8
    size: int = 64
    dtype: str = "float32"
    causal: bool = True
    with_gradient: bool = False
    needs_gpu: bool = False
    group: int = 1  # the query heads that share a head of keys
    is_decoding: bool = False  # then a sequence has one query, and `lengths` counts its keys

    @property
    def q_lengths(self) -> tuple[int, ...]:
        return (1,) * len(self.lengths) if self.is_decoding else self.lengths

    def flops(self) -> float:
        """Of the products inside the mask: two in the forward pass, and five in the backward."""
        both = zip(self.q_lengths, self.lengths, strict=True)
        pairs = sum(n * (n + 1) / 2 if self.causal else m * n for m, n in both)
        return 2 * pairs * self.heads * self.size * (7 if self.with_gradient else 2)

    def tokens(self, rng: np.random.Generator) -> Arrays:
        queries = sum(self.q_lengths), self.heads, self.size
        keys = sum(self.lengths), self.heads // self.group, self.size
        return [
            rng.standard_normal(shape, np.float32).astype(jnp.dtype(self.dtype))
            for shape in (queries, keys, keys, queries)
        ]

    def draw(self, tokens: Arrays, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """`q`, `k` and `v`, and the output's cotangent: the tokens, rotated."""
        shift = rng.integers(sum(self.lengths))
        *qkv, d_out = (np.roll(each, shift, axis=0) for each in tokens)
        return qkv, d_out

    def check(self, qkv: Arrays, d_out: np.ndarray, answer: Any) -> None:
        """Checks a sample of queries, and for the keys two sums over each sequence of one head."""
        errors, q_offsets, offsets = [], offsets_of(self.q_lengths), offsets_of(self.lengths)
        rows = np.linspace(0, q_offsets[-1] - 1, _SAMPLED_ROWS).astype(int)
        for count, row in enumerate(rows):
            sequence, head = np.searchsorted(q_offsets, row, "right") - 1, count % self.heads
            seen = slice(offsets[sequence], row + 1 if self.causal else offsets[sequence + 1])
            q, g = qkv[0][row, head].astype(float), d_out[row, head].astype(float)
            k, v = (each[seen, head // self.group].astype(float) for each in qkv[1:])
            weights = np.exp(k @ q / self.size**0.5)
            weights /= weights.sum()
            d_q = (weights * (v @ g - weights @ v @ g)) @ k / self.size**0.5
            pairs = zip(answer, (weights @ v, d_q), strict=False)
            errors += [abs(found[row, head] - exact).max() for found, exact in pairs]
        if self.with_gradient:
            # Each query's weights add up to 1, and a shift of all keys changes nothing.
            d_k, d_v, g = (x[:, -1].astype(float) for x in (*answer[2:], d_out))
            for zero in (d_k, d_v - g):
                sums = abs(np.add.reduceat(zero, offsets[:-1])).max(-1)
                errors.append((sums / np.sqrt(self.lengths)).max())
        tolerance = 1e-5 if self.dtype == "float32" else 0.05
        require_within_tolerance(np.max(errors) / tolerance)


def _log_normal(tokens: int, median: float) -> tuple[int, ...]:
    """Lengths whose logarithm has deviation 1. The last is cut so that they add up."""
    lengths = np.random.default_rng(0).lognormal(np.log(median), 1, tokens).astype(int) + 1
    stops = np.unique(np.minimum(lengths.cumsum(), tokens))
    return tuple(np.diff(stops, prepend=0).tolist())


def _on_gpu(lengths: tuple[int, ...], size: int, causal: bool) -> AttentionWorkload:
    return AttentionWorkload(lengths, 2048 // size, size, "bfloat16", causal, needs_gpu=True)


_FORWARD = {
    "mixed": AttentionWorkload(
        (1024, 131, 264, 163, 91, 205, 479, 348, 78, 47, 84, 154, 18, 121, 48, 76)
    ),
    "short": AttentionWorkload(_log_normal(4096, 12)),
    "long": AttentionWorkload((4096,)),
    **{f"equal-{size}": _on_gpu(4 * (4096,), size, causal=False) for size in (64, 128)},
    **{f"log-normal-{size}": _on_gpu(_log_normal(2**14, 512), size, True) for size in (64, 128)},
}
ATTENTION = {
    name + suffix: dataclasses.replace(workload, with_gradient=bool(suffix))
    for name, workload in _FORWARD.items()
    for suffix in ("", "-gradient")
}
_DECODING = AttentionWorkload(
    (4096, 1500, 2900, 1024, 2048, 1300, 2200, 1316),
    32,
    128,
    causal=False,
    group=4,
    is_decoding=True,
)
ATTENTION |= {"decode": _DECODING, "decode-bf16": dataclasses.replace(_DECODING, dtype="bfloat16")}
