"""Solves with a dense copy of a sparse matrix, and so on a GPU by its batched libraries.

As on the CPU, LDL is LU after a check of the symmetry.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.extra_precision import sums_of_runs
from jax_sla._checks.powers import times_power
from jax_sla._checks.probe import probe
from jax_sla._checks.refinement import attempt
from jax_sla._checks.scaled_matrix import scaled_symmetrically, with_unit_diagonal
from jax_sla._checks.square_system import SquareSystem
from jax_sla._checks.tolerances import tolerances
from jax_sla._dense import routines
from jax_sla._dense.composed.factors import by_cholesky, transposed
from jax_sla._dense.composed.report import filled_solutions, report_solutions
from jax_sla._dense.composed.stored_factor import packed, unpacked
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.tuning import MOST_DENSE_BYTES
from jax_sla._matrix.entries import Entries, constant, merged_pattern, take
from jax_sla._matrix.linear_map import over_batch
from jax_sla._native.batches import flatten, vary_like
from jax_sla._native.extension import cpu
from jax_sla._solving.failure import Policy
from jax_sla._status import Status


def fits(task: Factorisation, members: int, dtype: np.dtype) -> bool:
    return members * task.shape[0] ** 2 * dtype.itemsize <= MOST_DENSE_BYTES


def factor(task: Factorisation, values: jax.Array) -> list[jax.Array]:
    a = matrices(task, values)
    return _cholesky(a) if task.structure == cpu.Structure.POSITIVE_DEFINITE else routines.factor(a)


def solve(
    task: Factorisation, b: jax.Array, *arrays: jax.Array, transpose: bool, policy: Policy
) -> list[jax.Array]:
    """`arrays` are the operator's, and then any stored factor."""
    count = 1 if task.pattern else 2
    a = matrices(task, *arrays[:count])
    stored = arrays[count:] if task.pattern and task.is_dense else ()
    if stored and stored[0].shape[-1] != task.stored_size:
        raise ValueError("the factor has the wrong shape")
    if task.structure == cpu.Structure.POSITIVE_DEFINITE:
        results, of_matrix = _solve_by_cholesky(b, a, *stored, transpose=transpose)
    else:
        results = routines.solve(b, a, *stored, transpose=transpose, failure_fill=Policy.KEEP.fill)
        of_matrix = _symmetry_status(task.structure, a)

    x, status, steps, residual, pivoted, error = results
    is_finite = status != Status.NON_FINITE.value
    # A fault of the matrix, such as asymmetry, counts for more than the status of its solve.
    is_overruled = is_finite & (of_matrix != 0)
    status = jnp.where(is_overruled, of_matrix, status)
    is_invalid = jnp.zeros((), bool) if task.pattern else (arrays[1] < 0).any(-1)
    status = jnp.where(is_invalid, Status.INVALID_INDEX.value, status)
    x, residual, error = filled_solutions(x, status, residual, error, b, is_finite, policy.fill)
    is_tried = ~(is_overruled | is_invalid)
    info = status, steps * is_tried, jnp.where(is_invalid, jnp.nan, residual), pivoted & is_tried
    return [x, *(field[..., None] for field in (*info, error))]


def determinant(values: jax.Array, task: Factorisation, with_gradient: bool) -> list[jax.Array]:
    """The results of the CPU's handler. The status is that of a solve."""
    assert task.pattern is not None
    a = matrices(task, values)
    b = jnp.zeros_like(a, shape=a.shape[:-1])
    _, status, _, _, pivoted, _ = solve(task, b, values, transpose=False, policy=Policy.KEEP)
    sign, log_size, error = (each[..., None] for each in routines.slogdet(a))
    is_inaccurate = (status == 0) & (error > tolerances(a.dtype).worst_error)
    status = jnp.where(is_inaccurate, Status.ILL_CONDITIONED.value, status)
    if task.structure in (cpu.Structure.HERMITIAN, cpu.Structure.POSITIVE_DEFINITE):
        sign = jnp.sign(sign.real).astype(sign.dtype)
    gradient = []
    if with_gradient:
        inverse, of_inverse, *_, inverse_error = routines.inv(a, failure_fill=Policy.KEEP.fill)
        error = jnp.maximum(error, inverse_error[..., None])
        status = jnp.where(status == 0, of_inverse[..., None], status)
        places = constant(task.pattern.col * a.shape[-1] + task.pattern.row)
        gradient = [over_batch(lambda one: take(one, places), flatten(inverse, 2))]
    is_singular = status == Status.SINGULAR.value
    is_found = (status == 0) | (status == Status.ILL_CONDITIONED.value)
    sign = jnp.where(is_found, sign, jnp.where(is_singular, 0, jnp.nan))
    log_size = jnp.where(is_found, log_size, jnp.where(is_singular, -jnp.inf, jnp.nan))
    return [sign, log_size, status, pivoted, jnp.where(is_found, error, jnp.inf), *gradient]


