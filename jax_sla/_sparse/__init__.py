"""Sparse matrices and their solvers."""
