"""Fast, checked, differentiable batched solves, attention and copies for JAX.

The names in `__all__`, here and in `dense` and `interop.lineax`, are the whole public interface.
"""

from jax_sla import dense
from jax_sla._attention.api import dot_product_attention, qkv_packed_attention, varlen_attention
from jax_sla._attention.info import AttentionInfo
from jax_sla._copy.dispatch import CopyInfo
from jax_sla._copy.packing import pack, unpack
from jax_sla._copy.ranges import copy_ranges, permute_ranges, swap_ranges
from jax_sla._direct.methods import LDL, LU, Cholesky
from jax_sla._distributed.building import distribute, distribute_local, local_rows
from jax_sla._distributed.matrix import DistributedMatrix
from jax_sla._distributed.ordering import partition_order
from jax_sla._eigen.eigs import eigs
from jax_sla._eigen.eigsh import eigsh
from jax_sla._eigen.methods import LOBPCG
from jax_sla._eigen.svds import svds
from jax_sla._jacobian.detection import jacobian_pattern
from jax_sla._jacobian.jacobian import hessian, jacobian
from jax_sla._krylov.methods import CG, GMRES, LSMR, LSQR, MINRES, BiCGStab
from jax_sla._matrix.building import block_diag, bmat, diags, eye, kron, tril, triu
from jax_sla._matrix.constraints import constrain
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix, as_sparse
from jax_sla._native.extension import TooLargeError, instruction_set
from jax_sla._nonlinear.solve import nonlinear_solve
from jax_sla._preconditioners.options import AMG, BlockJacobi
from jax_sla._pseudoinverse.methods import Augmented
from jax_sla._ragged.spans import Ragged
from jax_sla._sparse.explain import explain
from jax_sla._sparse.solve import Factor, factor, solve
from jax_sla._status import SolveError, SolveInfo, SolveWarning, Status
from jax_sla._torch_sla.functions import (
    ParallelBatchSolver,
    spsolve,
    spsolve_batch_coo_different_layout,
    spsolve_batch_coo_same_layout,
    spsolve_batch_different_layout,
    spsolve_batch_same_layout,
    spsolve_coo,
    spsolve_csr,
)

__version__ = "0.1.0"

__all__ = [
    "AMG",
    "CG",
    "GMRES",
    "LDL",
    "LOBPCG",
    "LSMR",
    "LSQR",
    "LU",
    "MINRES",
    "AttentionInfo",
    "Augmented",
    "BiCGStab",
    "BlockJacobi",
    "Cholesky",
    "CopyInfo",
    "DistributedMatrix",
    "Factor",
    "ParallelBatchSolver",
    "Pattern",
    "Ragged",
    "SolveError",
    "SolveInfo",
    "SolveWarning",
    "SparseMatrix",
    "Status",
    "TooLargeError",
    "as_sparse",
    "block_diag",
    "bmat",
    "constrain",
    "copy_ranges",
    "dense",
    "diags",
    "distribute",
    "distribute_local",
    "dot_product_attention",
    "eigs",
    "eigsh",
    "explain",
    "eye",
    "factor",
    "hessian",
    "instruction_set",
    "jacobian",
    "jacobian_pattern",
    "kron",
    "local_rows",
    "nonlinear_solve",
    "pack",
    "partition_order",
    "permute_ranges",
    "qkv_packed_attention",
    "solve",
    "spsolve",
    "spsolve_batch_coo_different_layout",
    "spsolve_batch_coo_same_layout",
    "spsolve_batch_different_layout",
    "spsolve_batch_same_layout",
    "spsolve_coo",
    "spsolve_csr",
    "svds",
    "swap_ranges",
    "tril",
    "triu",
    "unpack",
    "varlen_attention",
]
