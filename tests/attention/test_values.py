"""Values and gradients against the reference, with the block sizes that users get."""

import functools

import jax
import numpy as np
import pytest

from jax_sla._attention import blockwise
from tests.attention import reference
from tests.attention.support import (
    KERNELS,
    MOSAIC,
    RESULTS,
    assert_match,
    attend,
    each_general_implementation,
    each_implementation,
    further,
    on_cpu,
    on_mosaic,
    sequences,
    xla_and_further,
)

# The tests of huge logits share one program.
HEADS, SIZE, ROWS = (
    {KERNELS: (1, 1), MOSAIC: (1, 1), "xla": (8, 2), "native": (2, 1)},
    64,
    (369, 348),
)


@pytest.mark.parametrize(
    ("implementation", "size", "heads", "placement", "options"),
    [
        further(KERNELS, 1, (6, 1), "BHSD", {"scale": 1e-60}),
        (KERNELS, 48, (6, 2), "BHSD", {"softcap": 30.0, "scale": -1.0}),
        further(KERNELS, 80, (2, 1), "gaps", {"scale": -0.3}),
        further(KERNELS, 200, (1, 1), "gaps", {}),
        on_mosaic(MOSAIC, 200, (2, 1), "BHSD", {"softcap": 30.0, "scale": -0.3}),
        ("xla", 8, (6, 2), "BHSD", {"scale": 0.7}),
        ("xla", 64, (3, 3), "BHSD", {"scale": 0.0}),
        ("xla", 128, (2, 1), "gaps", {"softcap": 1.5}),
        ("xla", 256, (2, 1), "gaps", {}),
        on_cpu("native", 1, (6, 1), "BHSD", {"scale": 0.0}),
        on_cpu("native", 300, (2, 1), "gaps", {"softcap": 30.0, "scale": -0.05}),
    ],
    ids=str,
)
def test_head_sizes_groups_scales_and_caps(implementation, size, heads, placement, options):
    data = sequences([70, 3], [135, 20], heads, size)
    found = attend(data, placement, causal=True, implementation=implementation, **options)
    assert_match(found, data.expected(causal=True, **options))


@pytest.mark.slow
@each_implementation
def test_long_sequences_beside_short_ones(implementation):
    data = sequences([700, 1, 0, 257, 33], [600, 300, 5, 257, 2], heads=(1, 1))
    assert_match(attend(data, implementation=implementation), data.expected())


@each_implementation
@pytest.mark.parametrize("offset", [-(2.0**26), 2.0**26])
def test_huge_equal_logits_share_the_weight(implementation, offset):
    """One float32 log-sum-exp would lose `log(keys)` here, and the gradient with it."""
    data = sequences([5, 0, 0, 0], [70, 0, 0, 0], HEADS[implementation], SIZE)
    first = np.eye(SIZE)[0]
    data.q[0][:], data.k[0][:] = SIZE**0.5 * first, offset * first
    data.d_out[0] *= first
    found, expected = attend(data, rows=ROWS, implementation=implementation), data.expected()
    for index in map(RESULTS.index, ["out", "lse", "d_k", "d_v"]):
        np.testing.assert_allclose(found[index], expected[index], rtol=1e-5, atol=1e-6)


@each_implementation
def test_huge_logits_pick_one_key(monkeypatch, implementation):
    """The backward pass must round each score as the forward one did, in tiles of any size."""
    if implementation == MOSAIC:
        # Its interpreter multiplies by NumPy, whose order of summation depends on the shapes.
        monkeypatch.setattr(np, "matmul", lambda a, b, dtype: (np.float64(a) @ b).astype(dtype))
    data = sequences([40, 20, 150, 150], [90, 90, 150, 9], HEADS[implementation], SIZE)
    data.q = [1e9 * x for x in data.q]
    found, expected = attend(data, rows=ROWS, implementation=implementation), data.expected()
    for index in map(RESULTS.index, ["out", "lse", "d_v"]):
        tolerance = 1e-6 * abs(expected[index]).max()
        np.testing.assert_allclose(found[index], expected[index], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("implementation", "dtype", "size", "options"),
    [
        (KERNELS, "bfloat16", 128, {"causal": True}),
        further(KERNELS, "float16", 40, {"window": (30, 5), "softcap": 4.0}),
        ("xla", "bfloat16", 64, {}),
        on_mosaic(MOSAIC, "float16", 40, {"window": (30, 5), "softcap": 4.0}),
        on_cpu("native", "float16", 43, {"window": (30, 5), "softcap": 4.0}),
    ],
    ids=str,
)
def test_low_precision_errs_at_most_twice_as_much_as_plain_code(
    implementation, dtype, size, options
):
    data = sequences([150], heads=(4, 2), size=size, dtype=dtype)
    found = attend(data, implementation=implementation, **options)
    plain, exact = data.expected(reference.plain, **options), data.expected(**options)
    for name, ours, theirs, truth in zip(RESULTS, found, plain, exact, strict=True):
        assert abs(ours - truth).max() <= 2 * abs(theirs - truth).max(), name


