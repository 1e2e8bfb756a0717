"""`svds`, as an eigenproblem that holds `A` and `A^H` apart and so never forms `A^H A`.

The largest singular values are the largest eigenvalues of `[[0, A], [A^H, 0]]`. Its zeros would
hide the smallest. For a tall `A` those are `sqrt(alpha w)`, for the values `w` nearest to 0 of

    [ -alpha I   A ] [ r ]       [ 0 ]
    [    A^H     0 ] [ v ]  =  w [ v ]        where r = A v / alpha
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_choice, as_dtype, as_numbers, floating_dtype
from jax_sla._checks.powers import exponents, normaliser, power_of_two
from jax_sla._checks.tolerances import tolerances
from jax_sla._eigen.arguments import (
    checked_request,
    delivered,
    first_vectors,
    for_each_member,
    with_failures,
)
from jax_sla._eigen.blocks import combine, epsilon, gram, norms, peaks, phases, quotient
from jax_sla._eigen.eigsh import joined
from jax_sla._eigen.hermitian import hermitian_pairs
from jax_sla._eigen.methods import LOBPCG, hermitian_search
from jax_sla._eigen.pencil import Pencil, times_block
from jax_sla._eigen.search import HermitianSearch
from jax_sla._matrix.algebra import diagonal_pattern
from jax_sla._matrix.derived import derived
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import as_sparse
from jax_sla._solving.failed_derivatives import nan_if_failed
from jax_sla._solving.failure import OnFailure, Policy
from jax_sla._status import SolveInfo, Status

Triplets = tuple[jax.Array, jax.Array, jax.Array, SolveInfo]  # u and v are blocks


def svds(
    A: Any,
    k: int = 6,
    which: str = "LM",
    *,
    method: str | LOBPCG = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    v0: Any = None,
    on_failure: OnFailure = "nan",
    return_info: bool = False,
) -> Any:
    """Finds `k` checked singular values and their vectors. Differentiable in `A`.

    Args:
        A: A `SparseMatrix` of any shape `(m, n)`, or anything that `as_sparse` takes.
        k: The number of values, from 1 to `min(m, n)`.
        which: `"LM"` for the largest, or `"SM"` for the smallest.
        method: As for `eigsh`. LOBPCG finds only the largest.
        rtol: As for `eigsh`.
        maxiter: As for `eigsh`.
        v0: A guess for some of the right vectors, `[n]` or columns `[..., n, j]`.
        on_failure: As for `solve`.
        return_info: Whether to return a `SolveInfo` too, with an entry for each problem.

    Returns:
        `(u, s, vh)`, or `((u, s, vh), info)`, laid out as by `jnp.linalg.svd`, so `s` descends.
        The right vectors have the signs of `eigsh`.
    """
    policy = Policy.of(on_failure, return_info)
    is_smallest = as_choice("which", which, "LM", "SM") == "SM"
    if callable(A):
        raise TypeError("A is a function, but svds needs a matrix")
    matrix = as_sparse(A)
    (m, n), pattern, dtype = matrix.shape, matrix.pattern, floating_dtype(A=matrix.values)
    request = checked_request(None, min(m, n), "SM" if is_smallest else "LA", k, rtol, maxiter)
    start = first_vectors(None if v0 is None else as_numbers("v0", v0), n, dtype)
    whole, mass = _augmented(pattern)
    pencil = Pencil.of(whole, mass if is_smallest else None, True)
    search, _ = hermitian_search(method, dataclasses.replace(request, pencil=pencil), (), start)

    def one(values: jax.Array, start: jax.Array) -> Any:
        unit = power_of_two(
            jnp.clip(normaliser(exponents(jax.lax.stop_gradient(values))), -120, 120), dtype
        )
        right = start.reshape(len(start) // n, n)
        left = (
            times_block(pattern, values * unit, right) if len(right) else jnp.zeros((0, m), dtype)
        )
        start = jnp.concatenate([left * quotient(norms(right), norms(left))[:, None], right], 1)
        find = _smallest if is_smallest else _largest
        u, s, v, info = find(search, pattern, values * unit, jax.lax.stop_gradient(start).ravel())
        turns = phases(v)
        return with_failures(((u * turns).T, s / unit, (v * turns).conj()), info, [values], policy)

    return delivered(
        for_each_member(one, as_dtype(matrix.values, dtype), start), policy, return_info
    )


def _largest(search: HermitianSearch, pattern: Pattern, values: jax.Array, start: Any) -> Triplets:
    goal = jnp.array([jnp.inf, -1], values.real.dtype)
    zeros = jnp.zeros(sum(pattern.shape), values.dtype)
    w, x, found = hermitian_pairs(
        search, goal, start, jnp.concatenate([values, values.conj(), zeros])
    )
    u, v = jnp.split(x * 2**0.5, pattern.shape[:1], 1)
    return _completed(u), jnp.where(w > 0, w, -w), _completed(v), found.info


def _smallest(search: HermitianSearch, pattern: Pattern, values: jax.Array, start: Any) -> Triplets:
    (m, n), eps, limits = pattern.shape, epsilon(values), tolerances(values.dtype)
    # The matrix above is best conditioned if alpha is near the smallest singular value. Pivoting is
    # needed if it is much smaller than this.
    alpha, is_tall = eps ** (1 / 3), m >= n

    def pairs(of_columns: bool, target: Any) -> Any:
        """The values, the parts `r` and the vectors, which are the right ones if `of_columns`."""
        mass = ((jnp.arange(m + n) >= m) == of_columns).astype(values.dtype)
        entries = jnp.concatenate([values, values.conj(), alpha * (mass - 1)])
        goal = jnp.where(jnp.arange(2) == 0, target, 1).astype(values.real.dtype)
        w, x, found = hermitian_pairs(search, goal, start, entries, mass)
        return w, *jnp.split(x, [m], 1)[:: 1 if of_columns else -1], found

    w, images, short, found = pairs(is_tall, 0)
    info, clusters = found.info, found.clusters[::-1]
    # The eigenproblem tells values apart by their squares, and this does so by their sizes.
    _, s, turn = jnp.linalg.svd(jax.lax.stop_gradient(images.T) * alpha, full_matrices=False)
    images, short = (combine(each, turn.conj().T) for each in (images, short))
    is_zero = s <= jnp.maximum(8 * eps, eps / limits.worst_error * s[0])
    # Where only the squares are tied, the eigenproblem's derivatives are those of other vectors.
    is_mixed = ((clusters == clusters[:, None]) & (abs(s - s[:, None]) > 64 * eps)).any(-1)
    status = jnp.where(is_zero, Status.SINGULAR.value, 0)[:, None]
    mixed = jnp.where(is_mixed & info.ok, Status.ILL_CONDITIONED.value, 0)[:, None]
    images, short, change = (
        jax.lax.stop_gradient(x) + nan_if_failed(x - jax.lax.stop_gradient(x), mixed)
        for x in (images, short, (w - jax.lax.stop_gradient(w))[::-1, None])
    )
    root = jnp.sqrt(jnp.where(is_zero, 1, s**2 + alpha * change[:, 0]))
    s = jnp.where(is_zero, s + nan_if_failed(change, status)[:, 0], root)

    # A zero value leaves no image, so its other vector comes from the other side's problem.
    _, _, null, other = pairs(not is_tall, jnp.where(is_zero.any() & info.ok, 0, -jnp.inf))
    lengths = jnp.linalg.norm(jnp.where(is_zero[:, None], 1, images), axis=-1, keepdims=True)
    lost = nan_if_failed((images - jax.lax.stop_gradient(images)), status)
    long = _completed(
        jnp.where(is_zero[:, None], jax.lax.stop_gradient(null[::-1]) + lost, images / lengths)
    )
    # Within a cluster the images turn towards each other. Each of these steps mends one more order.
    for _ in range(2):
        long = 1.5 * long - 0.5 * combine(
            long, jnp.where(clusters == clusters[:, None], gram(long, long), 0)
        )
    info = joined(info, jax.tree.map(lambda each: each * is_zero.any(), other.info), is_zero.any())

    u, v = (long, short) if is_tall else (short, long)
    misfit = functools.partial(_misfit, s=s)
    worst = jnp.maximum(misfit(pattern, values, v, u), misfit(pattern.T, values.conj(), u, v))
    allowed = max(limits.worst_error, 16 * (search.rtol or 0)) * s[0] + 64 * eps
    is_refused = info.ok & ~(worst <= allowed)
    status = jnp.where(is_refused, Status.ILL_CONDITIONED.value, info.status)
    return u, s, v, dataclasses.replace(info, status=status)


def _misfit(pattern: Pattern, values: Any, x: Any, y: Any, s: Any) -> jax.Array:
    values, x, y, s = jax.lax.stop_gradient((values, x, y, s))
    return peaks(times_block(pattern, values, x, True) - s[:, None] * y).max()


def _completed(x: jax.Array) -> jax.Array:
    """Orthonormal, with the derivative of `x`. Only vectors of zero values change noticeably."""
    fixed = jax.lax.stop_gradient(x)
    q, r = jnp.linalg.qr(fixed.T)
    return q.T * phases(r.diagonal()[:, None]).conj() + (x - fixed)


@derived
def _augmented(pattern: Pattern) -> tuple[Pattern, Pattern]:
    """The entries of `A`, those of `A^H` and a diagonal; and that diagonal alone."""
    m, diagonal = pattern.shape[0], diagonal_pattern(sum(pattern.shape))
    row, col = pattern.row, pattern.col.astype(np.int64) + m
    return Pattern(
        np.r_[row, col, diagonal.row], np.r_[col, row, diagonal.row], diagonal.shape
    ), diagonal
