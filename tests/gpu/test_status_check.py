"""`on_failure="raise"` inside jit, by the means that each platform has."""

import jax
import numpy as np
import pytest
from jax.interpreters import mlir
from jax.sharding import PartitionSpec as P

import jax_sla as sla
from jax_sla._native import status_check
from tests.gpu.support import RUN_ERRORS
from tests.meshes import each_axis_type
from tests.support import assert_close, dense_solve, system

RULES = {"gpu": status_check.call_back_from_each_device, "tpu": status_check.call_back_once}


@pytest.fixture(params=RULES)
def rule(request):
    """Lends the CPU another platform's rule. Other devices keep their own."""
    primitive = status_check.check_p
    mlir.register_lowering(primitive, RULES[request.param], "cpu")
    jax.clear_caches()
    yield request.param
    mlir.register_lowering(primitive, jax.ffi.ffi_lowering(primitive.name), "cpu")
    jax.clear_caches()


@jax.jit
def solve(A, b):
    return sla.solve(A, b, sla.GMRES(rtol=1e-14), on_failure="raise")


def test_only_a_failure_raises(rule):
    A, b = system(batch=(2, 3))
    assert_close(solve(A, b), dense_solve(A.todense(), b))
    with pytest.raises(RUN_ERRORS, match=r"system \(1, 2\) failed with NON_FINITE"):
        solve(A, b.at[1, 2, 0].set(np.nan)).block_until_ready()


@pytest.mark.parametrize("rule", ["gpu"], indirect=True)
@each_axis_type
def test_every_device_raises(rule, axis_type):
    if len(jax.devices()) < 2:
        pytest.skip("needs 2 devices")
    A, b = system(batch=(8,))
    expected = dense_solve(A.todense(), b)
    with jax.set_mesh(jax.make_mesh((2,), ("i",), (axis_type,), devices=jax.devices()[:2])):
        assert_close(solve(*jax.device_put((A, b), P("i"))), expected)
        bad = np.where(np.arange(8)[:, None] == 5, np.nan, np.asarray(b))
        with pytest.raises(RUN_ERRORS, match="system 5 failed"):
            solve(*jax.device_put((A, bad), P("i"))).block_until_ready()


def test_a_mapped_check_counts_the_mapped_axis_first():
    check = jax.jit(jax.vmap(lambda status: status_check.check_when_run(status, "system\nBAD"), 1))
    assert check(np.zeros((2, 3), np.int32)).all()
    with pytest.raises(RUN_ERRORS, match=r"system \(2, 0\) failed with BAD"):
        check(np.int32([[0, 0, 1], [0, 0, 0]])).block_until_ready()
