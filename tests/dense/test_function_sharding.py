"""A sharded batch is solved and differentiated where it lies."""

import jax
import pytest
from jax.sharding import PartitionSpec as P

from jax_sla import SolveWarning, dense
from jax_sla._native.backends import NATIVE
from tests.dense.differences import assert_gradient, weighted
from tests.dense.functions import FUNCTIONS
from tests.dense.support import skip_doubles, skip_unless_native
from tests.meshes import KINDS, collectives, mesh_of_kind, needs_devices
from tests.support import assert_close, with_gradients

pytestmark = needs_devices
SPLIT = P(("i", "j"))


def check_on_mesh(kind, function, arrays, specs, differentiate=True):
    """Returns the collectives, but for the flags by which a composed loop decides to go on."""
    ours = function.ours
    with jax.set_mesh(mesh_of_kind(kind)):
        if kind == "shard_map":
            ours = jax.shard_map(ours, in_specs=specs, out_specs=SPLIT)
        placed = jax.device_put(arrays, specs)
        program = with_gradients(ours) if differentiate else lambda *arrays: (ours(*arrays), ())
        compiled = jax.jit(program).lower(*placed).compile()
        found, gradients = compiled(*placed)
    expected = function.reference(*arrays)
    assert_close(found, expected)
    assert_gradient(gradients, weighted(function.reference, expected), arrays)
    return collectives(compiled) - {"flags"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_batch_stays_where_it_is(backend, kind):
    skip_unless_native(backend)
    for name in ["solve_columns", "slogdet", "inv", "cholesky", "rq_wide"]:
        arrays = FUNCTIONS[name].arguments((8,))
        assert not check_on_mesh(kind, FUNCTIONS[name], arrays, (SPLIT,) * len(arrays))


@pytest.mark.parametrize("kind", KINDS[1:])  # a form sees an Explicit mesh as an Auto one
def test_composed_forms_share_only_flags(backend, kind):
    skip_doubles(backend)
    function = FUNCTIONS["lstsq_tall" if backend == NATIVE else "solve"]
    assert not check_on_mesh(kind, function, function.arguments((8,)), (SPLIT,) * 2, False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_shared_matrix_only_sums_its_gradient(backend, kind):
    skip_unless_native(backend)
    for function in (FUNCTIONS["solve"], FUNCTIONS["cho_solve"], FUNCTIONS["solve_triangular"]):
        arrays = function.arguments((1,))[0], function.arguments((12,))[1]
        assert check_on_mesh(kind, function, arrays, (P(), SPLIT)) == {"all-reduce"}


def test_a_matrix_that_is_split_itself_is_gathered(backend):
    skip_unless_native(backend)
    for name in ["solve", "inv", "cho_solve"]:
        arrays = FUNCTIONS[name].arguments()
        specs = (P("i"), P("j"))[: len(arrays)]
        assert "all-gather" in check_on_mesh("explicit", FUNCTIONS[name], arrays, specs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_is_reported_with_its_index(backend, kind):
    skip_unless_native(backend)
    (a,) = FUNCTIONS["cholesky"].arguments((8,))

    def strict(a):
        return dense.cholesky(a, on_failure="raise")

    with jax.set_mesh(mesh_of_kind(kind)):
        if kind == "shard_map":  # where only the failing shard would raise
            mapped = jax.shard_map(strict, in_specs=SPLIT, out_specs=SPLIT)
            found = jax.jit(mapped)(jax.device_put(a, SPLIT))
            assert_close(found, FUNCTIONS["cholesky"].reference(a))
            return
        a[5] *= -1
        a = jax.device_put(a, SPLIT)
        with pytest.warns(SolveWarning, match="system 5"):
            dense.cholesky(a)
        with pytest.raises(RuntimeError, match="system 5"):
            jax.jit(strict)(a).block_until_ready()