@xla_and_further
@pytest.mark.parametrize(("mean", "outlier"), [(3, 0), (10, 0), (0, 30)])
def test_low_precision_gradients_withstand_means_and_outliers(implementation, mean, outlier):
    data = sequences([300], size=64, dtype="bfloat16")
    offset = mean + outlier * (np.arange(64) == 5)
    data.k, data.v = ([(x + offset).astype(x.dtype)] for (x,) in (data.k, data.v))
    data.d_lse[0][:] = 0

    def attend_as_jax_does(q, k, v, d_out, d_lse):
        out, pull_back = jax.vjp(jax.nn.dot_product_attention, q, k, v)
        return out, d_lse, *pull_back(d_out)

    found, exact = attend(data, implementation=implementation), data.expected()
    plain = data.expected(jax.jit(attend_as_jax_does))
    for index in map(RESULTS.index, ["out", "d_q", "d_k", "d_v"]):
        ours, theirs = (np.linalg.norm(each[index] - exact[index]) for each in (found, plain))
        assert ours <= 2 * theirs, RESULTS[index]


@pytest.mark.slow
def test_xla_as_an_accelerator_runs_it(monkeypatch, request):
    """Larger tiles, many at a time, and products in half precision."""
    for_gpu = functools.partial(blockwise.choose_loops, platform="cuda")
    monkeypatch.setattr(blockwise, "choose_loops", lambda problem, _: for_gpu(problem))
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    data = sequences([600, 30], heads=(2, 1), dtype="float16")
    found = attend(data, causal=True, implementation="xla")
    assert_match(found, data.expected(causal=True), tolerance=2e-3)


@pytest.mark.optimised
@each_general_implementation
def test_double_precision(implementation):
    data = sequences([90, 5], [70, 11], (4, 2), dtype="float64")
    options = {"causal": True, "softcap": 3.0}
    found = attend(data, implementation=implementation, **options)
    assert_match(found, data.expected(**options), tolerance=1e-14)


def test_the_two_references_agree():
    data = sequences([6], [9], (4, 2), dtype="float64")
    options = {"window": (3, 1), "softcap": 2.0, "align": "top_left"}
    assert_match(data.expected(reference.plain, **options), data.expected(**options), 1e-14)


@pytest.mark.optimised  # Unoptimised code merges a product with a sum in some layouts only.
@pytest.mark.parametrize(
    ("implementation", "dtype", "others"),
    [
        further(KERNELS, "bfloat16", [("gaps", 0), ("BSHD", 0), ("qkv", 40)]),
        further(KERNELS, "float32", [("gaps", 0), ("gaps", 8)]),
        on_cpu("native", "float32", [("gaps", 0), ("BHSD", 3), ("qkv", 40)]),
        # XLA rounds differently in a buffer of another size, such as a padded one.
        ("xla", "float32", [("gaps", 0), ("qkv", 0)]),
    ],
)
def test_all_placements_give_the_same_bits(implementation, dtype, others):
    data = sequences([150, 0, 37], size=24, dtype=dtype)
    options = {"causal": True, "implementation": implementation}
    first = attend(data, "packed", **options)
    for placement, padding in others:
        found = attend(data, placement, padding=padding, **options)
        for name, ours, theirs in zip(RESULTS, found, first, strict=True):
            np.testing.assert_array_equal(ours, theirs, f"{name} in {placement}, padded {padding}")
    if dtype == "float32":
        assert_match(first, data.expected(causal=True))
