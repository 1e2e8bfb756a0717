"""Sparse matrices and solvers for lineax, and so for optimistix and diffrax."""

import importlib.util

if importlib.util.find_spec("lineax") is None:
    raise ModuleNotFoundError(
        'jax_sla.interop.lineax needs lineax; pip install "jax-sla[lineax]"', name="lineax"
    )

from jax_sla.interop.lineax._operator import SparseOperator
from jax_sla.interop.lineax._solver import SparseSolver

__all__ = ["SparseOperator", "SparseSolver"]