def matrices(task: Factorisation, *arrays: jax.Array) -> jax.Array:
    def one(values: jax.Array, *indices: jax.Array) -> jax.Array:
        zeros = jnp.zeros(task.shape, values.dtype)
        if 0 in task.shape:
            return zeros
        if task.pattern is None:
            row, col = jnp.split(indices[0], 2)
            return _with_duplicates_summed(zeros, row, col, values)
        entries = Entries.on(merged_pattern(task.pattern, False), values)
        return zeros.at[entries.row, entries.col].set(entries.values, unique_indices=True)

    return over_batch(one, *arrays)


def _with_duplicates_summed(
    zeros: jax.Array, row: jax.Array, col: jax.Array, values: jax.Array
) -> jax.Array:
    """For traced indices. Sorting brings duplicates together, and the first holds their sum."""
    # A dense copy has fewer than 2^31 entries. A negative index is reported, not stored.
    keys = jnp.where((row < 0) | (col < 0), zeros.size, row * zeros.shape[1] + col)
    keys, values = jax.lax.sort((keys, vary_like(values, keys)), num_keys=1)
    places = jnp.where(jnp.diff(keys, prepend=-1) > 0, keys, zeros.size)
    flat = zeros.ravel().at[places].set(sums_of_runs(keys, values), mode="drop")
    return flat.reshape(zeros.shape)


def _symmetry_status(structure: cpu.Structure, a: jax.Array) -> jax.Array:
    if structure == cpu.Structure.GENERAL:
        return jnp.int32(Status.SUCCESS)
    scaled, allowed = scaled_symmetrically(a, a), tolerances(a.dtype).asymmetry_tolerance
    is_asymmetric = scaled.is_asymmetric(allowed, hermitian=structure == cpu.Structure.HERMITIAN)
    return is_asymmetric * jnp.int32(Status.NOT_SYMMETRIC)


def _cholesky(a: jax.Array) -> list[jax.Array]:
    """The scaled matrix's factor, as it is stored."""
    c, status, *_ = routines.cholesky(a, lower=True, failure_fill=Policy.KEEP.fill)
    matrix = with_unit_diagonal(a)
    c = times_power(c, matrix.rows[..., None])
    score = probe(matrix, by_cholesky(c, lower=True)).singularity_score
    is_regular = score < tolerances(a.dtype).singular_from
    status = jnp.where((status == 0) & ~is_regular, Status.SINGULAR.value, status)
    return packed(c, jnp.zeros_like(matrix.rows), status)


def _solve_by_cholesky(
    b: jax.Array, a: jax.Array, *stored: jax.Array, transpose: bool
) -> tuple[list[jax.Array], jax.Array]:
    if stored:
        # A matrix that was singular in a narrower dtype may not be in this one.
        *_, is_ours, of_matrix = unpacked(stored, a.shape[-1])
        is_usable = (is_ours & (of_matrix != Status.SINGULAR.value)).all()
        made = jax.lax.cond(is_usable, lambda: list(stored), lambda: _cholesky(a))
    else:
        made = _cholesky(a)
    c, _, _, of_matrix = unpacked(made, a.shape[-1])
    matrix = with_unit_diagonal(a).transposed(transpose)
    by_factor = transposed(by_cholesky(c, lower=True), transpose)
    system = SquareSystem(matrix, by_factor, probe(matrix, by_factor).condition)
    found = attempt(system, b, of_matrix == 0)
    is_finite = (of_matrix != Status.NON_FINITE.value) & jnp.isfinite(b).all(-1)
    unpivoted = jnp.zeros_like(is_finite)
    return report_solutions(found, b, is_finite, unpivoted, Policy.KEEP.fill), of_matrix
