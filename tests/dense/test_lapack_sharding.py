"""A sharded batch is factored and solved where it lies."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_sla._native.backends import NATIVE
from tests.dense.support import ROUTINES, WITH_RIGHT_HAND_SIDE, assert_matches, example

KINDS = ["auto", "explicit", "shard_map"]


def check_on_mesh(kind, examples, matrix_spec):
    """Runs all the examples in one program, with `b` split over both axes of a mesh."""
    devices = jax.devices(jnp.zeros(()).device.platform)
    if len(devices) < 4:
        pytest.skip("needs 4 devices")
    axis_type = AxisType.Auto if kind == "auto" else AxisType.Explicit
    mesh = jax.make_mesh((2, 2), ("i", "j"), (axis_type,) * 2, devices=devices[:4])
    split = P(("i", "j"))
    operands = [arrays for *_, arrays in examples]
    specs = [[*[matrix_spec] * (len(arrays) - 1), split] for arrays in operands]

    def program(operands):
        return [ours(*arrays) for (ours, *_), arrays in zip(examples, operands, strict=True)]

    with jax.set_mesh(mesh):
        if kind == "shard_map":
            program = jax.shard_map(program, in_specs=(specs,), out_specs=split)
        placed = jax.device_put(operands, specs)
        compiled = jax.jit(program).lower(placed).compile()
        found = compiled(placed)
    assert not re.findall("all-gather|all-reduce|all-to-all|collective-permute", compiled.as_text())
    assert not jax.tree.leaves(found)[0].is_fully_replicated
    assert_matches(found, [theirs(*arrays) for _, theirs, arrays in examples])


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_batch_needs_no_collective(backend, kind):
    check_on_mesh(kind, [example(name, (8,)) for name in ROUTINES], P(("i", "j")))


@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_matrix_needs_no_collective(backend, kind):
    if backend != NATIVE and kind != "shard_map":
        pytest.skip("JAX's triangular solve gathers the columns that share a matrix")
    check_on_mesh(kind, [example(name, (1,), (12,)) for name in WITH_RIGHT_HAND_SIDE], P())
