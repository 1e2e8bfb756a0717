"""Entries of the inverse, from the gradient of the log-determinant."""

import jax
import numpy as np

from jax_sla._direct.methods import Direct
from jax_sla._matrix.algebra import padded
from jax_sla._matrix.derived import derived
from jax_sla._matrix.duplicates import locate
from jax_sla._matrix.operators import FixedPattern
from jax_sla._matrix.pattern import Pattern, Table, as_table
from jax_sla._matrix.selection import picked
from jax_sla._solving.implicit import prepare
from jax_sla._sparse.slogdet import transposed_inverse
from jax_sla._status import SolveInfo


def inverse_at(
    wanted: Pattern, method: Direct, pattern: Pattern, values: jax.Array, state: list[jax.Array]
) -> tuple[jax.Array, SolveInfo]:
    """`A^-1` at the wanted entries, which have no duplicates.

    The kernels find it at the mirror image of each entry of `A`. Where that is not enough, the
    matrix gets zeros as further entries, and is factored again.
    """
    wider, spare, source = _widened(pattern, wanted)
    solver = method._square_solver(FixedPattern(pattern.shape), wider, spare)
    if wider.nnz > pattern.nnz:
        values = padded(values, wider.nnz)
        state = list(prepare(solver, solver.task.plan, values))
    gradient, info = transposed_inverse(solver, values, state)
    return picked(gradient, source), info


@derived
def _widened(pattern: Pattern, wanted: Pattern) -> tuple[Pattern, int, Table]:
    """The wider pattern, how many spare diagonal entries end it, and the source of each result."""
    source = locate(wanted.T, pattern)
    new = np.flatnonzero(source < 0)
    source[new] = pattern.nnz + np.arange(len(new))
    row, col = wanted.col[new], wanted.row[new]
    wider = Pattern(np.r_[pattern.row, row], np.r_[pattern.col, col], pattern.shape)
    return wider, len(new) if (row == col).all() else 0, as_table(source)
