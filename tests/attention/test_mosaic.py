"""The Mosaic GPU kernels in half precision, with the tiles that users get.

They run on the GPU if there is one for them, and otherwise in the interpreter, which finds races.
"""

import dataclasses
import functools
import heapq

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._attention import devices
from jax_sla._attention.mosaic import configs
from tests.attention import reference
from tests.attention.support import (
    MOSAIC,
    RESULTS,
    assert_match,
    attend,
    both_ways,
    needs_mosaic,
    on_mosaic,
    sequences,
)
from tests.support import run_python

IS_INTERPRETED = bool(devices.kernel_obstacles()["Mosaic GPU"])
IMPLEMENTATION = MOSAIC if IS_INTERPRETED else "pallas"
runs_here = needs_mosaic if IS_INTERPRETED else lambda test: test


def slow_unless_on_gpu(*case):
    return on_mosaic(*case) if IS_INTERPRETED else case


@pytest.fixture
def is_hopper(request, monkeypatch):
    """The interpreter stands in for either generation."""
    if not IS_INTERPRETED and request.param != (devices.nvidia_generation() == 9):
        pytest.skip("it is for another generation of GPU")
    choose = configs.choose_config
    monkeypatch.setattr(configs, "choose_config", lambda *given: choose(*given[:2], request.param))
    both_ways.cache_clear()
    yield
    both_ways.cache_clear()


@runs_here
@pytest.mark.parametrize(
    ("is_hopper", "dtype", "size", "placement", "options"),
    [
        (True, "bfloat16", 128, "gaps", {"causal": True}),
        slow_unless_on_gpu(True, "float16", 64, "BHSD", {}),
        slow_unless_on_gpu(True, "bfloat16", 256, "gaps", {"window": (140, 9), "softcap": 4.0}),
        slow_unless_on_gpu(True, "float16", 256, "qkv", {"causal": True}),
        slow_unless_on_gpu(False, "bfloat16", 128, "gaps", {"causal": True}),
        slow_unless_on_gpu(False, "float16", 40, "qkv", {"window": (140, 9), "softcap": 4.0}),
    ],
    ids=str,
    indirect=["is_hopper"],
)
def test_each_configuration_errs_at_most_twice_as_much_as_plain_code(
    is_hopper, dtype, size, placement, options
):
    """The long sequence has whole and ragged tiles, and more blocks than the pipeline has slots."""
    lengths = [270, 5] if IS_INTERPRETED else [1100, 5, 128, 0, 333]
    data = sequences(
        lengths, heads=(2, 1) if placement == "gaps" else (1, 1), size=size, dtype=dtype
    )
    found = attend(data, placement, implementation=IMPLEMENTATION, **options)
    plain, exact = data.expected(reference.plain, **options), data.expected(**options)
    for name, ours, theirs, truth in zip(RESULTS, found, plain, exact, strict=True):
        assert abs(ours - truth).max() <= 2 * abs(theirs - truth).max(), name


@runs_here
@pytest.mark.parametrize(
    ("size", "options"),
    [
        slow_unless_on_gpu(64, {}),
        slow_unless_on_gpu(128, {"softcap": 4.0}),
        slow_unless_on_gpu(256, {"softcap": 4.0, "causal": True}),
    ],
    ids=str,
)
def test_more_segments_than_programs_with_alibi(size, options):
    """With so many options, the larger heads get the least blocks."""
    dtype = "float16"
    ids = np.repeat([4, -1, 0, 1, 0, 2, 3, 5, 6], [9, 3, 20, 7, 11, 1, 2, 150, 5])[None]
    data = sequences([ids.size], heads=(1, 1), size=size, dtype=dtype)
    q, k, v, d_out, d_lse = (np.stack(each) for each in vars(data).values())
    given = {"segment_ids": ids, "alibi_slopes": np.float32([0.1])}
    found, exact = (
        both_ways(sla.dot_product_attention, implementation=implementation, **options)(
            [x.astype(wide) for x in (q, k, v)], (d_out.astype(wide), d_lse), **given
        )
        for implementation, wide in ((IMPLEMENTATION, dtype), ("xla", "float32"))
    )
    assert_match(*([np.float64(x[0]) for x in each] for each in (found, exact)), tolerance=2e-3)


@pytest.mark.slow
@needs_mosaic
def test_the_interpreter_finds_a_missing_fence():
    script = """
import numpy as np, jax_sla as sla
from jax_sla._attention.mosaic import gpu
gpu.fence = lambda: None
x = np.ones((1, 8, 1, 64), "float16")
try:
    sla.dot_product_attention(x, x, x, implementation="mosaic_interpret").block_until_ready()
except Exception as error:
    print("RACE DETECTED" in str(error))
"""
    assert run_python("-c", script, JAX_PLATFORMS="cpu").stdout.splitlines()[-1] == "True"


@needs_mosaic
@pytest.mark.parametrize(
    ("lengths", "heads"), [([8192], 32), (4 * [8192], 16), ([6000, *range(40, 2000, 37)], 16)]
)
def test_the_order_of_programs_loads_an_h100_evenly(monkeypatch, lengths, heads):
    """Each of 132 multiprocessors takes the next program when it is idle."""
    from jax_sla._attention.mosaic import launch, schedule
    from jax_sla._attention.spans import Spans
    from jax_sla._attention.tiles import Tile

    plans, run = [], launch.run
    monkeypatch.setattr(launch, "run", lambda plan, *rest: plans.append(plan) or run(plan, *rest))
    x = jax.ShapeDtypeStruct((sum(lengths), heads, 128), "bfloat16")
    spans = sla.Ragged.from_lengths(lengths)
    causal = functools.partial(sla.varlen_attention, causal=True, implementation=MOSAIC)
    jax.jit(causal).lower(x, x, x, spans, spans)

    plan = dataclasses.replace(plans[0], interpret=False)
    vectors = Spans(*2 * [spans.starts[None], spans.lengths[None]])
    table = jax.jit(lambda vectors: schedule.ordered_tiles(plan, vectors)[0])(vectors)
    programs = len(table) // 2
    together = schedule.heads_together(plan, buffers=1)
    tiles, of_head = schedule.locate(np.arange(programs * heads), programs, together)
    assert len(set(zip(tiles.tolist(), of_head.tolist(), strict=True))) == programs * heads
    work, ends = Tile(*np.asarray(table).T).partners[tiles], 132 * [0]
    for each in work.tolist():
        heapq.heapreplace(ends, ends[0] + each)
    assert max(ends) < 1.1 * work.sum() / 132
