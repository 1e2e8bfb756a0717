"""The structure of a multigrid hierarchy across processes.

Each process aggregates its own unknowns, across the bounds of its devices. So one process
makes the same hierarchy for any device count. The prolongation is smoothed with the whole
matrix, and the coarse matrix is the whole Galerkin product. A level with few rows for each device
moves to fewer devices, so that aggregates can go on growing across the bounds of processes.
"""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jax_sla._distributed.exchange import Gather
from jax_sla._distributed.layout import Layout
from jax_sla._distributed.multigrid import Level, Move, Multigrid
from jax_sla._distributed.partition import Numbering, Partition, largest, padded
from jax_sla._distributed.row_blocks import RowBlocks, SquareBlocks, gather_into
from jax_sla._distributed.sparse_product import FetchingProduct, Product, RightFactor
from jax_sla._distributed.strip import Strip
from jax_sla._matrix.compressed_rows import ones, values_on, with_values
from jax_sla._native.primitive import NO_TABLE
from jax_sla._preconditioners.aggregation import aggregate
from jax_sla._preconditioners.hierarchy import (
    COARSEST_BLOCK,
    LEAST_SHRINKING,
    checked_product,
    filter_weak,
    spreading,
    tentative_prolongation,
    typical_prolongation,
)
from jax_sla._preconditioners.options import AMG

# A device keeps a coarse level if it has this share of its finest rows, or this many.
_LEAST_SHARE, _ENOUGH_ROWS = 1 / 64, 2048


@dataclasses.dataclass(frozen=True)
class _Matrix:
    """One level's pattern, its near-null vectors, and any typical values."""

    strip: Strip
    vectors: np.ndarray
    typical: np.ndarray | None


