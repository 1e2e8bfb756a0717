"""The workloads of the attention suite, and the check of an answer to one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import require_within_tolerance

_SAMPLED_ROWS = 24


@dataclasses.dataclass(frozen=True)
class AttentionWorkload:
    """Self-attention on packed sequences. An answer is `[out]`, or `[out, d_q, d_k, d_v]`."""

    lengths: tuple[int, ...]
    heads: int = 8
    size: int = 64
    dtype: str = "float32"
    causal: bool = True
    with_gradient: bool = False
    needs_gpu: bool = False

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *self.lengths], dtype=np.int32)

    def flops(self) -> float:
        """Of the products inside the mask: two in the forward pass, and five in the backward."""
        pairs = sum(n * (n + 1) / 2 if self.causal else n * n for n in self.lengths)
        return 2 * pairs * self.heads * self.size * (7 if self.with_gradient else 2)

    def tokens(self, rng: np.random.Generator) -> np.ndarray:
        shape = 4, sum(self.lengths), self.heads, self.size
        return rng.standard_normal(shape, np.float32).astype(jnp.dtype(self.dtype))

    def draw(self, tokens: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`q`, `k` and `v` stacked, and the output's cotangent: the tokens, rotated."""
        rotated = np.roll(tokens, rng.integers(tokens.shape[1]), axis=1)
        return rotated[:3], rotated[3]

    def check(self, qkv: np.ndarray, d_out: np.ndarray, answer: Any) -> None:
        """Checks a sample of queries, and for the keys two sums over each sequence of one head."""
        errors, offsets = [], self.offsets
        rows = np.linspace(0, offsets[-1] - 1, _SAMPLED_ROWS).astype(int)
        for count, row in enumerate(rows):
            sequence, head = np.searchsorted(offsets, row, "right") - 1, count % self.heads
            seen = slice(offsets[sequence], row + 1 if self.causal else offsets[sequence + 1])
            q, g = qkv[0, row, head].astype(float), d_out[row, head].astype(float)
            k, v = qkv[1:, seen, head].astype(float)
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
