"""Runs the native analysis once for each pattern."""

import collections
import threading
import weakref

from jax_sla._native.extension import cpu
from jax_sla._sparse.pattern import Pattern, Table, as_table

_plans: weakref.WeakKeyDictionary[Pattern, dict[bool, Table]] = weakref.WeakKeyDictionary()
# A plan lives as long as its pattern. The newest patterns are kept alive for callers that build
# an equal one for each solve.
_newest: collections.deque[Pattern] = collections.deque(maxlen=8)
_lock = threading.Lock()


def plan_for(pattern: Pattern, symmetric: bool) -> Table:
    """The index tables for factoring a square pattern; with `symmetric`, on diagonal pivots."""
    with _lock:
        plans = _plans.setdefault(pattern, {})
    if symmetric not in plans:
        if symmetric:
            _refuse_one_triangle(pattern)
        plan = as_table(cpu.analyse(pattern.row, pattern.col, pattern.shape[0], symmetric))
        plans.setdefault(symmetric, plan)
        _newest.append(pattern)
    return plans[symmetric]


def _refuse_one_triangle(pattern: Pattern) -> None:
    below, above = (pattern.row > pattern.col).any(), (pattern.row < pattern.col).any()
    if below != above:
        raise ValueError(
            f"A holds only its {'lower' if below else 'upper'} triangle, but Cholesky and LDL "
            "take the whole matrix. Mirror it: add each off-diagonal entry again with row and col "
            "swapped (conjugated, if A is Hermitian). To solve with the triangle itself, use LU."
        )
