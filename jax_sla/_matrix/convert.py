"""Reads the pattern and the values of other libraries' matrices."""

import sys
from typing import Any

import jax
import numpy as np

from jax_sla._arguments import as_numbers
from jax_sla._arguments.narrowing import dense_scales, made_from
from jax_sla._matrix.pattern import Pattern, concrete

_MATRICES = "a SparseMatrix, SciPy matrix, BCOO, BCSR or numbers"


def as_pattern(m: Any) -> Pattern:
    """`m` itself, or the pattern of anything that `as_sparse` takes."""
    if isinstance(found := getattr(m, "pattern", m), Pattern):
        return found
    # A tuple is most likely `(row, col)`, which would pass for a dense matrix of two rows.
    if isinstance(m, tuple) or not (is_sparse(m) or np.ndim(m) >= 2):
        raise TypeError(
            f"pattern must be a Pattern or a matrix, not {type(m).__name__}; "
            "use Pattern(row, col, shape)"
        )
    return pattern_and_values(m)[0]


def is_sparse(m: Any) -> bool:
    """Whether `m` is one of SciPy's or JAX's sparse matrices."""
    scipy, sparse = sys.modules.get("scipy.sparse"), sys.modules.get("jax.experimental.sparse")
    return bool((scipy and scipy.issparse(m)) or (sparse and isinstance(m, sparse.JAXSparse)))


def pattern_and_values(m: Any) -> tuple[Pattern, Any]:
    # Whoever holds one of their matrices has imported them, so we need not.
    scipy, sparse = sys.modules.get("scipy.sparse"), sys.modules.get("jax.experimental.sparse")
    if scipy and scipy.issparse(m):
        return _from_scipy(m)
    if sparse and isinstance(m, sparse.BCOO):
        _check_two_sparse_axes(m)
        row, col = _shared_by_batch(m, "indices").T
        return _without_padding(m, row, col)
    if sparse and isinstance(m, sparse.BCSR):
        _check_two_sparse_axes(m)
        col = _shared_by_batch(m, "indices")
        row = np.searchsorted(_shared_by_batch(m, "indptr"), np.arange(len(col)), side="right") - 1
        return _without_padding(m, row, col)
    return _from_dense(m)


def _from_scipy(m: Any) -> tuple[Pattern, Any]:
    if m.ndim != 2:
        raise ValueError(f"the matrix must have two axes, not shape {m.shape}")
    entries = m.tocoo()
    return Pattern(entries.row, entries.col, m.shape), entries.data.copy()


def _check_two_sparse_axes(m: Any) -> None:
    if m.n_sparse != 2 or m.n_dense:
        raise ValueError(
            f"the matrix has n_sparse={m.n_sparse} and n_dense={m.n_dense}, but needs 2 and 0; "
            "use bcoo_update_layout"
        )


def _shared_by_batch(m: Any, field: str) -> np.ndarray:
    indices = concrete(f"the matrix's {field}", getattr(m, field))
    if 0 in indices.shape[: m.n_batch]:
        raise ValueError("an empty batch has no indices; use SparseMatrix(pattern, values)")
    first = indices[(0,) * m.n_batch]
    if (indices != first).any():
        raise ValueError(
            f"the batch members differ in their {field}, but must share one pattern; "
            "store zeros where a member has no entry"
        )
    return first


def _without_padding(m: Any, row: np.ndarray, col: np.ndarray) -> tuple[Pattern, Any]:
    shape = m.shape[-2:]
    real = np.flatnonzero((row < shape[0]) & (col < shape[1]))
    values = jax.numpy.broadcast_to(m.data, (*m.shape[:-2], len(row)))
    if len(real) < len(row):
        values = values[..., real]
    return Pattern(row[real], col[real], shape), values


def _from_dense(m: Any) -> tuple[Pattern, Any]:
    dense = as_numbers("the matrix", m, _MATRICES, dense_scales)
    if dense.ndim < 2:
        raise ValueError(f"the matrix must have at least two axes, not shape {dense.shape}")
    shape = dense.shape[-2], dense.shape[-1]
    try:
        nonzero = np.any(np.asarray(m) != 0, axis=tuple(range(dense.ndim - 2)))
    except jax.errors.TracerArrayConversionError:
        nonzero = np.ones(shape, bool)
    row, col = np.nonzero(nonzero)
    return Pattern(row, col, shape), made_from(dense[..., row, col], dense)
