"""Lowers the primitives that run a solver."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jax_sla._native.explicit_split import Rule
from jax_sla._native.jax_lowering import jax_rule, whole_jax_rule


def solver_rule(function: Callable[..., Sequence[jax.Array]]) -> Rule:
    """Each device solves its own members of the batch, unless the solver spans devices itself."""

    def lower(ctx: Any, *operands: Any, solver: Any, **params: Any) -> Any:
        rule = whole_jax_rule if getattr(solver, "spans_devices", False) else jax_rule
        return rule(function)(ctx, *operands, solver=solver, **params)

    return lower
