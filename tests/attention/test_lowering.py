"""Triton refuses much that the interpreter accepts."""

import re

import jax
import numpy as np
import pytest

import jax_sla as sla
from tests.attention.lowering import CONFIGURED, DEVICES, lowered
from tests.attention.support import needs_triton
from tests.pairs import each_value


def kernels(text):
    return len(re.findall(r"custom_call @\S*triton", text))


@needs_triton
@each_value(platform=DEVICES, dtype=sorted({case[0] for case in CONFIGURED}))
def test_each_configuration_lowers(platform, dtype):
    for case in CONFIGURED:
        if case[0] == dtype:
            assert kernels(lowered(platform, *case, causal=True).as_text()) == 3


@needs_triton
@pytest.mark.parametrize(
    ("platform", "x64", "layout", "size", "options"),
    [
        ("cuda", True, "THD", 48, {"window": (100, 3), "softcap": 30.0}),
        ("rocm", True, "BSHD", 1, {"scale": -1.0}),
        ("cuda", False, "BHSD", 200, {"causal": True, "align": "top_left"}),
        ("rocm", False, "qkv", 64, {}),
        ("cuda", False, "qkv", 80, {"head_dim": 64}),
    ],
)
def test_every_layout_is_read_in_place(platform, x64, layout, size, options):
    with jax.enable_x64(x64):
        text = lowered(platform, "bfloat16", size, True, layout, **options).as_text()
    assert kernels(text) == 3
    on_data = set(re.findall(r"stablehlo\.(\w+).*xbf16>", text))
    assert on_data <= {"reshape", "custom_call", *(["broadcast_in_dim"] * ("head_dim" in options))}


@pytest.mark.parametrize("platforms", [("tpu",), ("cpu", "cuda")], ids=str)
def test_other_targets_get_xla(platforms):
    x = np.ones((1, 5, 1, 4), "float32")
    traced = jax.jit(sla.dot_product_attention).trace(x, x, x)
    assert "custom_call" not in traced.lower(lowering_platforms=platforms).as_text()
