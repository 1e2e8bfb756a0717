"""The fused routines, composed of the LAPACK-named ones. Importing registers them.

A rare case, such as refinement, costs the whole batch a step and a normal batch one test.
"""

from jax_sla._dense import portable  # noqa: F401
from jax_sla._dense.composed import (  # noqa: F401
    cholesky,
    determinant,
    inverse,
    least_squares,
    orthogonal,
    solve,
)
