"""Each device's rows of a sparse product `C = A B`, whose pattern is known."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from jax_sla._distributed.exchange import STATIC, Gather
from jax_sla._distributed.partition import Numbering, largest, padded
from jax_sla._distributed.row_blocks import RowBlocks
from jax_sla._distributed.strip import Strip, entries_of
from jax_sla._matrix.compressed_rows import with_values
from jax_sla._matrix.sparse_product import ProductSizes, product_values


@dataclasses.dataclass(frozen=True)
class RightFactor:
    """B as a process needs it, with a row for each column of its part of A."""

    pattern: csr_array
    columns: Numbering
    entries: Numbering

    @classmethod
    def of(cls, b: Strip, rows: Numbering) -> "RightFactor":
        return cls(*b.with_ghost_rows(rows))

    def with_values(self, own: np.ndarray) -> csr_array:
        return with_values(self.pattern, self.entries.extended(own))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Product:
    """The row tables of B and of C. B has the device's own rows, and then those of the halo."""

    right: Any
    result: Any
    own_rows: int = dataclasses.field(metadata=STATIC)
    sizes: ProductSizes = dataclasses.field(metadata=STATIC)

    @classmethod
    def plan(
        cls, a: Strip, blocks: RowBlocks, b: RightFactor, c: Strip
    ) -> tuple["Product", list[tuple[slice, np.ndarray]]]:
        """For A in these blocks. It also gives each block's own and further entries of B."""
        comm, own_rows, start = a.rows.comm, a.columns.items.block, b.pattern.indptr
        lengths, rights, results, needed, sizes = np.diff(start), [], [], [], []
        parts = zip(
            blocks.col,
            c.starts,
            c.entries.slices,
            a.entries.slices,
            a.columns.items.slices,
            strict=True,
        )
        for col, ends, found, entries, own in parts:
            named, outside = a.pattern.indices[entries], np.flatnonzero(col >= own_rows)
            places, first = np.unique(col[outside], return_index=True)
            halo = named[outside[first]]
            counts = np.zeros(1 + blocks.halo.length, np.int32)
            counts[1 : 1 + own.stop - own.start], counts[1 + places] = lengths[own], lengths[halo]
            needed.append((slice(start[own.start], start[own.stop]), entries_of(start, halo)))
            rights.append([counts.cumsum(), *(b.pattern.indices[k] for k in needed[-1])])

            results.append([ends, c.pattern.indices[found]])
            terms = lengths.take(named).sum(dtype=np.int64)
            sizes.append(
                (max(counts.sum(), 1), terms, np.diff(ends).max(initial=1), len(b.columns))
            )

        count, terms, longest, width = largest(comm, *zip(*sizes, strict=True))
        right = padded(rights, blocks.halo.length + 1 + count)
        result = padded(results, blocks.sizes.rows + 1 + c.entries.block)
        counted = ProductSizes(
            (blocks.sizes.entries, count, c.entries.block), terms, longest, width
        )
        return cls(right, result, own_rows, counted), needed

    def __call__(self, left: RowBlocks, *values: jax.Array) -> jax.Array:
        """On one device: the values of C, from those of A and of all its rows of B."""
        tables = jnp.concatenate([left.start, left.col]), self.right, self.result
        return product_values(tables, values, self.sizes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FetchingProduct:
    """A product that fetches the values for the halo's rows of B."""

    product: Product
    halo: Gather

    @classmethod
    def plan(cls, a: Strip, blocks: RowBlocks, b: RightFactor, c: Strip) -> "FetchingProduct":
        product, needed = Product.plan(a, blocks, b, c)
        further = [each for _, each in needed]
        (length,) = largest(a.rows.comm, [max(len(each), 1) for each in further])
        return cls(product, Gather.plan(b.entries, further, length))

    def __call__(self, left: RowBlocks, a: jax.Array, b: jax.Array, axis: Any) -> jax.Array:
        further, count = self.halo(b, axis), self.product.sizes.entries[1]
        end = self.product.right[self.product.own_rows]
        joined = jax.lax.dynamic_update_slice(jnp.pad(b, (0, len(further))), further, [end])
        return self.product(left, a, joined[:count])
