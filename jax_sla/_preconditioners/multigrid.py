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
from jax_sla._matrix.pattern import as_table
from jax_sla._matrix.sparse_product import ProductSizes, by_terms
from jax_sla._native.extension import cpu
from jax_sla._native.loops import scan
from jax_sla._preconditioners import block_jacobi
from jax_sla._preconditioners.hierarchy import COARSEST_BLOCK, Coarsening, Hierarchy, spreading

_POWER_STEPS = 8
_WEIGHTS, _SAFE_UP_TO = (1.025, 2.67), 1.3


def set_up(hierarchy: Hierarchy, matrix: Entries) -> jax.Array:
    """The state: A, then W, P, P^T and the coarse matrix for each level, then the last's inverse.

    With its own copy of A, the cycle stays positive definite when it serves another matrix.
    """
    matrix = with_raised_diagonal(matrix)
    state, pattern = [matrix.values], hierarchy.finest
    for step in hierarchy.steps:
        weights, smoother = smoothers(matrix)
        tentative = jnp.asarray(step.tentative.data.astype(np.float32), smoother.dtype)
        sources = spreading(pattern, pattern.data, step.spreads_to, step.tentative)
        p = _product((sources, smoother), (step.tentative, tentative), step.prolongation)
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
    return v_cycle(matrix, weights, prolongation @ below @ prolongation.transposed(True))


def with_raised_diagonal(matrix: Entries) -> Entries:
    """Raises it a little, or rounding would decide the sign of a zero eigenvalue."""
    raised = 1 + float(np.finfo(matrix.values.dtype).eps) ** 0.75
    return matrix.with_values(
        jnp.where(matrix.is_on_diagonal, raised * matrix.values, matrix.values)
    )


def smoothers(matrix: Entries) -> tuple[jax.Array, jax.Array]:
    """The diagonal of W, and the values of the matrix that takes T to P."""
    weights = _weights(matrix)
    identity = matrix.is_on_diagonal.astype(weights.real.dtype)
    return weights, identity - (matrix.at_rows(weights) * matrix.values).real * (4 / 3)


def v_cycle(matrix: Entries, weights: jax.Array, correction: LinearMap) -> LinearMap:
    """One level, around the correction from those below it."""
    a = matrix.linear_maps()[0]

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
    bound = matrix.row_sums(magnitude(matrix.values * matrix.at_rows(inverse)))
    return inverse / jnp.maximum(bound / _SAFE_UP_TO, jnp.where(radius > 1, radius, 1))


def _product(
    left: tuple[csr_array, jax.Array], right: tuple[csr_array, jax.Array], result: csr_array
) -> jax.Array:
    """The values of a product, given its pattern."""
    a, b, values = left[0], right[0], (left[1], right[1])
    tables = [as_table(each.indptr, each.indices) for each in (a, b, result)]
    return by_terms(tables, values, ProductSizes.of(a, b, result), cpu.ProductPart.RESULT)
