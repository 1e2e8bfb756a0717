"""Sparse matrices and solvers for lineax, and so for optimistix and diffrax."""

from importlib.util import find_spec as _find_spec

if _find_spec("lineax") is None:
    raise ModuleNotFoundError("jax_sla.interop.lineax needs `pip install lineax`", name="lineax")

from jax_sla.interop.lineax._operator import SparseOperator
from jax_sla.interop.lineax._solver import SparseSolver

__all__ = ["SparseOperator", "SparseSolver"]
