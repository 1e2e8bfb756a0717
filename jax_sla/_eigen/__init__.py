"""A few eigenvalues or singular values of a sparse matrix, with their vectors."""
