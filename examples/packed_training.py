"""Trains a small causal transformer on packed sequences, and plots the loss.

Each sequence is a random word that repeats, so after one period the next letter can be looked up.
Sequences differ in length and lie end to end in one buffer. Their lengths are traced, so one
compiled step serves every batch, and no sequence sees another.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import trange

import jax_sla as sla

LETTERS, PERIOD, SHORTEST, LONGEST = 16, 5, 10, 60
LAYERS, HEADS, HEAD_SIZE = 2, 4, 16
WIDTH = HEADS * HEAD_SIZE


class Batch(NamedTuple):
    """The last rows may be unused, and the last spans empty."""

    letters: np.ndarray
    positions: np.ndarray
    following: np.ndarray  # the letter to predict, or -1 where it cannot be known
    spans: sla.Ragged


def draw_batch(rng: np.random.Generator, tokens: int) -> Batch:
    lengths = rng.integers(SHORTEST, LONGEST + 1, tokens // SHORTEST)
    lengths[lengths.cumsum() > tokens] = 0
    letters, positions, following = (
        np.zeros(tokens, int),
        np.zeros(tokens, int),
        np.full(tokens, -1),
    )
    for start, length in zip(lengths.cumsum() - lengths, lengths, strict=True):
        text = np.resize(rng.integers(LETTERS, size=PERIOD), length + 1)
        rows, steps = slice(start, start + length), np.arange(length)
        letters[rows], positions[rows] = text[:-1], steps
        following[rows] = np.where(steps + 1 >= PERIOD, text[1:], -1)
    return Batch(letters, positions, following, sla.Ragged.from_lengths(lengths))


def initial_weights(rng: np.random.Generator) -> dict[str, Any]:
    def matrix(rows: int, columns: int) -> np.ndarray:
        return (rng.standard_normal((rows, columns)) / rows**0.5).astype(np.float32)

    layer = {"qkv": (1, 3), "mix": (1, 1), "widen": (1, 2), "narrow": (2, 1)}
    return {
        "letters": matrix(LETTERS, WIDTH),
        "positions": matrix(LONGEST, WIDTH),
        "layers": [
            {name: matrix(m * WIDTH, n * WIDTH) for name, (m, n) in layer.items()}
            for _ in range(LAYERS)
        ],
        "readout": 0.1 * matrix(WIDTH, LETTERS),
    }


def loss(weights: dict[str, Any], batch: Batch) -> jax.Array:
    x = weights["letters"][batch.letters] + weights["positions"][batch.positions]
    for layer in weights["layers"]:
        qkv = (jax.nn.standardize(x) @ layer["qkv"]).reshape(-1, 3, HEADS, HEAD_SIZE)
        q, k, v = jnp.unstack(qkv, axis=1)
        attended = sla.varlen_attention(q, k, v, batch.spans, batch.spans, causal=True)
        x += attended.reshape(-1, WIDTH) @ layer["mix"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ layer["widen"]) @ layer["narrow"]
    log_odds = jax.nn.log_softmax(jax.nn.standardize(x) @ weights["readout"])
    surprise = -(log_odds * jax.nn.one_hot(batch.following, LETTERS)).sum(-1)
    return surprise.mean(where=batch.following >= 0)


def train(steps: int, tokens: int) -> list[float]:
    rng = np.random.default_rng(0)
    optimiser = optax.adam(optax.warmup_cosine_decay_schedule(0, 5e-3, steps // 10, steps, 1e-4))

    @jax.jit
    def step(weights: Any, state: Any, batch: Batch) -> tuple[Any, Any, jax.Array]:
        value, gradient = jax.value_and_grad(loss)(weights, batch)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(weights, updates), state, value

    weights, losses = initial_weights(rng), []
    state = optimiser.init(weights)
    for _ in trange(steps, desc="training"):
        weights, state, value = step(weights, state, draw_batch(rng, tokens))
        losses.append(float(value))
    return losses


def plot(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, label="training loss")
    axes.axhline(np.log(LETTERS), color="0.6", linestyle="--", label="guessing")
    axes.set(xlabel="step", ylabel="cross-entropy, nats", ylim=(0, None))
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--tokens", type=int, default=1024, help="rows in the buffer")
    parser.add_argument("--output", type=Path, default=Path("packed_training.png"))
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent} for the picture")
    if options.steps < 10 or options.tokens < LONGEST:
        parser.error(f"--steps must be at least 10, and --tokens at least {LONGEST}")
    losses = train(options.steps, options.tokens)
    print(f"loss: {losses[0]:.3f} at first, {np.mean(losses[-10:]):.3f} at last")
    plot(losses, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
