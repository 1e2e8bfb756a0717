"""Reads a sparse matrix from a function, by coloured products."""
