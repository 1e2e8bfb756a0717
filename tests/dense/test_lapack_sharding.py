"""A sharded batch is factored and solved where it lies."""

import jax
import pytest
from jax.sharding import PartitionSpec as P

from jax_sla._native.backends import NATIVE
from tests.dense.support import ROUTINES, WITH_RIGHT_HAND_SIDE, assert_matches, example
from tests.meshes import KINDS, collectives, mesh_of_kind, needs_devices

pytestmark = needs_devices


def check_on_mesh(kind, examples, matrix_spec):
    """Runs all the examples in one program, with `b` split over both axes of a mesh."""
    split = P(("i", "j"))
    operands = [arrays for *_, arrays in examples]
    specs = [[*[matrix_spec] * (len(arrays) - 1), split] for arrays in operands]

    def program(operands):
        return [ours(*arrays) for (ours, *_), arrays in zip(examples, operands, strict=True)]

    with jax.set_mesh(mesh_of_kind(kind)):
        if kind == "shard_map":
            program = jax.shard_map(program, in_specs=(specs,), out_specs=split)
        placed = jax.device_put(operands, specs)
        compiled = jax.jit(program).lower(placed).compile()
        found = compiled(placed)
    assert not collectives(compiled)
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
