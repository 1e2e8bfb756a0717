"""From a square pattern to its order of pivots, and from that to a plan for each layout."""

import numpy as np

from jax_sla._matrix.analysis import once_per_pattern, require_room
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._native.extension import cpu


@once_per_pattern
def pivot_order(pattern: Pattern, freedom: cpu.Freedom, spare: int) -> cpu.PivotOrder:
    """Static pivots that keep the fill small.

    The last `spare` entries are diagonal ones that are mostly zero. An order that keeps to the
    diagonal has room for them anyway, and is better for not counting on them as pivots.
    """
    _check(pattern, freedom)
    row, col = pattern.row[: pattern.nnz - spare], pattern.col[: pattern.nnz - spare]
    order = cpu.analyse(row, col, pattern.shape[0], freedom, _dissect)
    return order if order.is_on_diagonal or not spare else pivot_order(pattern, freedom, 0)


@once_per_pattern
def direct_plan(
    pattern: Pattern, freedom: cpu.Freedom, spare: int, layout: cpu.FactorLayout
) -> Table:
    """The index tables with which the CPU's kernels make a factor in this layout."""
    if layout == cpu.FactorLayout.DENSE:
        _check(pattern, freedom)
        return as_table(cpu.scattered_plan(pattern.row, pattern.col, pattern.shape[0]))
    order, is_blocked = pivot_order(pattern, freedom, spare), layout == cpu.FactorLayout.BLOCKED
    return as_table(cpu.sparse_plan(pattern.row, pattern.col, order, is_blocked))


def _dissect(start: np.ndarray, neighbours: np.ndarray) -> Table:
    """METIS's nested dissection order of a graph."""
    import pymetis

    arrays = (each.astype(pymetis.zero_copy_dtype()) for each in (start, neighbours))
    return np.array(pymetis.nested_dissection(pymetis.CSRAdjacency(*arrays))[0], np.int32)


def _check(pattern: Pattern, freedom: cpu.Freedom) -> None:
    below, above = (pattern.row > pattern.col).any(), (pattern.row < pattern.col).any()
    if freedom == cpu.Freedom.SYMMETRIC and below != above:
        raise ValueError(
            f"A holds only its {'lower' if below else 'upper'} triangle, but Cholesky and LDL "
            "take the whole matrix. Mirror it: add each off-diagonal entry again with row and col "
            "swapped (conjugated, if A is Hermitian). To solve with the triangle itself, use LU."
        )
    require_room(pattern, per_line=64, per_entry=16)
