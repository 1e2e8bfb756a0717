"""Cuts the tables with which each device computes its rows of a sparse product `C = A B`."""

import dataclasses

import numpy as np
from scipy.sparse import csr_array

from jax_sla._distributed.multigrid import Product
from jax_sla._distributed.partition import Numbering, largest, padded
from jax_sla._distributed.row_blocks import RowBlocks
from jax_sla._distributed.strip import Strip
from jax_sla._matrix.compressed_rows import with_values
from jax_sla._matrix.sparse_product import ProductSizes


@dataclasses.dataclass(frozen=True)
class Factor:
    """B as a process needs it, with a row for each column of its part of A."""

    pattern: csr_array
    columns: Numbering
    entries: Numbering

    @classmethod
    def of(cls, b: Strip, rows: Numbering) -> "Factor":
        return cls(*b.with_ghost_rows(rows))

    def with_values(self, own: np.ndarray) -> csr_array:
        return with_values(self.pattern, self.entries.extended(own))


def plan_product(
    a: Strip, blocks: RowBlocks, b: Factor, c: Strip
) -> tuple[Product, list[np.ndarray]]:
    """The product for A in these blocks, and the entries of B that each block needs."""
    team, width = a.rows.team, len(b.columns)
    numbered = with_values(b.pattern, np.arange(b.pattern.nnz, dtype=np.int32))
    (height,) = largest(team, [col.max() + 1 for col in blocks.col])
    lengths = np.diff(b.pattern.indptr)
    rights, results, terms, widths = [], [], [], []
    for col, rows, entries in zip(blocks.col, a.rows.slices, a.entries.slices, strict=True):
        row_at = np.full(height, -1, np.int32)
        row_at[col[: entries.stop - entries.start]] = a.pattern.indices[entries]
        right, result = numbered[row_at[row_at >= 0]], c.pattern[rows]
        start = np.r_[0, (row_at >= 0).cumsum()]
        # Each device numbers only the columns that it meets, and keeps their order.
        is_met = np.zeros(width, bool)
        is_met[right.indices] = True
        number = is_met.cumsum(dtype=np.int32) - 1
        rights.append((right.indptr[start], number[right.indices], right.data))
        missing = 0, blocks.sizes.rows - result.shape[0]
        results.append((np.pad(result.indptr, missing, "edge"), number[result.indices]))
        terms.append(lengths[a.pattern.indices[entries]].sum(dtype=np.int64))
        widths.append(max(is_met.sum(), 1))

    counts = [max(len(each[1]), 1) for each in rights]
    longest = [np.diff(each[0]).max(initial=1) for each in results]
    count, *sizes = largest(team, counts, terms, longest, widths)
    right = padded([np.r_[each[:2]] for each in rights], height + 1 + count)
    result = padded([np.r_[each] for each in results], blocks.sizes.rows + 1 + c.entries.block)
    padded_counts = blocks.sizes.entries, count, c.entries.block
    return Product(right, result, ProductSizes(padded_counts, *sizes)), [each[2] for each in rights]
