"""The structure of a multigrid hierarchy: all that does not depend on the values being solved."""

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jax_sla._matrix.analysis import once_per_pattern, row_plan
from jax_sla._matrix.compressed_rows import numbered_transpose, rows_of, sorted_rows, values_on
from jax_sla._matrix.entries import MergedPattern
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.sparse_product import count_terms, product_pattern
from jax_sla._native.extension import TooLargeError
from jax_sla._native.primitive import NO_TABLE
from jax_sla._preconditioners.aggregation import aggregate
from jax_sla._preconditioners.options import AMG

COARSEST_BLOCK = 64  # as in `multigrid_plan.h`
LEAST_SHRINKING = 0.8  # a level that keeps this share of the unknowns is not made
_LAYOUT_TAG = 0x534C4D01
MOST_KEPT = 3
_MOST_GROWTH = 200  # of the terms in a product, over the entries and rows of A


@dataclasses.dataclass(frozen=True)
class Coarsening:
    """The patterns that lead from one level to the next, as in the kernels' `Coarsening`.

    `tentative` is T, `prolongation` P, `restriction` P^T, `product` A P, and `coarse` P^T A P. Only
    T has true values. Those of P^T number the entries of P from 1.
    """

    tentative: csr_array
    spreads_to: np.ndarray
    prolongation: csr_array
    restriction: csr_array
    product: csr_array
    coarse: csr_array

    @functools.cached_property
    def merged(self) -> tuple[MergedPattern, MergedPattern]:
        """The prolongation and the coarse matrix, for plain JAX."""
        return _merged(self.prolongation), _merged(self.coarse)

    def tables(self) -> list[np.ndarray]:
        patterns = self.tentative, self.prolongation, self.restriction, self.product, self.coarse
        return [
            *(table for each in patterns for table in (each.indptr, each.indices)),
            self.tentative.data.astype(np.float32).view(np.int32),
            self.spreads_to,
            self.restriction.data - 1,
            np.flatnonzero(rows_of(self.coarse) == self.coarse.indices),
            numbered_transpose(self.coarse).data - 1,
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Hierarchy:
    """`finest` is the symmetric pattern of the matrix, with its diagonal."""

    finest: csr_array
    steps: tuple[Coarsening, ...]
    rows: Table  # the kernels' `RowPlan`

    @functools.cached_property
    def plan(self) -> Table:
        """The table that the kernels read: `rows`, followed by each `Coarsening`."""
        parts: list[Any] = [self.rows]
        for step in self.steps:
            parts.append([_LAYOUT_TAG])
            for table in step.tables():
                parts += [len(table)], table
        return as_table(*parts)


def hierarchy_of(pattern: Pattern, options: AMG) -> Hierarchy:
    """A pattern keeps only its newest hierarchies, since a caller may renew the typical values."""
    kept = _kept_for(pattern)
    found = kept.pop(options, None) or _analyse(pattern, options)
    kept[options] = found
    for oldest in list(kept)[:-MOST_KEPT]:
        kept.pop(oldest, None)
    return found


@once_per_pattern
def _kept_for(pattern: Pattern) -> dict[AMG, Hierarchy]:
    return {}


def _analyse(pattern: Pattern, options: AMG) -> Hierarchy:
    n, (values, vectors) = pattern.shape[0], _checked(pattern, options)
    positions = pattern.row, pattern.col
    given = csr_array((np.ones(pattern.nnz, bool), positions), pattern.shape)
    finest = matrix = sorted_rows(given + given.T + scipy.sparse.eye_array(n, dtype=bool))
    typical = None if values is None else csr_array((values, positions), pattern.shape)
    steps = []
    while matrix.shape[0] > COARSEST_BLOCK:
        aggregates, is_strong = aggregate(matrix, vectors.shape[1], typical, options._strength)
        filtered = (
            3 * [NO_TABLE] if is_strong is None else filter_weak(matrix, is_strong, aggregates)
        )
        spreads_to, guests, hosts = filtered
        tentative, vectors = tentative_prolongation(aggregates, vectors, guests, hosts)
        if not 0 < tentative.shape[1] < LEAST_SHRINKING * matrix.shape[0]:
            break
        steps.append(_coarsening(matrix, tentative, spreads_to))
        if typical is not None:
            typical = _typical_coarse(typical, matrix, steps[-1])
        matrix = steps[-1].coarse
    return Hierarchy(finest, tuple(steps), row_plan(pattern, True))


def _merged(matrix: csr_array) -> MergedPattern:
    slots = np.arange(matrix.nnz, dtype=np.int32)
    return MergedPattern(rows_of(matrix), matrix.indices, slots, matrix.shape)


def _checked(pattern: Pattern, options: AMG) -> tuple[np.ndarray | None, np.ndarray]:
    n, values, vectors = pattern.shape[0], options._values, options._vectors
    if values is not None and len(values) != pattern.nnz:
        raise ValueError(f"AMG has {len(values)} values, but A has {pattern.nnz} entries")
    if vectors is not None and len(vectors) != n:
        raise ValueError(f"near_null_space has shape {vectors.shape}, but A needs [{n}, k]")
    return values, np.ones((n, 1)) if vectors is None else vectors


def spreading(
    matrix: csr_array, values: np.ndarray, spreads_to: np.ndarray, tentative: csr_array
) -> csr_array:
    """Values on the entries of the matrix, with the rows of T that they multiply as columns."""
    columns = spreads_to if len(spreads_to) else matrix.indices
    return csr_array((values, columns, matrix.indptr), (matrix.shape[0], tentative.shape[0]))


def filter_weak(
    matrix: csr_array, is_strong: np.ndarray, aggregates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keeps P from spreading over weak couplings, while it still reproduces the vectors.

    For a weak a_ij, unknown j becomes a guest of the aggregate of i, with a further row in T.
    Returns the row of T for each entry of the matrix, the guests, and their aggregates.
    """
    n, row, col = len(aggregates), rows_of(matrix), matrix.indices
    weak = np.flatnonzero(~is_strong & (aggregates[row] != aggregates[col]))
    keys = aggregates[row[weak]].astype(np.int64) * n + col[weak]
    pairs, pair = np.unique(keys, return_inverse=True)
    spreads_to = col.copy()
    spreads_to[weak] = n + pair
    return spreads_to, pairs % n, pairs // n


def tentative_prolongation(
    aggregates: np.ndarray, vectors: np.ndarray, guests: np.ndarray, hosts: np.ndarray
) -> tuple[csr_array, np.ndarray]:
    """T and the coarse vectors, by a QR on each aggregate. Dependent vectors drop out."""
    (n, k), count, peaks = vectors.shape, aggregates.max() + 1, abs(vectors).max(0)
    aggregates = np.r_[aggregates, hosts]
    vectors = np.r_[vectors, vectors[guests]] / np.where(peaks > 0, peaks, 1)
    inside = np.flatnonzero(aggregates >= 0)
    owner, members = aggregates[inside], slice(np.searchsorted(inside, n))
    q, r = vectors[inside].T.copy(), np.zeros((count, k, k))

    def dots(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.bincount(owner[members], u[members] * v[members], count)

    for j in range(k):
        before = dots(q[j], q[j])
        for i in 2 * [*range(j)]:  # twice is enough to be orthogonal
            overlap = dots(q[i], q[j])
            r[:, i, j] += overlap
            q[j] -= overlap[owner] * q[i]
        after = dots(q[j], q[j])
        r[:, j, j] = np.where(after > 1e-20 * before, np.sqrt(after), 0)
        q[j] /= np.where(r[:, j, j] > 0, r[:, j, j], np.inf)[owner]
    is_kept = r.diagonal(0, 1, 2) > 0
    number = is_kept.ravel().cumsum().reshape(count, k) - 1
    rows, which = np.nonzero(is_kept[owner])
    entries = q[which, rows], np.array([inside[rows], number[owner[rows], which]], np.int32)
    return csr_array(entries, (len(vectors), is_kept.sum())), r[is_kept]


def checked_product(left: csr_array, right: csr_array, matrix: csr_array) -> csr_array:
    """The pattern of a product on the way from this matrix to the coarse one."""
    terms = count_terms(left, right)
    if terms > max(_MOST_GROWTH * (matrix.nnz + matrix.shape[0]), 2**28):
        raise TooLargeError(
            f"a coarse level of AMG needs {terms:.3g} products, for a matrix of {matrix.nnz} "
            "entries; many long rows do that, so use 'ilu0' or a direct method"
        )
    return product_pattern(left, right)


def _coarsening(matrix: csr_array, tentative: csr_array, spreads_to: np.ndarray) -> Coarsening:
    product = functools.partial(checked_product, matrix=matrix)
    prolongation = product(spreading(matrix, matrix.data, spreads_to, tentative), tentative)
    restriction, smoothed = numbered_transpose(prolongation), product(matrix, prolongation)
    coarse = product(restriction, smoothed)
    return Coarsening(tentative, spreads_to, prolongation, restriction, smoothed, coarse)


def _typical_coarse(typical: csr_array, matrix: csr_array, step: Coarsening) -> csr_array:
    """`P^T A P` for the typical values."""
    prolongation = typical_prolongation(typical, matrix, step.spreads_to, step.tentative)
    return sorted_rows(prolongation.T @ (typical @ prolongation))


def typical_prolongation(
    typical: csr_array, matrix: csr_array, spreads_to: np.ndarray, tentative: csr_array
) -> csr_array:
    """It only serves to rank couplings, so a rough smoother will do."""
    filtered = spreading(matrix, values_on(matrix, typical), spreads_to, tentative)
    diagonal = typical.diagonal()
    weights = scipy.sparse.diags_array(2 / 3 / np.where(diagonal == 0, np.inf, diagonal))
    return tentative[: len(diagonal)] - (weights @ filtered).real @ tentative
