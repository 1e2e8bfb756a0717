"""The direct methods by the dense routines, and so on a GPU by its batched libraries.

As on the CPU, LDL is LU after a check of the symmetry.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._dense import routines
from jax_sla._dense.composed.cholesky import diagonal_scales, is_asymmetric
from jax_sla._dense.composed.determinant import log_determinant
from jax_sla._dense.composed.factors import by_cholesky
from jax_sla._dense.composed.refinement import attempt
from jax_sla._dense.composed.report import filled_solutions, report_solutions
from jax_sla._dense.composed.scaled_matrix import ScaledMatrix
from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.extension import TooLargeError
from jax_sla._solving.failure import Policy
from jax_sla._sparse.direct.factorisation import Factorisation, Structure
from jax_sla._sparse.entries import Entries, constant, merged_pattern, take
from jax_sla._sparse.linear_map import over_batch
from jax_sla._status import NO_FACTOR, Status

# For one copy of the matrices on one device. A solve holds several.
_MOST_BYTES = 2**33
_FINAL_VERDICTS = np.array(
    [NO_FACTOR, Status.NOT_POSITIVE_DEFINITE, Status.NOT_SYMMETRIC, Status.NON_FINITE]
)


def fits(task: Factorisation, members: int, dtype: np.dtype) -> bool:
    return members * task.shape[0] ** 2 * dtype.itemsize <= _MOST_BYTES


def refuse_if_too_large(task: Factorisation, members: int, dtype: np.dtype) -> None:
    if fits(task, members, dtype):
        return
    size = members * task.shape[0] ** 2 * dtype.itemsize
    raise TooLargeError(
        f"on this device the matrices are solved as dense ones, which need {size:.3g} bytes, and "
        f"the limit is {_MOST_BYTES:.3g}; {'split the batch with `jax.lax.map`, ' * (members > 1)}"
        "use a Krylov method or the CPU, or on a GPU concrete indices and implementation='sparse'"
    )


def factor(task: Factorisation, values: jax.Array) -> list[jax.Array]:
    a = _matrices(task, values)
    return [_cholesky(a)] if task.structure == Structure.POSITIVE_DEFINITE else routines.factor(a)


def solve(
    task: Factorisation, b: jax.Array, *arrays: jax.Array, transpose: bool, policy: Policy
) -> list[jax.Array]:
    """`arrays` are the operator's, and then any stored factor."""
    count = 1 if task.pattern else 2
    a, stored = (
        _matrices(task, *arrays[:count]),
        arrays[count:] if task.pattern and task.is_dense else (),
    )
    if stored and stored[0].shape[-1] != task.stored_size:
        raise ValueError("the factor has the wrong shape")
    if task.structure == Structure.POSITIVE_DEFINITE:
        results, verdict = _solve_by_cholesky(b, a, *stored, transpose=transpose)
    else:
        results = routines.solve(b, a, *stored, transpose=transpose, failure_fill=Policy.KEEP.fill)
        verdict = _verdict_on_symmetry(task.structure, a)

    x, status, steps, residual, pivoted, error = results
    is_finite = status != Status.NON_FINITE.value
    is_overruled = is_finite & (verdict != 0)
    status = jnp.where(is_overruled, verdict, status)
    is_invalid = jnp.zeros((), bool) if task.pattern else (arrays[1] < 0).any(-1)
    status = jnp.where(is_invalid, Status.INVALID_INDEX.value, status)
    x, residual = filled_solutions(x, status, residual, b, is_finite, policy.fill)
    is_tried = ~(is_overruled | is_invalid)
    info = status, steps * is_tried, jnp.where(is_invalid, jnp.nan, residual), pivoted & is_tried
    return [x, *(field[..., None] for field in (*info, jnp.where(is_tried, error, jnp.inf)))]


