"""A quick start for shift and invert: the CPU's subspace iteration of `ffi/cpu/eigen`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._eigen.factors import Shifted
from jax_sla._eigen.pencil import Matrices
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive

# Its small eigenproblems are solved by Jacobi's method, which is slow for wider blocks.
_MOST_WIDTH = 128
# It widens a block to fill its lanes, and needs room for that.
_LEAST_SPARE_ORDER = 64


def filtered(
    factor: Shifted, matrices: Matrices, x: jax.Array, k: int, tolerance: float, most_steps: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A better block, its Ritz values for the inverse, and the steps. Zeros mean no change."""
    task, (width, n), mass = factor.solver.task, x.shape, matrices.pencil.m
    steps = jnp.asarray(most_steps, np.int32)[None]
    if task.is_dense or not factor.state or width > min(_MOST_WIDTH, (n - _LEAST_SPARE_ORDER) / 2):
        _, theta, steps = _unchanged(None, None, x.ravel(), steps, width=width)
        return x, theta, steps[0]
    tables = task.plan, mass._indices if mass else NO_TABLE
    arrays = x.ravel(), steps, *factor.state, matrices.m_values if mass else x[0, :0]
    options = {"width": width, "wanted": k, "tolerance": tolerance, "structure": task.structure}
    x, theta, steps = _filter_p(*tables, *arrays, **options)
    return x.reshape(width, n), theta, steps[0]


def _unchanged(_: Any, __: Any, x: Any, steps: Any, *___: Any, width: int, **____: Any) -> Any:
    return [x, jnp.zeros_like(x.real, shape=(*x.shape[:-1], width)), jnp.zeros_like(steps)]


def _result_types(x: Any, *_: Any, width: int, **__: Any) -> list[Any]:
    return [(x.shape[-1], x.dtype), (width, np.finfo(x.dtype).dtype), (1, np.int32)]


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        whole = {name: np.int64(call.params[name]) for name in ("width", "wanted", "structure")}
        return whole | {"tolerance": np.float64(call.params["tolerance"])}


# Operands: the plan, M's indices, the block, the most steps, a stored factor, and M's values.
_filter_p = BatchedPrimitive("jax_sla_filtered_iteration", _result_types, tables=2, vectors=5)
lower_by_choice(_filter_p, [_Kernel(), PlainJax(_unchanged)])
