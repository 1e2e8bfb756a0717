"""The product `C = A B` of sparse matrices: its pattern, found once, and its values.

The sum of `c_ij a_ik b_kj` is linear in each matrix. Its gradient in `C` is the product, and those
in `A` and `B` are the product's transposes. So one primitive finds any of the three from the other
two, and is closed under differentiation. `ffi/core/sparse_product.h` is its kernel.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad
from scipy.sparse import csr_array

from jax_sla._matrix.analysis import most_entries, once_per_pattern, require_memory
from jax_sla._matrix.derived import derived
from jax_sla._matrix.entries import take
from jax_sla._matrix.linear_map import over_batch
from jax_sla._matrix.pattern import MAX_SIZE, Pattern, Table, as_table, empty_table
from jax_sla._matrix.products import define_bilinear_jvp
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.ffi_lowering import CpuHandler
from jax_sla._native.implementation import Call, lower_by_choice
from jax_sla._native.jax_lowering import PlainJax
from jax_sla._native.loops import scan
from jax_sla._native.primitive import BatchedPrimitive

_TERMS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True)
class ProductSizes:
    entries: tuple[int, int, int]  # of A, B and C
    terms: int
    longest_row: int  # of C
    columns: int  # of C

    @classmethod
    def of(cls, a: csr_array, b: csr_array, c: csr_array) -> "ProductSizes":
        longest = int(np.diff(c.indptr).max(initial=0))
        return cls((a.nnz, b.nnz, c.nnz), count_terms(a, b), longest, c.shape[1])


def count_terms(a: csr_array, b: csr_array) -> int:
    return int(np.diff(b.indptr)[a.indices].sum(dtype=np.int64))


def product_pattern(a: csr_array, b: csr_array) -> csr_array:
    """Where `a @ b` can be nonzero."""
    return _product_entries(a, b)[0]


def _product_entries(a: csr_array, b: csr_array) -> tuple[csr_array, Table]:
    """The product's pattern, and the table of its rows and columns."""
    require_memory("the analysis of a product", 8 * b.shape[1])
    made = []

    def allocate(count: int) -> Table:
        made.append(empty_table(2 * count))
        return made[0]

    a_start, a_col, b_start, b_col = (
        x.astype(np.int32, copy=False) for m in (a, b) for x in (m.indptr, m.indices)
    )
    start = cpu.product_pattern(
        a_start, a_col, b_start, b_col, b.shape[1], most_entries(), allocate
    )
    columns = made[0][start[-1] :]
    return csr_array((np.ones(len(columns), bool), columns, start), (a.shape[0], b.shape[1])), made[
        0
    ]


def multiplied(a: Pattern, b: Pattern, *values: jax.Array) -> tuple[Pattern, jax.Array]:
    """The product of two coalesced matrices, whose values have one dtype."""
    c, table, sizes = _analysed(a, b)
    return c, product_values((_row_table(a), _row_table(b), table), values, sizes)


def product_values(
    tables: Sequence[Any], values: Sequence[jax.Array], sizes: ProductSizes
) -> jax.Array:
    """The values of C, from the row tables of A, B and C and the values of A and B."""
    return _product_p(*tables, *values, sizes=sizes, wanted=int(cpu.ProductPart.RESULT))[0]


@once_per_pattern
def _row_table(pattern: Pattern) -> Table:
    """Where each row of a coalesced pattern starts, and then the columns."""
    lengths = np.bincount(pattern.row, minlength=pattern.shape[0])
    return as_table(np.zeros(1), lengths.cumsum(), pattern.col)


@derived
def _analysed(a: Pattern, b: Pattern) -> tuple[Pattern, Table, ProductSizes]:
    def compressed(pattern: Pattern) -> csr_array:
        start = _row_table(pattern)[: pattern.shape[0] + 1]
        return csr_array((np.ones(pattern.nnz, bool), pattern.col, start), pattern.shape)

    left, right = compressed(a), compressed(b)
    c, indices = _product_entries(left, right)
    pattern = Pattern._of_table(indices, c.shape)
    return pattern, as_table(c.indptr, c.indices), ProductSizes.of(left, right, c)


