"""Masks and layouts at random, with blocks so small that every edge of one is met."""

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.attention.support import (
    KERNELS,
    MOSAIC,
    assert_match,
    at_random,
    attend,
    further,
    on_cpu,
    on_mosaic,
    sequences,
    xla_and_further,
)

lengths = st.lists(st.integers(0, 70) | st.sampled_from([0, 1, 16, 32]), min_size=3, max_size=3)


@pytest.mark.parametrize(
    ("small_blocks", "implementation", "mask"),
    [
        further((16, 16), KERNELS, {}),
        ((32, 16), "xla", {"causal": True}),
        further((16, 32), KERNELS, {"causal": True, "align": "top_left"}),
        ((16, 16), "xla", {"window": (0, 0)}),
        further((32, 16), KERNELS, {"window": (37, None)}),
        ((16, 32), "xla", {"window": (None, 16), "align": "top_left"}),
        ((16, 16), KERNELS, {"window": (15, 33)}),
        on_cpu((16, 16), "native", {"window": (0, 0)}),
        on_cpu((32, 16), "native", {"window": (37, 5), "align": "top_left"}),
        ((32, 16), "xla", {"window": (47, 5), "causal": True}),
        further((16, 32), KERNELS, {"window": (2**40, 2**29 - 1)}),
        on_mosaic((16, 16), MOSAIC, {"window": (15, 33)}),
        on_mosaic((16, 32), MOSAIC, {"causal": True, "align": "top_left"}),
    ],
    ids=str,
    indirect=["small_blocks"],
)
@at_random(20, q_lengths=lengths, kv_lengths=lengths, seed=st.integers(0, 99))
def test_random_spans(small_blocks, implementation, mask, q_lengths, kv_lengths, seed):
    data = sequences(q_lengths, kv_lengths, heads=(2, 1), size=4, seed=seed)
    found = attend(data, rows=(210, 215), seed=seed, implementation=implementation, **mask)
    assert_match(found, data.expected(**mask))


@pytest.mark.parametrize(
    ("implementation", "placement"),
    [
        further(KERNELS, "BSHD"),
        ("xla", "BHSD"),
        (KERNELS, "qkv"),
        on_cpu("native", "BHSD"),
        on_mosaic(MOSAIC, "qkv"),
    ],
)
@at_random(20, lengths=lengths)
def test_random_padding(small_blocks, implementation, placement, lengths):
    data = sequences(lengths, size=4)
    found = attend(data, placement, (70, 70), causal=True, implementation=implementation)
    assert_match(found, data.expected(causal=True))


@xla_and_further
def test_length_24_with_blocks_of_16(small_blocks, implementation):
    data = sequences([24], size=48)
    assert_match(attend(data, "BSHD", (24, 24), implementation=implementation), data.expected())


@xla_and_further
def test_blocks_outside_the_mask_are_never_read(small_blocks, implementation):
    """A block that was read and masked would spread its NaN, as `0 * NaN`."""
    data, options = sequences([112]), {"window": (16, 0), "implementation": implementation}
    clean = attend(data, **options)
    data.v[0][:16] = data.v[0][96:] = np.nan
    for ours, theirs in zip(attend(data, **options)[:3], clean, strict=False):
        np.testing.assert_array_equal(ours[32:96], theirs[32:96])
