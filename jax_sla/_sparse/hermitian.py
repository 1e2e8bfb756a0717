"""What the factor of a Hermitian matrix knows: its inertia, and how to draw Gaussian samples."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.tolerances import tolerances
from jax_sla._direct.inspection import in_sparse_layout, inertia_p, triangle_p
from jax_sla._direct.solver import DirectSolver
from jax_sla._direct.triangle import solve_transposed
from jax_sla._solving.failed_derivatives import nan_where_failed
from jax_sla._solving.staging import staged
from jax_sla._status import LAST_OK, SolveInfo, Status


def inertia(
    solver: DirectSolver, values: jax.Array, state: list[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], SolveInfo]:
    values, n = jax.lax.stop_gradient(values), solver.task.shape[0]
    negative, error = _zeros(values, jnp.int32), _zeros(values, values.real.dtype)
    if n:
        task, stored = in_sparse_layout(solver, values, state)
        negative, error = inertia_p(task.plan, values, *stored, task=task)
    info = _report(solver, values, state, error, jnp.isfinite(error))
    counts = (jnp.where(info.ok, each[..., 0], -1) for each in (negative, n - negative))
    return (next(counts), next(counts)), info


def sample(
    solver: DirectSolver,
    values: jax.Array,
    state: list[jax.Array],
    key: Any,
    shape: tuple[int, ...],
) -> tuple[jax.Array, SolveInfo]:
    """`G^-T z` for white noise `z`. If `A = G G^H`, its covariance is `A^-T`."""
    x = jax.random.normal(key, (*shape, *values.shape[:-1], solver.task.shape[0]), values.dtype)
    error = _zeros(values, values.real.dtype)
    if solver.task.shape[0]:
        task, stored = in_sparse_layout(solver, values, state)
        g, error = triangle_p(task.plan, values, *stored, task=task)
        x = solve_transposed(task, g, x)
    info = _report(solver, values, state, error, error <= tolerances(x.dtype).worst_error)
    return nan_where_failed(x, info.status[..., None]), info


def _zeros(values: jax.Array, dtype: Any) -> jax.Array:
    return jnp.zeros((*values.shape[:-1], 1), dtype)


def _status(solver: DirectSolver, *arrays: jax.Array) -> list[jax.Array]:
    return [solver.status(*arrays)]


def _report(
    solver: DirectSolver, values: jax.Array, state: Any, error: jax.Array, is_accurate: jax.Array
) -> SolveInfo:
    (status,) = staged(_status, solver, values, *state)
    status = jnp.where((status > LAST_OK) | is_accurate, status, Status.ILL_CONDITIONED.value)
    status, error = status[..., 0], jax.lax.stop_gradient(error)[..., 0]
    steps, pivoted = jnp.zeros_like(status), jnp.zeros_like(status, bool)
    return SolveInfo(status, steps, jnp.zeros_like(error), pivoted, error)
