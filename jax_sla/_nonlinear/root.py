"""Gives a root of `f(x, p) = 0` its implicit derivative, `dx = -J^-1 (df/dp) dp`.

The rule is written in terms of the root itself, so it holds at every order. It sits on a primitive,
since JAX may drop a `custom_jvp` under scan and checkpoint before a second derivative is taken.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_sla._arguments import is_traced
from jax_sla._solving.failed_derivatives import nan_if_failed, stand_in
from jax_sla._solving.implicit import jvp_along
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
    if not any(map(_is_inexact, parameters)):
        return x
    pure_solve, captured = hoisted(solve, x, x)
    pure_has_kink, also_captured = hoisted(has_kink, x, x)
    count, end = len(parameters), len(parameters) + len(captured)

    def tangent(operands: Sequence[Any], moving: dict[int, Any]) -> jax.Array:
        # A failed member may hold NaN, which must not reach the parameters that it shares.
        x, failed, *rest = operands
        rest = [
            jnp.where(failed, jax.lax.stop_gradient(each), each) if _is_inexact(each) else each
            for each in rest
        ]
        moving = {k - 2: jnp.where(failed, 0, d) for k, d in moving.items() if 0 <= k - 2 < count}
        change = jvp_along(lambda *p: function(p, x), rest[:count], moving)[1]
        dx = jnp.where(failed, 0, pure_solve(rest[count:end], x, -change))

        # In reverse mode the tangents are unknown, so an irregular change stands in for them.
        at, fixed = jax.lax.stop_gradient((x, rest))
        probes = {k: _irregular_like(fixed[k]) for k in moving}
        change = jvp_along(lambda *p: function(p, at), fixed[:count], probes)[1]
        is_kinked = ~failed & pure_has_kink(fixed[end:], at, change)
        return nan_if_failed(dx, jnp.where(is_kinked, Status.ILL_CONDITIONED.value, 0)[None])

    operands = *parameters, *captured, *also_captured
    return _root_p.bind(x, status > LAST_OK, *operands, tangent=tangent)


def with_failed_derivatives(x: jax.Array, status: jax.Array, inputs: Sequence[Any]) -> jax.Array:
    """`x`. If it has failed, its derivative in each input is NaN, unless a caller masks it."""
    zero = jnp.zeros((), x.real.dtype)
    for each in filter(_is_inexact, inputs):
        change = jnp.where(jnp.isfinite(each), each - jax.lax.stop_gradient(each), 0).ravel()
        change *= stand_in(jax.lax.stop_gradient(change), jnp.bool_(True))
        zero += (change.real + change.imag).sum().astype(zero.dtype)
    # It is still zero, but none of its derivatives is, at any order.
    zeros = jnp.broadcast_to(jnp.where(status > LAST_OK, jnp.expm1(zero), 0), x.shape).astype(
        x.dtype
    )
    return x + nan_if_failed(zeros * (1 + 1j) if jnp.iscomplexobj(x) else zeros, status[None])


def _irregular_like(array: jax.Array) -> jax.Array:
    return stand_in(jnp.ravel(array), jnp.bool_(True)).reshape(jnp.shape(array))


def _is_inexact(array: Any) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact)


def _root_jvp(primals: Any, tangents: Any, *, tangent: Any) -> tuple[jax.Array, jax.Array]:
    x = _root_p.bind(*primals, tangent=tangent)
    moving = {k: each for k, each in enumerate(tangents) if type(each) is not ad.Zero}
    return x, tangent((x, *primals[1:]), moving)


def _root_vmap(operands: Any, axes: Any, *, tangent: Any) -> tuple[jax.Array, int]:
    x, axis = operands[0], axes[0]
    if axis is None:
        size = next(each.shape[k] for each, k in zip(operands, axes, strict=True) if k is not None)
        x, axis = jnp.broadcast_to(x, (size, *x.shape)), 0
    mapped = functools.partial(_mapped, tangent, (axis, *axes[1:]))
    return _root_p.bind(x, *operands[1:], tangent=mapped), axis


def _mapped(tangent: Any, axes: tuple[Any, ...], operands: Any, moving: dict[int, Any]) -> Any:
    return jax.vmap(tangent, (axes, {k: axes[k] for k in moving}), axes[0])(operands, moving)


# Operands: the root, whether it has failed, the parameters, and what the two functions close over.
_root_p = Primitive("jax_sla_root")
_root_p.def_impl(lambda x, *_, **__: x)
_root_p.def_abstract_eval(lambda x, *_, **__: x)
mlir.register_lowering(_root_p, lambda ctx, x, *_, **__: [x])
ad.primitive_jvps[_root_p] = _root_jvp
batching.primitive_batchers[_root_p] = _root_vmap
