"""Gives results that were found without derivatives a tangent rule of their own.

The rule is written in terms of the results themselves, so it holds at every order. It sits on a
primitive, since JAX may drop a `custom_jvp` under scan and checkpoint before a second derivative.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_sla._solving.failed_derivatives import is_inexact

# From the results, the operands, and the tangents of those that move by their positions, to a
# tangent for each result.
Rule = Callable[[list[Any], list[Any], dict[int, Any]], Sequence[jax.Array]]


def with_tangent(rule: Rule, results: Sequence[Any], operands: Sequence[Any]) -> list[jax.Array]:
    return _own_tangent_p.bind(*results, *operands, rule=rule, count=len(results))


def held_if(failed: jax.Array, operands: Sequence[Any], moving: dict[int, Any]) -> tuple[Any, Any]:
    """Cuts a failed member off, since its NaN must not reach the parameters that it shares."""
    held = [
        jnp.where(failed, jax.lax.stop_gradient(each), each) if is_inexact(each) else each
        for each in operands
    ]
    return held, {k: jnp.where(failed, 0, each) for k, each in moving.items()}


def _jvp(primals: Any, tangents: Any, *, rule: Rule, count: int) -> tuple[Any, Any]:
    results = _own_tangent_p.bind(*primals, rule=rule, count=count)
    moving = {k: each for k, each in enumerate(tangents[count:]) if type(each) is not ad.Zero}
    if not moving:
        return results, [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    return results, list(rule(results, list(primals[count:]), moving))


def _vmap(arrays: Any, axes: Any, *, rule: Rule, count: int) -> tuple[Any, list[int]]:
    size = next(each.shape[k] for each, k in zip(arrays, axes, strict=True) if k is not None)
    results = [
        jnp.broadcast_to(each, (size, *each.shape)) if k is None else jnp.moveaxis(each, k, 0)
        for each, k in zip(arrays[:count], axes, strict=False)
    ]
    mapped = functools.partial(_mapped, rule, list(axes[count:]))
    return with_tangent(mapped, results, arrays[count:]), [0] * count


def _mapped(rule: Rule, axes: list[Any], results: Any, operands: Any, moving: Any) -> Any:
    return jax.vmap(rule, (0, axes, {k: axes[k] for k in moving}))(results, operands, moving)


_own_tangent_p = Primitive("jax_sla_own_tangent")
_own_tangent_p.multiple_results = True
_own_tangent_p.def_impl(lambda *arrays, count, **_: arrays[:count])
_own_tangent_p.def_abstract_eval(lambda *types, count, **_: types[:count])
mlir.register_lowering(_own_tangent_p, lambda ctx, *arrays, count, **_: arrays[:count])
ad.primitive_jvps[_own_tangent_p] = _jvp
batching.primitive_batchers[_own_tangent_p] = _vmap
