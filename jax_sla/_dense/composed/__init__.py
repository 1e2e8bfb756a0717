"""The checked routines in JAX, composed of the LAPACK-named ones.

A rare case, such as refinement, costs the whole batch a step. A normal batch pays only for a test.
"""
