"""Walks a jaxpr, and gives each of its arrays a `Value`."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import AbstractToken, Literal

from jax_sla._jacobian.dependence import constants, loops, rules
from jax_sla._jacobian.dependence.sets import Sets
from jax_sla._jacobian.dependence.stand_ins import JAX_SPARSE, stand_in
from jax_sla._jacobian.dependence.values import (
    Known,
    Value,
    constant,
    either,
    holds_numbers,
    literal,
    sets_of,
)
from jax_sla._native.extension import TooLargeError
from jax_sla._native.primitive import BatchedPrimitive

# These only call a jaxpr. The derivative has been taken, so their own rules no longer matter.
_CALLS = """
    call checkpoint closed_call custom_jvp_call custom_vjp_call custom_vmap_call eval_jaxpr jit
    remat2
""".split()  # noqa: SIM905
# An equation that enlarges the sets by this factor is blamed for a later lack of memory.
_LARGE_GROWTH = 256


class NeedsReverseMode(TypeError):
    """The jaxpr holds the forward derivative of a `custom_vjp`, which can only be transposed."""


class Interpreter:
    """Runs one program, and remembers the likeliest cause of a large pattern."""

    def __init__(self) -> None:
        self.primitive = ""  # that most enlarged the sets, or whose result was too large
        self.guess = ""  # why its result may have more entries than it needs
        self._growth = 0.0
        self._loops = loops.Loops(self.run)

    def run(self, program: Any, operands: Sequence[Value]) -> list[Value]:
        """The values of the results of a jaxpr, which may be closed."""
        jaxpr = getattr(program, "jaxpr", program)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        values.update(zip(jaxpr.constvars, map(constant, consts_of(program)), strict=True))
        if _has_references(jaxpr):
            results = rules.dense(jaxpr, *operands)
            self._note("new_ref", "writes to a mutable array", operands, results)
            return results

        def read(variable: Any) -> Value:
            return literal(variable) if isinstance(variable, Literal) else values[variable]

        for eqn, last_uses in _needed(jaxpr):
            results = self._apply(eqn, list(map(read, eqn.invars)))
            values.update(zip(eqn.outvars, results, strict=True))
            for variable in last_uses:
                del values[variable]
        return list(map(read, jaxpr.outvars))

    def _apply(self, eqn: Any, operands: list[Value]) -> list[Value]:
        # An array without elements depends on nothing, and is known.
        empty = [_empty(variable) for variable in eqn.outvars]
        if all(empty):
            return list(empty)
        try:
            results = self._results(eqn, operands)
        except TooLargeError:
            self._blame(eqn.primitive.name, _guess(eqn, operands))
            raise
        return [known or result for known, result in zip(empty, results, strict=True)]

    def _results(self, eqn: Any, operands: list[Value]) -> list[Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in rules.IDENTITIES:
            return operands
        if constants.can_evaluate(eqn, operands):
            return constants.evaluated(eqn, operands)
        if constants.moves_some_known_integers(eqn, operands):
            return constants.partly_evaluated(eqn, operands)
        if name in _CALLS:
            (body,) = (params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)
            return self.run(body, operands)
        if name == "cond":
            return self._cond(eqn, *operands)
        if name in ("scan", "while") and any(operands):
            loop = self._loops.scan if name == "scan" else self._loops.while_loop
            results = loop(eqn, operands)
        elif not any(map(sets_of, operands)) and name not in JAX_SPARSE:
            return [None] * len(eqn.outvars)
        elif name == "custom_lin":
            raise NeedsReverseMode("a custom_vjp has no forward mode; give it a custom_jvp")
        elif name == "custom_linear_solve":
            lengths = params["const_lengths"]
            consts = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
            return self.run(params["jaxprs"].solve, consts + operands[sum(lengths) :])
        elif name in rules.RULES:
            results = list(rules.RULES[name](eqn, *operands))
        elif function := stand_in(eqn, operands):
            return self.run(loops.traced(function, eqn), operands)
        elif isinstance(eqn.primitive, BatchedPrimitive):
            results = rules.dense(eqn, *operands, batch_rank=eqn.outvars[0].aval.ndim - 1)
        else:
            results = rules.dense(eqn, *operands)
        self._note(name, _guess(eqn, operands), operands, results)
        return results

    def _cond(self, eqn: Any, which: Value, *operands: Value) -> list[Value]:
        branches = eqn.params["branches"]
        if isinstance(which, Known):
            return self.run(branches[np.clip(which.array, 0, len(branches) - 1)], operands)
        outcomes = zip(*(self.run(branch, operands) for branch in branches), strict=True)
        return [either(each, v.aval.shape) for each, v in zip(outcomes, eqn.outvars, strict=True)]

    def _note(
        self, name: str, guess: str, operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        """Keeps the equation that most enlarges the sets."""
        growth = _mean_size(results) / max(_mean_size(operands), 1)
        if growth > self._growth:
            self.primitive, self.guess, self._growth = name, guess, growth

    def _blame(self, name: str, guess: str) -> None:
        """Hears of the equation whose result is too large, and then of each one around it.

        Large sets may have been shared until now, and then their source is the cause.
        """
        if self._growth < _LARGE_GROWTH or (guess and not self.guess):
            self.primitive, self.guess, self._growth = name, guess, np.inf


def consts_of(program: Any) -> Sequence[Any]:
    return getattr(program, "consts", ())


def _empty(variable: Any) -> Known | None:
    kind = variable.aval
    is_empty = holds_numbers(kind) and not kind.size
    return Known(np.zeros(kind.shape, kind.dtype)) if is_empty else None


def _has_references(jaxpr: Any) -> bool:
    """Whether values can pass from one equation to another by a side effect."""
    operands = (variable.aval for eqn in jaxpr.eqns for variable in eqn.invars)
    return not all(isinstance(kind, jax.core.ShapedArray | AbstractToken) for kind in operands)


def _needed(jaxpr: Any) -> list[tuple[Any, set[Any]]]:
    """The equations that the results need, each with the variables that it is the last to read."""
    live = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}
    needed = []
    for eqn in reversed(jaxpr.eqns):
        if not live.isdisjoint(eqn.outvars):
            last_uses = {v for v in eqn.invars if not isinstance(v, Literal)} - live
            live |= last_uses
            needed.append((eqn, last_uses))
    return needed[::-1]


def _mean_size(values: Sequence[Value]) -> float:
    """The size of the sets in the fullest table."""
    tables = [value.table for value in values if isinstance(value, Sets)]
    return max((table.nnz / max(table.shape[0] - 1, 1) for table in tables), default=0)


def _guess(eqn: Any, operands: Sequence[Value]) -> str:
    """What had to be guessed about an equation, if anything."""
    name = eqn.primitive.name
    if name in rules.INDEXED or name == "jax_sla_sparse_product":
        given = zip(eqn.invars, operands, strict=True)
        is_traced = any(v.aval.dtype.kind in "iu" and not isinstance(x, Known) for v, x in given)
        return "has indices that are traced or depend on x" if is_traced else ""
    if name == "while" or (name == "scan" and eqn.params["length"] > loops.MOST_STEPS):
        return f"has an unknown number of steps, or more than {loops.MOST_STEPS}"
    has_rule = name in (*rules.RULES, *_CALLS, "cond", "custom_linear_solve", "scan")
    is_known = has_rule or stand_in(eqn, operands) or isinstance(eqn.primitive, BatchedPrimitive)
    return "" if is_known else "is not a primitive whose dependence is known"