def by_terms(
    tables: Sequence[Any], known: Sequence[jax.Array], sizes: ProductSizes, wanted: int
) -> jax.Array:
    """The primitive in plain JAX, for one member. Each step of a loop lists some of the terms.

    The sizes may be too large, if padding follows the last row of each pattern.
    """
    total = jnp.zeros_like(known[0], shape=sizes.entries[wanted])
    if sizes.terms == 0:
        return total
    steps = -(-sizes.terms // _TERMS_AT_ONCE)
    if steps * (width := -(-sizes.terms // steps)) > MAX_SIZE:
        raise TooLargeError(
            f"a sparse product has {sizes.terms:.3g} terms, and on this device the most is "
            f"{MAX_SIZE}; use the CPU"
        )
    (a_start, a_col), (b_start, b_col), (c_start, c_col) = (
        jnp.split(jax.lax.optimization_barrier(table), [len(table) - count])
        for table, count in zip(tables, sizes.entries, strict=True)
    )
    a_row = jnp.repeat(_count(len(a_start) - 1), jnp.diff(a_start), total_repeat_length=len(a_col))
    counts = jnp.where(_count(len(a_col)) < a_start[-1], take(jnp.diff(b_start), a_col), 0)
    ends = jnp.cumsum(counts, dtype=np.int32)  # of each entry's terms

    def add(total: jax.Array, step: jax.Array) -> jax.Array:
        numbers = step * width + _count(width)
        term = jnp.minimum(numbers, ends[-1] - 1)
        # Each entry of A whose terms have ended moves the later terms on to the next one.
        ended = (
            jnp.zeros(width, np.int32).at[jnp.maximum(ends - step * width, 0)].add(1, mode="drop")
        )
        in_a = jnp.minimum(jnp.cumsum(ended, dtype=np.int32), jnp.argmax(ends).astype(np.int32))
        in_b = take(b_start, take(a_col, in_a) + 1) - (take(ends, in_a) - term)
        row = take(a_row, in_a)
        in_c = _found(c_col, take(b_col, in_b), take(c_start, row), take(c_start, row + 1), sizes)
        places = [in_a, in_b, in_c]
        target = jnp.where(numbers < ends[-1], places.pop(wanted), len(total))
        return total.at[target].add(
            take(known[0], places[0]) * take(known[1], places[1]), mode="drop"
        )

    return scan(add, total, _count(steps))


def _count(length: int) -> jax.Array:
    return jnp.arange(length, dtype=np.int32)


def _found(
    items: jax.Array, item: jax.Array, first: jax.Array, end: jax.Array, sizes: ProductSizes
) -> jax.Array:
    """Where each item is in its own sorted range, by bisection."""

    def advance(place: jax.Array, stride: jax.Array) -> jax.Array:
        further = place + jnp.minimum(stride, end - 1 - place)
        return jnp.where(take(items, further) <= item, further, place)

    strides = 2 ** np.arange((sizes.longest_row - 1).bit_length(), dtype=np.int32)
    return scan(advance, first, strides, reverse=True)


def _portable(*operands: Any, sizes: ProductSizes, wanted: int) -> list[jax.Array]:
    return [over_batch(lambda *known: by_terms(operands[:3], known, sizes, wanted), *operands[3:])]


class _Gustavson(CpuHandler[Call]):
    def attributes(self, call: Call) -> dict[str, Any]:
        columns, wanted = call.params["sizes"].columns, call.params["wanted"]
        return {"columns": np.int64(columns), "wanted": np.int64(wanted)}


def _result_type(first: Any, _: Any, *, sizes: ProductSizes, wanted: int) -> list[tuple[int, Any]]:
    return [(sizes.entries[wanted], first.dtype)]


def _transpose(cotangents: Any, *operands: Any, sizes: ProductSizes, wanted: int) -> list[Any]:
    if type(cotangents[0]) is ad.Zero:
        return [None] * len(operands)
    parts = list(operands[3:])
    parts.insert(wanted, cotangents[0])
    unknown = next(k for k, part in enumerate(parts) if ad.is_undefined_primal(part))
    del parts[unknown]
    (result,) = _product_p(*operands[:3], *parts, sizes=sizes, wanted=unknown)
    return [result if ad.is_undefined_primal(each) else None for each in operands]


# Operands: the row tables of A, B and C, and the values of the two that are not wanted.
_product_p = BatchedPrimitive("jax_sla_sparse_product", _result_type, tables=3, vectors=2)
define_bilinear_jvp(_product_p)
ad.primitive_transposes[_product_p] = _transpose
lower_by_choice(_product_p, [_Gustavson(), PlainJax(_portable)])
