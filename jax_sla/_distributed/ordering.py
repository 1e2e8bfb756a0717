"""`partition_order`."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jax_sla._arguments import as_count
from jax_sla._matrix.analysis import require_room
from jax_sla._matrix.compressed_rows import sorted_rows
from jax_sla._matrix.convert import as_pattern


def partition_order(pattern: Any, parts: int) -> np.ndarray:
    """A numbering of the unknowns in which the blocks of `distribute` share few neighbours.

    It uses METIS, and needs the whole pattern in one process.

    Args:
        pattern: A square `Pattern`, or a matrix that has it.
        parts: The number of devices along the mesh axis.

    Returns:
        The old index of each new one. Solve with `A[order][:, order]` and `b[order]`. Then
        `x[np.argsort(order)]` is in the old numbering.
    """
    pattern, parts = as_pattern(pattern), as_count("parts", parts, 1)
    n = pattern.shape[0]
    if n != pattern.shape[1]:
        raise ValueError(f"pattern has shape {pattern.shape}, but must be square")
    require_room(pattern, per_line=64, per_entry=64)
    off = pattern.row != pattern.col
    graph = csr_array((np.ones(off.sum(), bool), (pattern.row[off], pattern.col[off])), (n, n))
    return _bisected(sorted_rows(graph + graph.T), max(-(-n // parts), 1))


def _bisected(graph: csr_array, block: int) -> np.ndarray:
    """Splits the nodes between whole blocks, and then each side in the same way."""
    n = graph.shape[0]
    if n <= block or not graph.nnz:
        return np.arange(n)
    is_second = _halves(graph, -(-n // block) // 2 * block)
    sides = np.flatnonzero(~is_second), np.flatnonzero(is_second)
    return np.concatenate([side[_bisected(graph[side][:, side], block)] for side in sides])


def _halves(graph: csr_array, first: int) -> np.ndarray:
    """A flag for each node, which is false for exactly `first` of them."""
    import pymetis

    n, arrays = graph.shape[0], (graph.indptr, graph.indices)
    adjacency = pymetis.CSRAdjacency(*(each.astype(pymetis.zero_copy_dtype()) for each in arrays))
    found = pymetis.part_graph(2, adjacency, tpwgts=[first / n, 1 - first / n], recursive=True)
    is_second = np.array(found.vertex_part, bool)
    # METIS meets the sizes only roughly. Nodes with most neighbours across the cut change sides.
    while excess := int(first - (~is_second).sum()):
        is_giving = is_second if excess > 0 else ~is_second
        nodes = np.flatnonzero(is_giving)
        gain = (graph @ np.where(is_giving, -1, 1))[nodes]
        at_cut = np.count_nonzero(gain > -np.diff(graph.indptr)[nodes])
        moved = np.argsort(-gain / np.maximum(np.diff(graph.indptr)[nodes], 1), kind="stable")
        is_second[nodes[moved[: min(abs(excess), at_cut or n)]]] = excess < 0
    return is_second
