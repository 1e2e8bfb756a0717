"""Gives a root of `f(x, p) = 0` its implicit derivative, `dx = -J^-1 (df/dp) dp`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._arguments import is_traced
from jax_sla._solving.failed_derivatives import is_inexact, nan_if_failed, stand_in
from jax_sla._solving.implicit import jvp_along
from jax_sla._solving.own_tangent import held_if, with_tangent
from jax_sla._status import LAST_OK, Status


def hoisted(function: Callable[..., Any], *examples: Any) -> tuple[Callable[..., Any], list[Any]]:
    """`function` with a first argument for the traced values that it closes over, and those."""
    traced = jax.make_jaxpr(function)(*examples)
    jaxpr, fixed = traced.jaxpr, [None if is_traced(each) else each for each in traced.consts]

    def replay(captured: Sequence[Any], *arguments: Any) -> Any:
        given = iter(captured)
        constants = [next(given) if each is None else each for each in fixed]
        return jax.core.eval_jaxpr(jaxpr, constants, *arguments)[0]

    return replay, list(filter(is_traced, traced.consts))


def as_root(
    x: jax.Array,
    status: jax.Array,
    function: Callable[[Sequence[Any], jax.Array], jax.Array],
    parameters: Sequence[Any],
    solve: Callable[[jax.Array, jax.Array], jax.Array],
    has_kink: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    """`x`, as a root of `function(parameters, x)`.

    `solve(x, b)` is `J(x)^-1 b`, and `has_kink(x, b)` says whether `J` jumps in that direction.
    """
    if not any(map(is_inexact, parameters)):
        return x
    pure_solve, captured = hoisted(solve, x, x)
    pure_has_kink, also_captured = hoisted(has_kink, x, x)
    count, end = len(parameters), len(parameters) + len(captured)

    def tangent(results: Any, operands: Any, moving: dict[int, Any]) -> list[jax.Array]:
        (x,), (*rest, failed) = results, operands
        rest, moving = held_if(failed, rest, {k: d for k, d in moving.items() if k < count})
        change = jvp_along(lambda *p: function(p, x), rest[:count], moving)[1]
        dx = jnp.where(failed, 0, pure_solve(rest[count:end], x, -change))

        # In reverse mode the tangents are unknown, so an irregular change stands in for them.
        at, fixed = jax.lax.stop_gradient((x, rest))
        probes = {k: _irregular_like(fixed[k]) for k in moving}
        change = jvp_along(lambda *p: function(p, at), fixed[:count], probes)[1]
        is_kinked = ~failed & pure_has_kink(fixed[end:], at, change)
        return [nan_if_failed(dx, jnp.where(is_kinked, Status.ILL_CONDITIONED.value, 0)[None])]

    operands = *parameters, *captured, *also_captured, status > LAST_OK
    return with_tangent(tangent, [x], operands)[0]


def _irregular_like(array: jax.Array) -> jax.Array:
    return stand_in(jnp.ravel(array), jnp.bool_(True)).reshape(jnp.shape(array))
