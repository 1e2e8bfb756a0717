"""Dirichlet conditions, by symmetric elimination."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._arguments import as_dtype, as_numbers, floating_dtype
from jax_sla._matrix.algebra import padded
from jax_sla._matrix.analysis import require_room
from jax_sla._matrix.derived import derived
from jax_sla._matrix.duplicates import needs_precise_products
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.products import matvec
from jax_sla._matrix.selection import picked, selector
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse, made_of
from jax_sla._native.batches import align
from jax_sla._solving.rank_rule import VectorLayout


def constrain(A: Any, b: Any, dofs: Any, values: Any = 0.0) -> tuple[SparseMatrix, jax.Array]:
    """Prescribes `x[dofs] = values` in `A x = b`. Differentiable in `A`, `b` and `values`.

    The rows and columns of `dofs` become those of the identity, and what the columns did moves to
    the right-hand side. The system keeps its size, and any symmetry or definiteness.

    Args:
        A: A square matrix.
        b: Vectors or columns, as for `solve`.
        dofs: Concrete integers, a mask or a slice. If one is repeated, its last value counts.
        values: A scalar, or an array like `b` with one item for each of `dofs`.

    Returns:
        The new matrix and the new right-hand side.
    """
    A, b, values = as_sparse(A), as_numbers("b", b), as_numbers("values", values)
    n = A.shape[0]
    if A.shape != (n, n):
        raise ValueError(f"A has shape {A.shape}, but constrain needs a square matrix")
    fixed = selector("dofs", dofs, n)
    pattern, kept, coupling, coupled, source = _elimination(A.pattern, fixed)
    entries = as_dtype(A.values, floating_dtype(A=A.values))

    if values.ndim == 0:
        values = jnp.broadcast_to(values, fixed.nnz)
    dtype = floating_dtype(A=A.values, b=b, values=values)
    layouts = [VectorLayout.of("b", b, A.batch_shape, n)]
    try:
        layouts.append(VectorLayout.of("values", values, A.batch_shape, fixed.nnz))
    except ValueError:
        raise ValueError(
            f"values has shape {values.shape}, but must be a scalar, or be laid out like b with "
            f"{fixed.nnz} items in place of {n}: one for each of dofs, as in values[dofs]"
        ) from None
    joint = max(layouts, key=lambda layout: layout.has_columns)
    b, values = (
        layout.swap(array) if layout.has_columns else joint.share(array)
        for layout, array in zip(
            layouts, (as_dtype(b, dtype), as_dtype(values, dtype)), strict=True
        )
    )
    try:
        jnp.broadcast_shapes(b.shape[:-1], values.shape[:-1])
    except ValueError:
        raise ValueError(
            f"b is for systems of shape {layouts[0].batch} and values for {layouts[1].batch}, "
            "which do not broadcast"
        ) from None
    of_columns = joint.share(as_dtype(picked(entries, coupled), dtype))
    precise = needs_precise_products(coupling)
    free = b - matvec(coupling._indices, values, of_columns, length=n, precise=precise)
    rhs = picked(jnp.concatenate(align([free, values], vectors=2), -1), source)
    return made_of((pattern, picked(padded(entries, A.nnz + 1, 1), kept)), A), joint.swap(rhs)


@derived
def _elimination(pattern: Pattern, fixed: Pattern) -> tuple[Pattern, Table, Pattern, Table, Table]:
    """The new pattern, and the block that couples the free rows to the values.

    Each comes with the source of its entries, where one past the last stands for 1. Last is the
    source of the right-hand side, in which the values follow the old one.
    """
    require_room(pattern, per_line=16, per_entry=32)
    n, row, col = pattern.shape[0], pattern.row, pattern.col
    number = np.full(n, -1, np.int32)
    np.maximum.at(number, fixed.col, fixed.row)
    is_free, dofs = number < 0, np.flatnonzero(number >= 0)
    kept, coupled = (
        np.flatnonzero(is_free[row] & (is_free[col] == each)) for each in (True, False)
    )
    return (
        Pattern(np.r_[row[kept], dofs], np.r_[col[kept], dofs], pattern.shape),
        as_table(kept, np.full(len(dofs), pattern.nnz)),
        Pattern(row[coupled], number[col[coupled]], fixed.shape[::-1]),
        as_table(coupled),
        as_table(np.where(is_free, np.arange(n), n + number)),
    )
