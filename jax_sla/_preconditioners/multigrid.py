"""One V-cycle of smoothed aggregation, in plain JAX.

With `W = D^-1 / rho(D^-1 A)`, a level smooths by two Jacobi steps `x += w W (b - A x)` before and
after its coarse correction. The two `w` are the reciprocals of Chebyshev's roots on [0.25, 1.1].
Together they damp all of (0, 1.35), so the cycle is symmetric and positive definite if A is and
`rho(W A)` lies in that range. The power method can miss a local peak, so Gershgorin's bound
enforces it row by row.

The prolongation is `P = (I - 4/3 Re(W A)) T`. It is real, so the transposed cycle has the same one.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jax_sla._checks.powers import magnitude
from jax_sla._matrix.entries import Entries, constant, take
from jax_sla._matrix.linear_map import LinearMap
from jax_sla._native.extension import TooLargeError
from jax_sla._native.loops import scan
from jax_sla._preconditioners import block_jacobi
from jax_sla._preconditioners.hierarchy import COARSEST_BLOCK, Coarsening, Hierarchy

_POWER_STEPS = 8
_MOST_PADDED = 2**26
_WEIGHTS, _SAFE_UP_TO = (1.025, 2.67), 1.3


def set_up(hierarchy: Hierarchy, matrix: Entries) -> jax.Array:
    """The state: A, then W, P, P^T and the coarse matrix for each level, then the last's inverse.

    With its own copy of A, the cycle stays positive definite when it serves another matrix. That
    copy's diagonal is raised a little, or rounding would decide the sign of a zero eigenvalue.
    """
    raised = 1 + float(np.finfo(matrix.values.dtype).eps) ** 0.75
    values = jnp.where(matrix.row == matrix.col, raised * matrix.values, matrix.values)
    matrix = matrix.with_values(values)
    state, pattern = [matrix.values], hierarchy.finest
    for step in hierarchy.steps:
        weights = _weights(matrix)
        on_diagonal = (matrix.row == matrix.col).astype(weights.real.dtype)
        smoother = on_diagonal - (take(weights, matrix.row) * matrix.values).real * (4 / 3)
        tentative = jnp.asarray(step.tentative.data.astype(np.float32), smoother.dtype)
        sources = step.spreads_to if len(step.spreads_to) else pattern.indices
        p = _product((pattern, smoother), (step.tentative, tentative), step.prolongation, sources)
        p = p.astype(weights.dtype)
        r = take(p, constant(step.restriction.data - 1))
        smoothed = _product((pattern, matrix.values), (step.prolongation, p), step.product)
        coarse = _product((step.restriction, r), (step.product, smoothed), step.coarse)
        state += [weights, p, r, coarse]
        matrix, pattern = Entries.on(step.merged[1], coarse), step.coarse
    return jnp.concatenate([*state, block_jacobi.set_up(matrix, _block_size(matrix))])


def linear_map(hierarchy: Hierarchy, matrix: Entries, state: jax.Array) -> LinearMap:
    values, rest = jnp.split(state, [len(matrix.values)])
    return _from_level(hierarchy.steps, matrix.with_values(values), rest)


def _from_level(steps: tuple[Coarsening, ...], matrix: Entries, state: jax.Array) -> LinearMap:
    if not steps:
        return block_jacobi.linear_map(state, _block_size(matrix))
    step = steps[0]
    sizes = matrix.shape[0], step.prolongation.nnz, step.restriction.nnz, step.coarse.nnz
    weights, p, _, coarse, rest = jnp.split(state, np.cumsum(sizes))
    prolongation = Entries.on(step.merged[0], p).linear_maps()[0]
    below = _from_level(steps[1:], Entries.on(step.merged[1], coarse), rest)
    a, correction = matrix.linear_maps()[0], prolongation @ below @ prolongation.transposed(True)

    def cycle(b: jax.Array, transpose: bool) -> jax.Array:
        # As loops, the steps compile once, and XLA cannot compute x anew in each gather.
        def before(carry: Any, weight: jax.Array) -> Any:
            x = jax.lax.optimization_barrier(carry[0] + weight * weights * carry[1])
            return x, b - a.transposed(transpose)(x)

        def after(x: jax.Array, weight: jax.Array) -> jax.Array:
            return x + weight * weights * (b - a.transposed(transpose)(x))

        schedule = jnp.array(_WEIGHTS, b.real.dtype)
        x, residual = scan(before, (jnp.zeros_like(b), b), schedule)
        return scan(after, x + correction.transposed(transpose)(residual), schedule, reverse=True)

    return LinearMap(*(functools.partial(cycle, transpose=each) for each in (False, True)))


def _block_size(matrix: Entries) -> int:
    return matrix.shape[0] if matrix.shape[0] <= COARSEST_BLOCK else 1


def _weights(matrix: Entries) -> jax.Array:
    n, inverse, a = matrix.shape[0], 1 / matrix.safe_diagonal(), matrix.linear_maps()[0]

    def power_step(carry: Any, _: Any) -> Any:
        v = a(carry[0]) * inverse / carry[1]
        return v, jnp.linalg.norm(v)

    # The kernels' `irregular`, so that both implementations start from the same numbers.
    mixed = jnp.arange(1, n + 1, dtype=np.uint32) * np.uint32(0x9E3779B9)
    bits = (mixed ^ mixed >> 15) * np.uint32(0x2C1B3C6D) >> 8
    start = jnp.zeros_like(inverse) + (bits.astype(inverse.real.dtype) / 2**24 - 0.5)
    _, radius = scan(power_step, (start, jnp.linalg.norm(start)), jnp.arange(_POWER_STEPS))
    bound = matrix.row_sums(magnitude(matrix.values * take(inverse, matrix.row)))
    return inverse / jnp.maximum(bound / _SAFE_UP_TO, jnp.where(radius > 1, radius, 1))


def _product(
    left: tuple[csr_array, jax.Array],
    right: tuple[csr_array, jax.Array],
    result: csr_array,
    columns: Any = None,
) -> jax.Array:
    """The values of a product, given its pattern. `columns` replaces those of the left factor.

    Step s takes entry s of every row on the left, so no two of its terms meet in one entry.
    """
    (a, a_values), (b, b_values) = left, right
    size = result.shape[0] * int(np.diff(result.indptr).max())
    if size > max(_MOST_PADDED, 16 * result.nnz):
        raise TooLargeError(
            f"AMG in plain JAX pads rows to the longest, which here needs {size:.3g} entries; use "
            "the CPU's fused kernel, 'ilu0' or a direct method"
        )
    a_start, a_column = constant(a.indptr), constant(a.indices if columns is None else columns)
    b_start, b_column, start = constant(b.indptr), constant(b.indices), constant(result.indptr)

    def padded(first: jax.Array, end: jax.Array, of: csr_array) -> jax.Array:
        """The entries of some rows, and then one that lies outside."""
        entries = first[:, None] + jnp.arange(np.diff(of.indptr).max(), dtype=np.int32)
        return jnp.where(entries < end[:, None], entries, of.nnz)

    def picked(array: jax.Array, entries: jax.Array, outside: int = 0) -> jax.Array:
        return array.at[entries].get(mode="fill", fill_value=outside)

    places = padded(start[:-1], start[1:], result)
    wanted = picked(constant(result.indices), places, result.shape[1])

    def add(total: jax.Array, slot: jax.Array) -> jax.Array:
        k = jnp.where(a_start[:-1] + slot < a_start[1:], a_start[:-1] + slot, a.nnz)
        j = picked(a_column, k, b.shape[0])
        entries = padded(picked(b_start, j), picked(b_start, j + 1), b)
        targets = start[:-1, None] + jax.vmap(jnp.searchsorted)(wanted, picked(b_column, entries))
        terms = picked(a_values, k)[:, None] * picked(b_values, entries)
        return total.at[jnp.where(entries < b.nnz, targets, result.nnz)].add(terms, mode="drop")

    zeros = jnp.zeros_like(a_values, shape=result.nnz)
    return scan(add, zeros, jnp.arange(np.diff(a.indptr).max(), dtype=np.int32))
