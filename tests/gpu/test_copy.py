"""What a command buffer needs, seen on test doubles, and the capture itself on a GPU."""

import functools

import jax
import numpy as np
import pytest

from jax_sla._native.backends import default_platform
from tests.copy.capture import compile_captured, every_kind
from tests.copy.reference import looped, valid_entries
from tests.copy.support import assert_same_bytes, ours
from tests.gpu.support import RUN_ERRORS

A, B = np.random.default_rng(0).random((2, 40, 3), "float32")


def entries_for(kind, seed):
    return valid_entries(kind, 40, 40, 6, np.random.default_rng(seed)).astype("int32")


@pytest.mark.parametrize(("leaves", "launches"), [(1, 1), (64, 1), (65, 2)])
def test_the_handler_only_launches_kernels(double, leaves, launches):
    """The doubles would log an allocation, and fail a read of device memory before its time."""
    given = leaves * [A], leaves * [B], entries_for("swap", 0)
    run = jax.jit(functools.partial(ours, "swap")).lower(*given).compile()
    with double.watching() as calls:
        jax.block_until_ready(run(*given))
    assert calls == launches * ["kernel"]
    with double.watching(failing_call=1), pytest.raises(RUN_ERRORS, match="a kernel launch failed"):
        jax.block_until_ready(run(*given))


def test_a_captured_graph_replays_with_new_descriptors(vendor, tmp_path):
    if default_platform() == "cpu":
        pytest.skip("needs a GPU; `python -m tests.h100` checks the capture without one")
    for kind, function in every_kind():
        run = compile_captured(jax.jit(function).lower(A, B, entries_for(kind, 0)), tmp_path / kind)
        for seed in range(4):
            entries = entries_for(kind, seed)
            *found, info = run(A, B, entries)
            assert info.ok
            assert_same_bytes(found, looped(kind, A, B, entries))
            entries[2, 4] = -1
            assert run(A, B, entries)[-1].first_invalid == 4
