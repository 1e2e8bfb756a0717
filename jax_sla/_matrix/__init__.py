"""`Pattern` and `SparseMatrix`, and the matrix as a solver sees it."""
