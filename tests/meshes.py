"""A mesh of four devices, and what a compiled program sends between them."""

import re

import jax
import pytest
from jax.sharding import AxisType

needs_devices = pytest.mark.skipif(jax.device_count() < 4, reason="needs 4 devices")
each_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])


def make_mesh(first, second=None):
    return jax.make_mesh((2, 2), ("i", "j"), (first, second or first), devices=jax.devices()[:4])


def collectives(compiled):
    """Their names. An all-reduce of nothing but scalar booleans is `"flags"`."""
    pattern = r"= (.+?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\b"
    return {
        "flags" if set(re.findall(r"\w+\[.*?\]", result)) == {"pred[]"} else name
        for result, name in re.findall(pattern, compiled.as_text())
    }
