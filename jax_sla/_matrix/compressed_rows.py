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
    return csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)


def numbered_transpose(matrix: csr_array) -> csr_array:
    """The transposed pattern. Each value is that entry's position in `matrix`, counting from 1."""
    numbers = np.arange(1, matrix.nnz + 1, dtype=np.int32)
    return sorted_rows(csr_array((numbers, matrix.indices, matrix.indptr), matrix.shape).T)