def determinant(task: Factorisation, values: jax.Array, with_gradient: bool) -> list[jax.Array]:
    """The results of the CPU's handler. The status is that of a solve."""
    assert task.pattern is not None
    a = _matrices(task, values)
    b = jnp.zeros_like(a, shape=a.shape[:-1])
    _, status, _, _, pivoted, _ = solve(task, b, values, transpose=False, policy=Policy.KEEP)
    sign, log_size = (each[..., None] for each in log_determinant(a))
    if task.structure in (Structure.HERMITIAN, Structure.POSITIVE_DEFINITE):
        sign = jnp.sign(sign.real).astype(sign.dtype)
    gradient = []
    if with_gradient:
        inverse, of_inverse, *_ = routines.inv(a, failure_fill=Policy.KEEP.fill)
        status = jnp.where(status == 0, of_inverse[..., None], status)
        places = constant(task.pattern.col * a.shape[-1] + task.pattern.row)
        gradient = [over_batch(lambda one: take(one, places), flatten(inverse, 2))]
    is_singular = status == Status.SINGULAR.value
    sign = jnp.where(status == 0, sign, jnp.where(is_singular, 0, jnp.nan))
    log_size = jnp.where(status == 0, log_size, jnp.where(is_singular, -jnp.inf, jnp.nan))
    return [sign, log_size, status, pivoted, *gradient]


def _matrices(task: Factorisation, *arrays: jax.Array) -> jax.Array:
    def one(values: jax.Array, *indices: jax.Array) -> jax.Array:
        zeros = jnp.zeros(task.shape, values.dtype)
        if 0 in task.shape:
            return zeros
        if task.pattern is None:
            row, col = jnp.split(indices[0], 2)
            return zeros.at[row, col].add(values, mode="drop", wrap_negative_indices=False)
        entries = Entries.on(merged_pattern(task.pattern, False), values)
        return zeros.at[entries.row, entries.col].set(entries.values, unique_indices=True)

    return over_batch(one, *arrays)


def _verdict_on_symmetry(structure: Structure, a: jax.Array) -> jax.Array:
    if structure == Structure.GENERAL:
        return jnp.int32(Status.SUCCESS)
    scales = (normaliser(exponents(a)) + 1) // 2
    scaled = ScaledMatrix.of(a, scales, scales).values
    return is_asymmetric(scaled, structure == Structure.HERMITIAN) * jnp.int32(Status.NOT_SYMMETRIC)


def _cholesky(a: jax.Array) -> jax.Array:
    """The scaled matrix's factor, in an array of the CPU's size. NO_FACTOR marks success."""
    c, status, *_ = routines.cholesky(a, lower=True, failure_fill=Policy.KEEP.fill)
    scaled = flatten(times_power(c, diagonal_scales(a)[..., None]), 2)
    verdict = jnp.where(status == 0, NO_FACTOR, status)[..., None].astype(a.dtype)
    return jnp.concatenate([scaled, jnp.zeros_like(a, shape=a.shape[:-1]), verdict], -1)


def _solve_by_cholesky(
    b: jax.Array, a: jax.Array, *stored: jax.Array, transpose: bool
) -> tuple[list[jax.Array], jax.Array]:
    if stored:
        # SINGULAR may be the verdict of a narrower dtype, and the CPU's layout is not ours.
        is_usable = jnp.isin(stored[0][..., -1].real, _FINAL_VERDICTS).all()
        made = jax.lax.cond(is_usable, lambda: stored[0], lambda: _cholesky(a))
    else:
        made = _cholesky(a)
    n, scales = a.shape[-1], diagonal_scales(a)
    verdict = jnp.maximum(made[..., -1].real, 0).astype(np.int32)
    by_factor = by_cholesky(unflatten(made[..., : n * n], (n, n)), lower=True)
    matrix = ScaledMatrix.of(a, scales, scales).transposed(transpose)
    found = attempt(matrix, b, lambda v: by_factor(v, transpose), verdict == 0)
    is_finite = (verdict != Status.NON_FINITE.value) & jnp.isfinite(b).all(-1)
    unpivoted = jnp.zeros_like(is_finite)
    return report_solutions(found, b, is_finite, unpivoted, Policy.KEEP.fill), verdict
