"""The rules for `scan` and `while_loop`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from scipy.sparse import vstack
from scipy.sparse.csgraph import connected_components

from jax_sla._jacobian.dependence.sets import (
    Sets,
    Shape,
    boolean_matrix,
    combined,
    merged,
    rearranged,
)
from jax_sla._jacobian.dependence.values import Known, Value, either, sets_of

Run = Callable[[Any, Sequence[Value]], list[Value]]

# A loop is followed step by step within these limits. The second is for nested ones.
MOST_STEPS, _MOST_STEPS_IN_ALL = 1024, 8192
# Sets that still grow after this many steps most likely spread as far as they can.
_STEPS_TO_SETTLE = 4


class Loops:
    """The loops of one program. `run(jaxpr, operands)` interprets a body."""

    def __init__(self, run: Run) -> None:
        self._run, self._steps_left = run, _MOST_STEPS_IN_ALL

    def scan(self, eqn: Any, operands: Sequence[Value]) -> list[Value]:
        body, length = eqn.params["jaxpr"], eqn.params["length"]
        # Versions of JAX count these in different ways, but what is scanned has one more axis.
        scanned = sum(
            v.aval.ndim > own.ndim for v, own in zip(eqn.invars, body.in_avals, strict=True)
        )
        carried = sum(
            v.aval.ndim == own.ndim for v, own in zip(eqn.outvars, body.out_avals, strict=True)
        )
        fixed = len(operands) - scanned - carried
        consts, carry, xs = (
            operands[:fixed],
            operands[fixed:][:carried],
            operands[fixed + carried :],
        )
        shapes = [variable.aval.shape for variable in eqn.outvars]
        if not length:
            return [*carry, *[None] * (len(shapes) - carried)]
        if not carried and scanned:
            mapped = jax.vmap(jaxpr_as_fun(body), (None,) * fixed + (0,) * scanned)
            return self._run(traced(mapped, eqn), operands)
        if not self._may_follow(length):
            any_x = [sets and _at(merged(sets, [0]), 0) for sets in map(sets_of, xs)]
            carry = _after_any_steps(self._run, body, consts, carry, any_x)
            ys = map(sets_of, self._run(body, [*consts, *carry, *any_x])[carried:])
            return [
                *carry,
                *(y and y.broadcast(s) for y, s in zip(ys, shapes[carried:], strict=True)),
            ]
        steps: list[Sequence[Value]] = [()] * length
        for step in range(length)[:: -1 if eqn.params["reverse"] else 1]:
            results = self._run(body, [*consts, *carry, *(_at(x, step) for x in xs)])
            carry, steps[step] = results[:carried], results[carried:]
        return [*carry, *map(_stacked, zip(*steps, strict=True), shapes[carried:])]

    def while_loop(self, eqn: Any, operands: Sequence[Value]) -> list[Value]:
        body, first = eqn.params["body_jaxpr"], eqn.params["cond_nconsts"]
        end = first + eqn.params["body_nconsts"]
        consts, carry = operands[first:end], list(operands[end:])
        for _ in range(MOST_STEPS):
            known = [x if isinstance(x, Known) else None for x in (*operands[:first], *carry)]
            (goes_on,) = self._run(eqn.params["cond_jaxpr"], known)
            if not isinstance(goes_on, Known) or goes_on.array.ndim:
                break
            if not goes_on.array:
                return carry
            if not self._may_follow(1):
                break
            carry = self._run(body, [*consts, *carry])
        return _after_any_steps(self._run, body, consts, carry, [])

    def _may_follow(self, steps: int) -> bool:
        is_short = steps <= min(MOST_STEPS, self._steps_left)
        self._steps_left -= steps * is_short
        return is_short


def traced(function: Callable[..., Any], eqn: Any) -> Any:
    """The jaxpr of a function of the equation's operands."""
    kinds = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars]
    return jax.make_jaxpr(function)(*kinds)


def _at(value: Value, step: int) -> Value:
    if isinstance(value, Known):
        return Known(np.asarray(value.array[step]), value.has_exact_zeros)
    return value.moved(lambda index: index[step]) if isinstance(value, Sets) else None


def _stacked(values: Sequence[Any], shape: Shape) -> Value:
    if all(isinstance(value, Known) for value in values):
        is_exact = all(value.has_exact_zeros for value in values)
        return Known(np.stack([value.array for value in values]), is_exact)
    if not any(parts := list(map(sets_of, values))):
        return None
    return rearranged(lambda *each: [np.stack(each)], parts, [shape[1:]] * len(parts))[0]


def _after_any_steps(
    run: Run, body: Any, consts: Sequence[Value], carry: Sequence[Value], xs: Sequence[Value]
) -> list[Value]:
    """A carry that holds for any number of steps. It only grows, so it comes to rest."""
    shapes = [kind.shape for kind in body.out_avals[: len(carry)]]
    carry = [x if isinstance(x, Known | Sets) else None for x in carry]

    def extent(values: Sequence[Value]) -> list[int]:
        return [x.count() if isinstance(x, Sets) else -isinstance(x, Known) for x in values]

    for step in itertools.count(1):
        results = run(body, [*consts, *carry, *xs])
        grown = [either(pair, shape) for *pair, shape in zip(carry, results, shapes, strict=False)]
        if extent(grown) == extent(carry):
            break
        carry = grown if step % _STEPS_TO_SETTLE else _spread(run, body, consts, grown, len(xs))
    return grown


def _spread(
    run: Run, body: Any, consts: Sequence[Value], carry: Sequence[Value], scanned: int
) -> list[Value]:
    """Gives all elements of the carry that a step connects the union of their sets."""
    moving = {k: value for k, value in enumerate(carry) if isinstance(value, Sets)}
    *starts, size = np.cumsum([0, *(math.prod(x.shape) for x in moving.values())]).tolist()
    if not size:
        return list(carry)
    seeds = {
        k: Sets.of_inputs(moving[k].shape, at, size) for k, at in zip(moving, starts, strict=True)
    }
    fixed = [None if isinstance(value, Sets) else value for value in consts]
    results = run(
        body, [*fixed, *(seeds.get(k, x) for k, x in enumerate(carry)), *[None] * scanned]
    )
    graph = vstack([(sets_of(results[k]) or seeds[k]).rows() for k in moving], format="csr")
    count, part = connected_components(graph, directed=False)
    whole = Sets.of_rows(vstack([x.rows() for x in moving.values()], format="csr"), (size,))
    unions = combined(whole, boolean_matrix(part, np.arange(size), (count, size)), (count,))
    spread = {
        k: Sets(unions.table, unions.index[own].reshape(moving[k].shape))
        for k, own in zip(moving, np.split(part, starts[1:]), strict=True)
    }
    return [spread.get(k, value) for k, value in enumerate(carry)]
