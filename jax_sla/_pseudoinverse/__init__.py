"""Solvers that apply `A^+` to a rectangular or singular matrix, by way of a square solver."""
