"""LU, Cholesky and LDL."""