def analyse(layout: Layout, options: AMG) -> Multigrid:
    comm, matrix, levels = layout.comm, _finest(layout, options), []
    least = max(min(int(layout.strip.rows.block * _LEAST_SHARE), _ENOUGH_ROWS), COARSEST_BLOCK)
    blocks = layout.rows
    while (order := matrix.strip.rows.count) > COARSEST_BLOCK:
        tentative, spreads_to, vectors = _tentative(matrix, options._strength)
        # Each device gets the share of its process's coarse unknowns that it has of the fine ones.
        cuts = matrix.strip.rows.cuts
        coarse_rows = Partition.of_cuts(comm, cuts * len(vectors) // max(cuts[-1], 1))
        if not 0 < coarse_rows.count < LEAST_SHRINKING * order:
            break
        level, matrix = _coarsened(
            matrix, blocks, tentative, spreads_to, coarse_rows, vectors, least
        )
        levels.append(level)
        blocks = level.coarse.rows
    return Multigrid(levels)


def _finest(layout: Layout, options: AMG) -> _Matrix:
    comm, own = layout.comm, layout.strip.rows.own
    values, vectors = options._values, options._vectors

    def check() -> None:
        if values is not None and len(values) != layout.given_count:
            raise ValueError(
                f"AMG has {len(values)} values, but A was made from {layout.given_count} "
                "entries; lay them out like the values that were distributed"
            )
        if vectors is not None and len(vectors) not in (layout.order, len(own)):
            raise ValueError(
                f"near_null_space has shape {vectors.shape}, but A needs [{layout.order}, k], or "
                f"[{len(own)}, k] for this process's rows"
            )

    comm.together(check)
    vectors = np.ones((len(own), 1)) if vectors is None else vectors
    kind = None if values is None else values.dtype
    comm.require_equal(vectors=vectors.shape[1], values=kind, strength=options._strength)
    vectors = vectors if len(vectors) == len(own) else vectors[own.start : own.stop]
    typical = None if values is None else layout.assembled(values)
    comm.require_equal_copies(
        "the arrays of AMG", vectors, NO_TABLE if typical is None else typical
    )
    return _Matrix(layout.strip, vectors, typical)


def _tentative(matrix: _Matrix, strength: float) -> tuple[csr_array, np.ndarray, np.ndarray]:
    """T, the rows of it that the entries spread to, and the coarse vectors.

    T has rows for the own unknowns, and empty ones for those of other processes (the ghosts). The
    further rows that `filter_weak` makes for weak couplings (its guests) come last.
    """
    strip, own = matrix.strip, len(matrix.strip.rows.own)
    vectors, pattern = strip.columns.extended(matrix.vectors), strip.pattern
    typical = None
    if matrix.typical is not None:
        values = strip.with_values(matrix.typical)
        typical = _with_ghost_rows(values, strip.columns.extended(values.diagonal()))
    if not own:
        return csr_array((0, 0)), NO_TABLE, np.zeros((0, vectors.shape[1]))
    # Ghosts show which couplings are strong, and join unknowns that have no other link.
    graph = _with_ghost_rows(ones(pattern), np.ones(len(vectors), bool))
    aggregates, is_strong = aggregate(graph, vectors.shape[1], typical, strength)
    aggregates[own:] = -1
    is_used = np.bincount(aggregates + 1)[1:] > 0
    aggregates = np.r_[is_used.cumsum() - 1, -1][aggregates].astype(aggregates.dtype)
    spreads_to = guests = hosts = NO_TABLE
    if is_strong is not None:
        spreads_to, guests, hosts = filter_weak(pattern, is_strong[: pattern.nnz], aggregates)
    tentative, coarse_vectors = tentative_prolongation(aggregates, vectors, guests, hosts)
    return tentative, spreads_to, coarse_vectors


def _with_ghost_rows(matrix: csr_array, diagonal: np.ndarray) -> csr_array:
    """A square matrix, in which each ghost has its diagonal entry and the mirror of its column."""
    own, size = matrix.shape
    if own == size:
        return matrix
    corner = scipy.sparse.diags_array(diagonal[own:], dtype=diagonal.dtype, format="csr")
    ghosts = scipy.sparse.hstack([matrix[:, own:].T.tocsr(), corner], format="csr")
    return scipy.sparse.vstack([matrix, ghosts], format="csr")


def _coarsened(
    matrix: _Matrix,
    blocks: RowBlocks,
    tentative: csr_array,
    spreads_to: np.ndarray,
    coarse_rows: Partition,
    vectors: np.ndarray,
    least: int,
) -> tuple[Level, _Matrix]:
    a, comm = matrix.strip, coarse_rows.comm

    def times(left: Strip, right: RightFactor) -> Strip:
        pattern = comm.together(lambda: checked_product(left.pattern, right.pattern, a.pattern))
        return Strip(pattern, left.rows, right.columns)

    t, t_values = _whole_tentative(a, tentative, coarse_rows)
    is_filtered = comm.all_gather([len(spreads_to) > 0]).any()
    s = dataclasses.replace(a, pattern=spreading(a.pattern, a.pattern.data, spreads_to, t.pattern))
    p = times(s, t)
    of_p = RightFactor.of(p, a.columns)
    smoothed, (r, r_sources) = times(a, of_p), p.transposed()
    of_smoothed = RightFactor.of(smoothed, r.columns)
    coarse = times(r, of_smoothed)

    typical = None
    if matrix.typical is not None:
        fine, t_matrix = a.with_values(matrix.typical), with_values(t.pattern, t_values)
        p_values = values_on(p.pattern, typical_prolongation(fine, a.pattern, spreads_to, t_matrix))
        right = of_smoothed.with_values(
            values_on(smoothed.pattern, fine @ of_p.with_values(p_values))
        )
        typical = values_on(coarse.pattern, r.with_values(r_sources.of(p_values)) @ right)

    filtered = _filtered_blocks(s, blocks) if is_filtered else None
    restriction = RowBlocks.plan(r)
    s_t, taken = Product.plan(s, filtered or blocks, t, p)
    bits = t_values.astype(np.float32).view(np.int32)
    move, below = _moved(_Matrix(coarse, vectors, typical), least)
    level = Level(
        filtered,
        padded([[bits[own], bits[further]] for own, further in taken], s_t.sizes.entries[1]),
        RowBlocks.plan(p),
        restriction,
        gather_into(r, r_sources),
        s_t,
        FetchingProduct.plan(a, blocks, of_p, smoothed),
        FetchingProduct.plan(r, restriction, of_smoothed, coarse),
        move,
        SquareBlocks.plan(below.strip),
    )
    return level, below


def _whole_tentative(
    a: Strip, tentative: csr_array, coarse_rows: Partition
) -> tuple[RightFactor, Any]:
    """T with the ghosts' rows filled in by their owners, and its values."""
    own, size = a.pattern.shape
    strip = Strip(tentative[:own], a.rows, Numbering(coarse_rows, np.zeros(0, np.int64)))
    factor = RightFactor.of(strip, a.columns)
    guests = tentative[size:]
    guests.resize((guests.shape[0], len(factor.columns)))
    whole = scipy.sparse.vstack([factor.with_values(strip.pattern.data), guests], format="csr")
    return dataclasses.replace(factor, pattern=whole), whole.data


def _filtered_blocks(s: Strip, blocks: RowBlocks) -> RowBlocks:
    """The blocks of A, in which the column of a weak entry is a guest's place, after the halo."""
    lines, first, counts = blocks.lines.copy(), blocks.halo.length, []
    for col, own in zip(blocks.sizes.split(lines)[1], s.entries.slices, strict=True):
        weak = np.flatnonzero(s.pattern.indices[own] >= len(s.columns))
        guests, places = np.unique(s.pattern.indices[own][weak], return_inverse=True)
        col[weak] = first + places
        counts.append(len(guests))
    halo = dataclasses.replace(blocks.halo, length=first + largest(s.rows.comm, counts)[0])
    return RowBlocks(lines, halo, blocks.sizes)


def _moved(matrix: _Matrix, least: int) -> tuple[Move | None, _Matrix]:
    """Merges neighbouring blocks until they have about `least` rows."""
    old = matrix.strip.rows
    active = np.flatnonzero(np.diff(old.offsets))
    if len(active) == 1 or old.count >= least * len(active):
        return None, matrix
    kept = active[:: -(-least * len(active) // old.count)]
    # A device that is kept starts where it did. Any other starts, and so ends, with the next one.
    following = np.searchsorted(kept, np.arange(len(old.offsets)))
    new = Partition(old.comm, np.r_[old.offsets[kept], old.count][following])
    strip, sources = matrix.strip.moved(new)

    def between(source: Partition, target: Partition) -> tuple[Gather, Numbering, np.ndarray]:
        numbering, numbers = source.numbered(np.arange(target.own.start, target.own.stop))
        gather = Gather.plan(numbering, [numbers[k] for k in target.slices], target.block)
        return gather, numbering, numbers

    there, numbering, numbers = between(old, new)
    move = Move(gather_into(strip, sources), there, between(new, old)[0])
    typical = None if matrix.typical is None else sources.of(matrix.typical)
    return move, _Matrix(strip, numbering.extended(matrix.vectors)[numbers], typical)
