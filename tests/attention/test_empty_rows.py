"""Rows with nothing to attend to. `attend` also checks every row of padding, which holds NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._attention.workspace import Workspace
from tests.attention.support import (
    IMPLEMENTATIONS,
    KERNELS,
    MOSAIC,
    assert_match,
    attend,
    both_ways,
    each_implementation,
    further,
    on_cpu,
    on_mosaic,
    sequences,
)
from tests.pairs import rows_of_each_value

WITHOUT_KEYS = [5, 4, 3], [0, 2, 3]  # causality leaves two rows of the second sequence with none


@pytest.mark.parametrize(
    ("implementation", "placement"),
    [*rows_of_each_value([IMPLEMENTATIONS, ["gaps", "BSHD"]]), on_mosaic(MOSAIC, "gaps")],
)
def test_rows_with_no_key_are_blank_whatever_their_cotangent(implementation, placement):
    data = sequences(*WITHOUT_KEYS)
    expected = data.expected(causal=True)
    assert np.isneginf(expected[1][:, 0]).tolist() == 7 * [True] + 5 * [False]
    for cotangent in (data.d_out, data.d_lse):
        cotangent[0][:] = cotangent[1][:2] = np.nan
    assert_match(attend(data, placement, causal=True, implementation=implementation), expected)


@pytest.mark.parametrize("implementation", [further(KERNELS), "xla"])
def test_without_the_guard_they_are_not(implementation, monkeypatch, request):
    monkeypatch.setattr(Workspace, "guarded", lambda self, field, result: result)
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    data = sequences([4], [2])
    with pytest.raises(AssertionError, match="out"):
        assert_match(
            attend(data, "packed", (4, 2), causal=True, implementation=implementation),
            data.expected(causal=True),
        )


@each_implementation
def test_keys_that_no_query_looks_at(implementation):
    data = sequences(np.diff([0, 0, 1, 1]), np.diff([0, 2, 5, 5]), heads=(4, 2))
    found = attend(data, "packed", (12, 12), implementation=implementation)
    assert_match(found, data.expected())
    assert [d[:2].any() for d in found[3:]] == [False, False]


@each_implementation
def test_slots_after_the_last_sequence(implementation):
    q = np.random.default_rng(0).random((12, 4, 16), "float32")
    k, spans = q[:, :2], sla.Ragged.from_offsets((0, 3, 8, 8))
    run = both_ways(sla.varlen_attention, implementation=implementation)
    out, _, *gradients = run((q, k, k), (q, q[..., 0]), q_spans=spans, kv_spans=spans)
    for result in (out, *gradients):
        assert np.any(result, (1, 2)).tolist() == 8 * [True] + 4 * [False]


@pytest.mark.parametrize(
    ("implementation", "align", "means"),
    [
        (KERNELS, "bottom_right", [2, 2.5]),
        ("xla", "top_left", [1, 1.5]),
        on_cpu("native", "top_left", [1, 1.5]),
    ],
)
def test_alignments(implementation, align, means):
    v = jnp.arange(1, 5, dtype="float32").reshape(1, 4, 1, 1)
    options = {"causal": True, "align": align, "implementation": implementation}
    assert sla.dot_product_attention(0 * v[:, :2], v, v, **options).ravel().tolist() == means


@pytest.mark.parametrize(
    ("implementation", "sizes"),
    [
        *rows_of_each_value([IMPLEMENTATIONS, [(0, 3, 3), (2, 0, 3), (2, 3, 0), (2, 0, 0)]]),
        on_mosaic(MOSAIC, (2, 0, 3)),
        on_mosaic(MOSAIC, (2, 3, 0)),
    ],
)
def test_empty_arrays(implementation, sizes):
    q, k = (np.ones((sizes[0], rows, 2, 4), "float32") for rows in sizes[1:])
    run = both_ways(sla.dot_product_attention, implementation=implementation)
    blank = [0 * q, np.full(q.shape[:-1], -np.inf, "float32"), 0 * q, 0 * k, 0 * k]
    for found, expected in zip(run((q, k, k), (q, q[..., 0])), blank, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@each_implementation
def test_no_sequences(implementation):
    x, spans = np.ones((3, 1, 4), "float32"), sla.Ragged.from_lengths([])
    run = both_ways(sla.varlen_attention, implementation=implementation)
    out, lse, *gradients = run((x, x, x), (x, x[..., 0]), q_spans=spans, kv_spans=spans)
    assert np.isneginf(lse).all()
    assert not np.any([out, *gradients])
