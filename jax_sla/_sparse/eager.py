"""Runs a small direct solve outside jit as one compiled call.

Checking the arguments and binding the primitives takes several times as long as such a solve. So
they are traced once for each kind of call, into a program that is freed along with the pattern.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jax_sla._direct.methods import Direct
from jax_sla._matrix.analysis import kept_with_pattern
from jax_sla._matrix.operators import OnPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._method import Method
from jax_sla._solving.failure import Policy
from jax_sla._sparse.systems import Systems

# With more entries the solve itself takes longer, and its tables are better left as operands.
_MOST_ENTRIES = 2**16


def is_small_and_concrete(pattern: Pattern, method: Method, arrays: Sequence[Any]) -> bool:
    if not isinstance(method, Direct) or pattern.nnz > _MOST_ENTRIES:
        return False
    return not any(isinstance(each, jax.core.Tracer) for each in arrays)


def own_copy(array: Any) -> Any:
    """XLA may read a NumPy array after the call has returned, when the caller has changed it."""
    return array.copy() if isinstance(array, np.ndarray) else array


@kept_with_pattern
def compiled_solve(
    pattern: Pattern, method: Method, transposed: bool, policy: Policy, return_info: bool
) -> Callable[..., Any]:
    """From `b`, the values and any state, to `x` and either `info` or just its status."""
    return jax.jit(
        functools.partial(_solve, pattern._borrowed, method, transposed, policy, return_info)
    )


def _solve(
    pattern: Pattern,
    method: Method,
    transposed: bool,
    policy: Policy,
    return_info: bool,
    b: jax.Array,
    values: jax.Array,
    *state: jax.Array,
) -> Any:
    # JAX's caches outlive the program, so they must see only the borrowed pattern.
    x, info = Systems(OnPattern(values, pattern), method, state, transposed).solve(b, policy)
    return x, info if return_info else info.status
