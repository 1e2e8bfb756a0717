"""Serves a small transformer with random weights: prefill, then beam search on a paged cache.

A batch of prompts lies end to end in one buffer, and all of its beams are decoded together. Beams
share their ancestors' full pages through the block table. Only the page that is being filled is
private, and `permute_ranges` hands it on when the beams are reordered. The prompts' lengths are
traced, so one compiled program serves every batch. With one beam, this is greedy decoding.
"""

import argparse
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_sla as sla

VOCABULARY, LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 100, 2, 4, 2, 16
WIDTH = HEADS * HEAD_SIZE
PAGE, LONGEST = 8, 40  # the tokens in a page, and in a prompt
SLOPES = 4.0 ** -np.arange(1, HEADS + 1)  # ALiBi tells the model how far back a token lies

Weights = dict[str, Any]
Cache = list[tuple[jax.Array, jax.Array]]  # each layer's keys and values, with a row for a token


def random_weights(rng: np.random.Generator) -> Weights:
    def matrix(rows: int, columns: int) -> np.ndarray:
        return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    narrow = KV_HEADS * HEAD_SIZE
    widths = {"q": WIDTH, "k": narrow, "v": narrow, "mix": WIDTH, "up": WIDTH, "down": WIDTH}
    return {
        "embedding": matrix(VOCABULARY, WIDTH),
        "layers": [{name: matrix(WIDTH, n) for name, n in widths.items()} for _ in range(LAYERS)],
        "readout": matrix(WIDTH, VOCABULARY),
    }


def extend(
    weights: Weights,
    cache: Cache,
    table: jax.Array,
    tokens: jax.Array,
    counts: jax.Array,
    lengths: jax.Array,
) -> tuple[Cache, jax.Array]:
    """Appends `counts[i]` of the packed `tokens` to sequence `i`, which then has `lengths[i]`.

    Returns the cache, and the log-probabilities of each sequence's next token.
    """
    new, whole = sla.Ragged.from_lengths(counts), sla.Ragged.from_lengths(lengths)
    index, ends = jnp.arange(len(tokens)), counts.cumsum()
    sequence = jnp.searchsorted(ends, index, side="right")
    position = (lengths - ends)[sequence] + index
    rows = PAGE * table[sequence, position // PAGE] + position % PAGE
    rows = jnp.where(index < ends[-1], rows, len(cache[0][0]))  # padding is written nowhere

    x, extended = weights["embedding"][tokens], []
    for layer, (keys, values) in zip(weights["layers"], cache, strict=True):
        normed = jax.nn.standardize(x)
        q, k, v = ((normed @ layer[name]).reshape(len(x), -1, HEAD_SIZE) for name in "qkv")
        extended.append((keys.at[rows].set(k, mode="drop"), values.at[rows].set(v, mode="drop")))
        k, v = (each.reshape(-1, PAGE, KV_HEADS, HEAD_SIZE) for each in extended[-1])
        attended = sla.varlen_attention(
            q, k, v, new, whole, block_table=table, causal=True, alibi_slopes=SLOPES
        )
        x += attended.reshape(-1, WIDTH) @ layer["mix"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
    return extended, jax.nn.log_softmax(jax.nn.standardize(x[ends - 1]) @ weights["readout"])


@functools.partial(jax.jit, static_argnames=("beams", "steps"))
def serve(
    weights: Weights, prompts: jax.Array, lengths: jax.Array, *, beams: int, steps: int
) -> tuple[jax.Array, jax.Array]:
    """Each prompt's continuations `[prompts, beams, steps]` and their scores, the best first."""
    count, pages = len(lengths), -(-(LONGEST + steps) // PAGE)
    own_pages = jnp.arange(count * beams * pages).reshape(count * beams, pages)
    empty = jnp.zeros((PAGE * own_pages.size, KV_HEADS, HEAD_SIZE), weights["embedding"].dtype)

    def step(state: Any, done: jax.Array) -> tuple[Any, jax.Array]:
        cache, table, texts, scores = state
        scores, chosen = jax.lax.top_k(scores.reshape(count, -1), beams)
        parents = (beams * jnp.arange(count)[:, None] + chosen // VOCABULARY).ravel()
        tokens, before = chosen.ravel() % VOCABULARY, lengths.repeat(beams) + done

        # Each beam points to its parent's full pages, and copies the tokens of the open one.
        full, filled = jnp.divmod(before, PAGE)
        table = jnp.where(jnp.arange(pages) < full[:, None], table[parents], own_pages)
        starts = PAGE * (own_pages[:, 0] + full)
        cache = sla.permute_ranges(cache, starts, starts[parents], filled)

        cache, log_p = extend(weights, cache, table, tokens, jnp.ones_like(before), before + 1)
        texts = texts[parents].at[:, done].set(tokens)
        return (cache, table, texts, scores.reshape(-1, 1) + log_p), scores

    # Prefill writes each prompt once, into the pages of its first beam. The others begin empty.
    cache, log_p = extend(
        weights, LAYERS * [(empty, empty)], own_pages[::beams], prompts, lengths, lengths
    )
    scores = jnp.full((count * beams, VOCABULARY), -jnp.inf, log_p.dtype).at[::beams].set(log_p)
    start = cache, own_pages, jnp.zeros((count * beams, steps), int), scores
    (_, _, texts, _), scores = jax.lax.scan(step, start, jnp.arange(steps))
    return texts.reshape(count, beams, steps), scores[-1]


def draw_prompts(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A buffer of tokens, whose end may be unused, and the length of each prompt in it."""
    return rng.integers(VOCABULARY, size=count * LONGEST), rng.integers(1, LONGEST + 1, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=8, help="in each of three batches")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--steps", type=int, default=16, help="tokens to generate")
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.beams > VOCABULARY:
        parser.error(f"each option must be at least 1, and --beams at most {VOCABULARY}")
    rng = np.random.default_rng(0)
    weights = random_weights(rng)
    for batch in range(3):
        prompts, lengths = draw_prompts(rng, options.prompts)
        began = time.perf_counter()
        found = serve(weights, prompts, lengths, beams=options.beams, steps=options.steps)
        texts, scores = jax.device_get(found)
        note = "" if batch else ", with compilation"
        print(f"prompts of {lengths.tolist()} tokens: {time.perf_counter() - began:.3f} s{note}")
        print(f"  the first goes on {texts[0, 0].tolist()}, log-probability {scores[0, 0]:.2f}")


if __name__ == "__main__":
    main()
