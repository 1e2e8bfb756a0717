"""A digest of all that the interpreter reads from a jaxpr, so that its result can be cached."""

import hashlib
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jax_sla._jacobian.dependence.interpreter import consts_of
from jax_sla._jacobian.dependence.values import Known, Value, constant, literal


def fingerprint(program: Any, operands: list[Value]) -> bytes:
    digest = hashlib.sha256()

    def add_text(*parts: Any) -> None:
        digest.update(repr(parts).encode())

    def add(item: Any) -> None:
        if isinstance(item, ClosedJaxpr | Jaxpr):
            add_program(item)
        elif isinstance(item, Known):
            add_text(item.array.shape, item.array.dtype)
            digest.update(np.ascontiguousarray(item.array).ravel().view(np.uint8).data)
        elif isinstance(item, tuple | list):
            add_text(len(item))
            for each in item:
                add(each)
        elif not callable(item) and not hasattr(item, "call_wrapped"):  # A rule is never read.
            add_text(item)

    def add_program(program: Any) -> None:
        jaxpr = getattr(program, "jaxpr", program)
        numbers: dict[Any, int] = {}

        def add_variables(variables: Any) -> None:
            add_text(len(variables))
            for variable in variables:
                add_text(variable.aval)
                if isinstance(variable, Literal):
                    add(literal(variable))
                else:
                    add_text(numbers.setdefault(variable, len(numbers)))

        add(list(map(constant, consts_of(program))))
        add_variables([*jaxpr.constvars, *jaxpr.invars])
        add_text(len(jaxpr.eqns))
        for eqn in jaxpr.eqns:
            add([eqn.primitive.name, *eqn.params.items()])
            add_variables([*eqn.invars, *eqn.outvars])
        add_variables(jaxpr.outvars)

    add([program, operands])
    return digest.digest()
