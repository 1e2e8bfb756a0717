"""SciPy's compressed rows as patterns, for the analysis of products and of multigrid."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array


def rows_of(matrix: csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def sorted_rows(matrix: Any) -> csr_array:
    matrix = matrix.tocsr()
    matrix.sort_indices()
    return matrix


def ones(matrix: csr_array) -> csr_array:
    """The pattern with True as its values, so that no entry of a product can cancel."""
    return with_values(matrix, np.ones(matrix.nnz, bool))


def numbered_transpose(matrix: csr_array) -> csr_array:
    """The transposed pattern. Each value is that entry's position in `matrix`, counting from 1."""
    numbers = np.arange(1, matrix.nnz + 1, dtype=np.int32)
    return sorted_rows(with_values(matrix, numbers).T)


def with_values(pattern: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def values_at(matrix: csr_array, row: np.ndarray, col: np.ndarray) -> np.ndarray:
    """`matrix[row, col]`, for which SciPy gives no dense array if there are no indices."""
    return matrix[row, col] if len(row) else matrix.data[:0]


def values_on(pattern: csr_array, matrix: csr_array) -> np.ndarray:
    """The matrix's value for each entry of the pattern."""
    return values_at(matrix, rows_of(pattern), pattern.indices)
