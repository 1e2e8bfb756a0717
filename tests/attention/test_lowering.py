"""Triton refuses much that the interpreter accepts."""

import importlib.metadata
import re
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jax_sla as sla
from jax_sla._attention import devices
from tests.attention.lowering import CONFIGURED, DEVICES, lowered, pretend_mosaic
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
    on_data = re.findall(r"stablehlo\.(\w+).*xbf16>", text)
    # Where a span is invalid, the cotangent is compared with zero to see whether it was masked.
    on_data.remove("compare")
    on_data.remove("broadcast_in_dim")
    assert set(on_data) <= {
        "reshape",
        "custom_call",
        *(["broadcast_in_dim"] * ("head_dim" in options)),
    }


@pytest.mark.parametrize("platforms", [("tpu",), ("cpu", "cuda")], ids=str)
def test_other_targets_get_xla(platforms):
    x = np.ones((1, 5, 1, 4), "float32")
    traced = jax.jit(sla.dot_product_attention).trace(x, x, x)
    assert "custom_call" not in traced.lower(lowering_platforms=platforms).as_text()


def chosen(generation, dtype="bfloat16", size=64, rows=(256, 256), **options):
    q, k = (jax.ShapeDtypeStruct((1, count, 2, size), dtype) for count in rows)
    traced = jax.jit(lambda q, k: sla.dot_product_attention(q, k, k, **options)).trace(q, k)
    with pretend_mosaic(generation):
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    return "mosaic" if "mosaic_gpu" in text else "other"


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernels need JAX 0.11.2")
@pytest.mark.parametrize(
    ("generation", "options", "expected"),
    [
        (9, {"rows": (13, 77), "size": 40}, "mosaic"),
        (9, {"rows": (1, 4096)}, "mosaic"),
        (9, {"rows": (1, 4095)}, "other"),
        (9, {"dtype": "float32"}, "other"),
        (9, {"mask": np.ones((256, 256), bool)}, "other"),
        (8, {}, "mosaic"),
        (8, {"size": 256}, "other"),
        (7, {}, "other"),
        (10, {}, "other"),
    ],
    ids=str,
)
def test_auto_takes_mosaic_only_where_it_suits(monkeypatch, generation, options, expected):
    monkeypatch.setitem(sys.modules, "jax.experimental.pallas.triton", None)
    assert chosen(generation, **options) == expected


def test_a_device_that_triton_does_not_know_gets_xla(monkeypatch):
    def get_gpu_info():
        raise ValueError("Unsupported GPU device kind: NVIDIA L40S")

    module = SimpleNamespace(get_gpu_info=get_gpu_info)
    monkeypatch.setitem(sys.modules, "jax.experimental.pallas.triton", module)
    assert chosen(8, "float32") == "other"
    with pytest.raises(ValueError, match=r"half precision, and .* does not know this device"):
        chosen(8, "float32", implementation="pallas")


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernels need JAX 0.11.2")
@pytest.mark.parametrize(("version", "is_faulty"), [("12.8.93", True), ("12.9.86", False)])
def test_a_faulty_ptxas_is_avoided(monkeypatch, version, is_faulty):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: version)
    with pretend_mosaic(9):
        assert bool(devices.kernel_obstacles()["Mosaic GPU"]) == is_faulty
