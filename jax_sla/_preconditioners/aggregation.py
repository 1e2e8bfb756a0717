"""Groups the unknowns of one level of a multigrid hierarchy."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jax_sla._matrix.compressed_rows import ones, rows_of, sorted_rows
from jax_sla._native.extension import cpu

_LEAST_HUB, _HUB_OVER_MEAN = 100, 20  # entries in a row


def aggregate(
    matrix: csr_array, vectors: int, typical: csr_array | None, strength: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Gives each unknown's aggregate, or -1, and a flag for each strong entry, or None if all are.

    A hub is a very long row, such as a constraint on the mean. It would draw the whole mesh into
    one aggregate, so it gets an aggregate of its own, and its couplings count as weak.
    """
    lengths = np.diff(matrix.indptr)
    is_hub = lengths > max(_LEAST_HUB, _HUB_OVER_MEAN * lengths.mean())
    if not is_hub.any():
        if typical is None:
            return _by_pattern(matrix, vectors), None
        return _by_values(matrix, vectors, typical, strength)
    others = np.flatnonzero(~is_hub)
    rest = sorted_rows(matrix[others][:, others])
    typical = None if typical is None else sorted_rows(typical[others][:, others])
    found, of_rest = aggregate(rest, vectors, typical, strength)
    aggregates = found.max() + is_hub.cumsum()
    is_strong = ~(is_hub[rows_of(matrix)] | is_hub[matrix.indices])
    aggregates[others] = found
    is_strong[is_strong.copy()] = True if of_rest is None else of_rest
    return aggregates, is_strong


def _by_pattern(matrix: csr_array, vectors: int) -> np.ndarray:
    nodes = _nodes(matrix, vectors)
    graph = _between_nodes(ones(matrix), nodes)
    return _grow(graph, rows_of(graph) != graph.indices)[nodes]


def _by_values(
    matrix: csr_array, vectors: int, typical: csr_array, strength: float
) -> tuple[np.ndarray, np.ndarray]:
    """Aggregates grow only along couplings that are strong at both ends.

    Otherwise a soft node between two stiff regions would join them, and they could not move apart.
    """
    nodes = _nodes(matrix, vectors)
    sizes = _between_nodes(abs(typical / (abs(typical.data).max(initial=0) or 1)) ** 2, nodes)
    sizes = sorted_rows(sizes + sizes.T).sqrt()
    row, col, diagonal = rows_of(sizes), sizes.indices, sizes.diagonal()
    roots = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    share = sizes.data = np.where(row != col, sizes.data / roots[row] / roots[col], 0)
    strongest = np.zeros(len(roots))
    np.maximum.at(strongest, row, share)
    is_felt = (share > 0) & (share >= strength * strongest[row])
    aggregates = _grow(sizes, is_felt & (share >= strength * strongest[col]))

    # The rest follow their strongest neighbours. Couplings grow along such a chain, so it ends.
    leader, is_strongest = np.arange(len(roots)), is_felt & (share == strongest[row])
    leads = is_strongest & (aggregates[row] < 0)
    leader[row[leads]] = col[leads]
    for _ in range(len(leader).bit_length()):
        leader = leader[leader]
    felt = csr_array((is_felt, col, sizes.indptr), sizes.shape)
    return aggregates[leader][nodes], felt[nodes[rows_of(matrix)], nodes[matrix.indices]]


def _nodes(matrix: csr_array, vectors: int) -> np.ndarray:
    """The node of each unknown. Those of a node are adjacent, and share their neighbours."""
    n = matrix.shape[0]
    if vectors == 1:
        return np.arange(n)
    signature = ones(matrix) @ np.random.default_rng(0).integers(2**32, size=n)
    return np.r_[0, np.cumsum(np.diff(signature) != 0)]


def _between_nodes(sizes: Any, nodes: np.ndarray) -> csr_array:
    if nodes[-1] + 1 == len(nodes):
        return sizes
    merge = csr_array((np.ones(len(nodes), sizes.dtype), nodes, np.arange(len(nodes) + 1)))
    return sorted_rows(merge.T @ sizes @ merge)


def _grow(graph: csr_array, is_kept: np.ndarray) -> np.ndarray:
    start = np.r_[0, is_kept.cumsum()][graph.indptr].astype(np.int32)
    kept = np.flatnonzero(is_kept)
    if graph.dtype != bool:  # the strongest neighbour first
        kept = kept[np.lexsort((-graph.data[kept], rows_of(graph)[kept]))]
    return cpu.aggregate(start, graph.indices[kept].astype(np.int32, copy=False))
