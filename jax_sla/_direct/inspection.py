"""Reads the inertia, or the triangle `G` of `A = G G^H`, from the factor of a Hermitian matrix.

Each comes with the error of the factor that was read, which is infinite if it is of no use. On a
CPU the kernels in `ffi/cpu/direct/kept` do the work. Elsewhere it is done on a dense copy.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jax_sla._checks.scaled_matrix import scaled_symmetrically
from jax_sla._direct import dense_copy
from jax_sla._direct.analysis import direct_plan
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.implementation import empty_factor
from jax_sla._direct.solver import DirectSolver
from jax_sla._direct.tuning import MOST_DENSE_BYTES
from jax_sla._matrix.derived import derived
from jax_sla._matrix.entries import constant
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.primitive import BatchedPrimitive


def in_sparse_layout(
    solver: DirectSolver, values: jax.Array, state: Sequence[jax.Array]
) -> tuple[Factorisation, list[jax.Array]]:
    """The task and the factor to inspect. From an empty factor, the kernel makes its own."""
    if state and not solver.task.is_dense:
        return solver.task, list(state)
    task = solver.asking_for("blocked").task
    return task, empty_factor(task, values)


def triangle_pattern(task: Factorisation) -> Pattern:
    """The entries of `G`. It is a triangle in the order of elimination, not in the caller's."""
    assert task.pattern is not None
    return _triangle_pattern(task.pattern, task.layout)


@derived
def _triangle_pattern(pattern: Pattern, layout: cpu.FactorLayout) -> Pattern:
    row, col = np.split(
        cpu.triangle_indices(direct_plan(pattern, cpu.Freedom.SYMMETRIC, 0, layout)), 2
    )
    return Pattern(row, col, pattern.shape)


@dataclasses.dataclass(frozen=True)
class DenseTriangle:
    """Moves between the entries of `G` and a dense lower triangle, for one member."""

    order: jax.Array  # the unknown that each step eliminates
    position: jax.Array  # the step for each unknown
    places: tuple[jax.Array, jax.Array]

    @classmethod
    def of(cls, task: Factorisation) -> "DenseTriangle":
        pattern = triangle_pattern(task)
        order = pattern.row[pattern.row == pattern.col]
        position = np.argsort(order)
        places = constant(position[pattern.row]), constant(position[pattern.col])
        return cls(constant(order), constant(position), places)

    def scattered(self, entries: jax.Array) -> jax.Array:
        return jnp.zeros(self.order.shape * 2, entries.dtype).at[self.places].set(entries)


class OnDenseCopy(PlainJax):
    """Its function takes the task and the arrays of one member."""

    def lowering(self, call: Call) -> Rule:
        task, last = call.params["task"], len(call.operands) - 1
        if not dense_copy.fits(task, call.share_of(last), call.operands[0].dtype):
            raise TooLargeError(
                f"on this device that needs dense copies of matrices of shape {task.shape}, and "
                f"the limit is {MOST_DENSE_BYTES:.3g} bytes; use the CPU"
            )

        def run(_: Any, *arrays: jax.Array, task: Factorisation, **options: Any) -> Any:
            return over_batch(lambda *one: self.function(task, *one, **options), *arrays)

        return PlainJax(run).lowering(call)


def _hermitian_part(task: Factorisation, values: jax.Array) -> jax.Array:
    a = dense_copy.matrices(task, values)
    return a / 2 + a.conj().T / 2


def _dense_inertia(task: Factorisation, values: jax.Array, *_: Any) -> list[jax.Array]:
    a = _hermitian_part(task, values)
    w = jnp.linalg.eigvalsh(scaled_symmetrically(a, a).values)
    # No eigenvalue changes its sign unless rounding moves it by its whole size.
    error = 2 * math.sqrt(len(w)) * jnp.finfo(w.dtype).eps * abs(w).max() / abs(w).min()
    return [(w < 0).sum(keepdims=True, dtype=np.int32), jnp.where(error < 1, error, jnp.inf)[None]]


def _dense_triangle(task: Factorisation, values: jax.Array, *_: Any) -> list[jax.Array]:
    dense = DenseTriangle.of(task)
    a = _hermitian_part(task, values)[dense.order][:, dense.order]
    g, identity = jnp.linalg.cholesky(a), jnp.eye(len(a), dtype=a.dtype)
    whitened = solve_triangular(g, solve_triangular(g, a, lower=True).conj().T, lower=True)
    error = jnp.linalg.norm(whitened - identity) + jnp.finfo(a.dtype).eps
    is_found = jnp.isfinite(error)
    return [
        jnp.where(is_found, g, identity)[dense.places],
        jnp.where(is_found, error, jnp.inf)[None],
    ]


class _Kernel(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        return {"structure": np.int64(call.params["task"].structure)}


def _inertia_types(values: Any, *_: Any, **__: Any) -> list[Any]:
    return [(1, np.int32), (1, np.finfo(values.dtype).dtype)]


def _triangle_types(values: Any, *_: Any, task: Factorisation) -> list[Any]:
    return [(cpu.triangle_size(task.plan), values.dtype), (1, np.finfo(values.dtype).dtype)]


# Operands: the plan, the values, and the numbers and the tag of a stored factor.
inertia_p = BatchedPrimitive("jax_sla_direct_inertia", _inertia_types, tables=1, vectors=3)
triangle_p = BatchedPrimitive("jax_sla_direct_triangle", _triangle_types, tables=1, vectors=3)
lower_by_choice(inertia_p, [_Kernel(), OnDenseCopy(_dense_inertia)])
lower_by_choice(triangle_p, [_Kernel(), OnDenseCopy(_dense_triangle)])
