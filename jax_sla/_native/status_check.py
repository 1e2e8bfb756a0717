"""Fails a running program if a system has failed, on any platform.

Every device makes the check, with all statuses, so that none is left waiting for one that failed.
`jax.pure_callback` runs on the first device alone, so it serves only where nothing else does: TPUs.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla
from jax.sharding import PartitionSpec

from jax_sla._native.backends import GPUS
from jax_sla._native.extension import cpu
from jax_sla._status import SolveError


def check_when_run(status: jax.Array, causes: str) -> jax.Array:
    """Fails the program if any status is a failure, and otherwise returns True.

    Line 0 of `causes` is a noun such as "system". Line `s` explains status `s`, or is empty if ok.
    """
    return check_p.bind(status, causes=causes)


def _flag(status: ShapedArray, causes: str) -> ShapedArray:
    replicated = status.sharding.update(spec=PartitionSpec())
    return status.update(shape=(), dtype=np.dtype(bool), weak_type=False, sharding=replicated)


def _vmap(operands: Any, axes: Any, causes: str) -> tuple[jax.Array, None]:
    return check_when_run(jnp.moveaxis(operands[0], axes[0], 0), causes), None


def _check_on_host(status: Any, causes: str) -> np.bool_:
    if message := cpu.describe_first_failure(np.array(status, order="C"), causes):
        raise SolveError(message)
    return np.True_


def call_back_from_each_device(ctx: Any, status: Any, causes: str) -> Any:
    def callback(status: Any) -> list[np.bool_]:
        return [_check_on_host(status, causes)]

    types = ctx.avals_in, ctx.avals_out
    call = mlir.emit_python_callback(ctx, callback, None, [status], *types, has_side_effect=False)
    return call[0]


def call_back_once(ctx: Any, status: Any, causes: str) -> Any:
    def check(status: jax.Array) -> jax.Array:
        flag = jax.ShapeDtypeStruct((), bool)
        return jax.pure_callback(lambda status: _check_on_host(status, causes), flag, status)

    return mlir.lower_fun(check, multiple_results=False)(ctx, status)


check_p = Primitive("jax_sla_raise_on_failure")
check_p.def_impl(lambda status, causes: xla.apply_primitive(check_p, status, causes=causes))
check_p.def_abstract_eval(_flag)
batching.primitive_batchers[check_p] = _vmap
mlir.register_lowering(check_p, jax.ffi.ffi_lowering(check_p.name), platform="cpu")
mlir.register_lowering(check_p, call_back_once)
for _platform in GPUS:
    mlir.register_lowering(check_p, call_back_from_each_device, _platform)
