"""The serving example, against a beam search that runs plain attention on each whole text."""

from unittest import mock

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from examples import serving
from tests.support import run_python


def normed(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def next_token(weights, text):
    """Its log-probabilities, in NumPy and without a cache."""
    x, n = weights["embedding"][text], len(text)
    behind = np.subtract.outer(range(n), range(n))
    bias = np.where(behind < 0, -np.inf, -serving.SLOPES[:, None, None] * behind)
    for layer in weights["layers"]:
        q, k, v = ((normed(x) @ layer[name]).reshape(n, -1, serving.HEAD_SIZE) for name in "qkv")
        k, v = (each.repeat(serving.HEADS // serving.KV_HEADS, 1) for each in (k, v))
        logits = np.einsum("ihd,jhd->hij", q, k) / serving.HEAD_SIZE**0.5 + bias
        x = x + np.einsum("hij,jhd->ihd", softmax(logits, -1), v).reshape(n, -1) @ layer["mix"]
        up = normed(x) @ layer["up"]
        gelu = up * (1 + np.tanh((2 / np.pi) ** 0.5 * (up + 0.044715 * up**3))) / 2
        x = x + gelu @ layer["down"]
    return log_softmax(normed(x[-1]) @ weights["readout"])


def beam_search(weights, prompt, beams, steps):
    best = [(0.0, [])]
    for _ in range(steps):
        longer = [
            (score + log_p, [*text, token])
            for score, text in best
            for token, log_p in enumerate(next_token(weights, prompt + text))
        ]
        best = sorted(longer, reverse=True)[:beams]
    return zip(*best, strict=True)


@pytest.mark.parametrize("beams", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_one_program_gives_the_beams_of_plain_attention(beams):
    rng, steps = np.random.default_rng(0), serving.PAGE + 3
    weights = jax.tree.map(np.float64, serving.random_weights(rng))
    with mock.patch.object(serving, "extend", wraps=serving.extend) as traced:
        for lengths in [1, serving.LONGEST, serving.PAGE], [7, 21, 2]:
            prompts, _ = serving.draw_prompts(rng, len(lengths))
            found = serving.serve(weights, prompts, np.array(lengths), beams=beams, steps=steps)
            for prompt, texts, scores in zip(
                np.split(prompts, np.cumsum(lengths))[:-1], *jax.device_get(found), strict=True
            ):
                expected_scores, expected = beam_search(weights, prompt.tolist(), beams, steps)
                np.testing.assert_array_equal(texts, expected)
                np.testing.assert_allclose(scores, expected_scores, rtol=1e-12)
    assert traced.call_count == 2  # the prefill, and the step of decoding


@pytest.mark.slow
def test_it_runs_as_a_command():
    report = run_python("examples/serving.py", "--steps", 4).stdout
    assert report.count("log-probability -") == 3
    assert "at least 1" in run_python("examples/serving.py", "--beams", 0, check=False).stderr
