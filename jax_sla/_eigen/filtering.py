"""A quick start for shift and invert: the CPU's subspace iteration of `ffi/cpu/eigen`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._direct.solver import DirectSolver
from jax_sla._eigen.factors import Shifted
from jax_sla._eigen.pencil import Matrices
from jax_sla._native.extension import cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import NO_TABLE, BatchedPrimitive

# Its small eigenproblems are solved by Jacobi's method, which is slow for wider blocks.
_MOST_WIDTH = 128
# It widens a block to fill its lanes, and needs room for that.
_LEAST_SPARE_ORDER = 64
# From this order on, a count takes long enough to be worth a thread of its own.
_LEAST_COUNTED_ORDER = 2048


class Filtered(NamedTuple):
    x: jax.Array
    theta: jax.Array  # its Ritz values for the inverse; zeros if it is unchanged
    steps: jax.Array
    cut: jax.Array
    below_cut: jax.Array  # the number of values there, by inertia; -1 if they were not counted


def filtered(
    factor: Shifted,
    ldl: DirectSolver,
    matrices: Matrices,
    x: jax.Array,
    k: int,
    tolerance: float,
    most_steps: Any,
) -> Filtered:
    """A better block. On a Cholesky factor, the values before its gap may be counted meanwhile."""
    task, (width, n), mass = factor.solver.task, x.shape, matrices.pencil.m
    steps, empty = jnp.asarray(most_steps, np.int32)[None], x[0, :0]
    if task.is_dense or not factor.state or width > min(_MOST_WIDTH, (n - _LEAST_SPARE_ORDER) / 2):
        found = _unchanged(None, None, None, x.ravel(), steps, width=width)
    else:
        counts = task.structure == cpu.Structure.POSITIVE_DEFINITE and n >= _LEAST_COUNTED_ORDER
        pencil = (matrices.a_values, matrices.mass_on_pattern) if counts else (empty, empty)
        tables = task.plan, mass._indices if mass else NO_TABLE, ldl.task.plan
        arrays = x.ravel(), steps, *factor.state, matrices.m_values if mass else empty
        options = {"wanted": k, "tolerance": tolerance, "structure": task.structure}
        found = _filter_p(*tables, *arrays, *pencil, factor.shift[None], width=width, **options)
    return Filtered(found[0].reshape(width, n), found[1], *(each[0] for each in found[2:]))


def _unchanged(*operands: Any, width: int, **_: Any) -> Any:
    x, steps = operands[3:5]
    theta = jnp.zeros_like(x.real, shape=(*x.shape[:-1], width))
    return [x, theta, jnp.zeros_like(steps), theta[..., :1], jnp.full_like(steps, -1)]


def _result_types(x: Any, *_: Any, width: int, **__: Any) -> list[Any]:
    real = np.finfo(x.dtype).dtype
    return [(x.shape[-1], x.dtype), (width, real), (1, np.int32), (1, real), (1, np.int32)]


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        whole = {name: np.int64(call.params[name]) for name in ("width", "wanted", "structure")}
        return whole | {"tolerance": np.float64(call.params["tolerance"])}


# Operands: the plan, M's indices and the count's plan; the block, the most steps, a stored factor
# and M's values; and for the count, A and M on one pattern, and the shift.
_filter_p = BatchedPrimitive("jax_sla_filtered_iteration", _result_types, tables=3, vectors=8)
lower_by_choice(_filter_p, [_Kernel(), PlainJax(_unchanged)])
