"""A mesh of four devices, ways to spread work over it, and what a program sends between them."""

import re

import jax
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

needs_devices = pytest.mark.skipif(jax.device_count() < 4, reason="needs 4 devices")
each_axis_type = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])

# A mesh of either type under plain jit, and `shard_map`.
KINDS = ["auto", "explicit", "shard_map"]

# The batch shapes and specs of values and b, and whether a gradient must sum over devices.
LAYOUTS = {
    "both": ((8,), P(("i", "j")), (8,), P(("i", "j")), False),
    "part_of_the_mesh": ((6,), P("j"), (6,), P("j"), False),
    "shared_matrix": ((1,), P(), (12,), P(("i", "j")), True),
    "shared_b": ((8,), P("i"), (1,), P(), True),
    "outer": ((4, 1), P("i"), (1, 6), P(None, "j"), True),
    "shared_b_each": ((3, 1), P(), (3, 8), P(None, ("i", "j")), True),
    "many_b_each": ((4, 1), P(("i", "j")), (4, 3), P(("i", "j")), False),
}


def make_mesh(first, second=None):
    return jax.make_mesh((2, 2), ("i", "j"), (first, second or first), devices=jax.devices()[:4])


def mesh_of_kind(kind):
    return make_mesh(AxisType.Auto if kind == "auto" else AxisType.Explicit)


def collectives(compiled):
    """Their names. An all-reduce of nothing but scalar booleans is `"flags"`."""
    pattern = r"= (.+?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\b"
    return {
        "flags" if set(re.findall(r"\w+\[.*?\]", result)) == {"pred[]"} else name
        for result, name in re.findall(pattern, compiled.as_text())
    }


def collectives_of(function, *arguments):
    return collectives(jax.jit(function).lower(*arguments).compile())
