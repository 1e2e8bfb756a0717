"""What the implementations of the direct methods share."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense.composed.stored_factor import tag_of
from jax_sla._direct import dense_copy
from jax_sla._direct.factorisation import Factorisation
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import cpu
from jax_sla._native.implementation import Call, Implementation
from jax_sla._native.jax_lowering import local_jax_rule
from jax_sla._solving.implicit import solve_attributes


class DirectCall(Call):
    """A factorisation, a solve or a determinant. A solve's first operand is `b`."""

    @property
    def task(self) -> Factorisation:
        return self.params["solver"].task

    @property
    def wanted(self) -> str:
        return self.task.wanted

    @property
    def advice(self) -> str:
        names = {cpu.Structure.GENERAL: "lu", cpu.Structure.POSITIVE_DEFINITE: "cholesky"}
        return f"use method={names.get(self.task.structure, 'ldl')!r}"

    @property
    def is_solve(self) -> bool:
        return "transpose" in self.params

    @property
    def members(self) -> int:
        """The matrices on one device."""
        return self.share_of(self.is_solve)

    @property
    def dtype(self) -> np.dtype:
        return self.operands[0].dtype

    @property
    def is_stored(self) -> bool:
        """Whether the factor passes through an array."""
        return not self.is_solve or (self.task.pattern is not None and len(self.operands) > 2)

    @property
    def attributes(self) -> dict[str, Any]:
        """What every handler is told."""
        of_solve = solve_attributes(**self.params) if self.is_solve else {}
        return {"structure": np.int64(self.task.structure), **of_solve}


class DirectImplementation(Implementation[DirectCall]):
    """It needs only a `solve`. Then a stored factor is empty, and each solve makes its own."""

    layout = cpu.FactorLayout.SUPERNODAL  # of the plan that it needs
    keeps_factor = True  # if not, and it is asked for by name, no array is set aside for one

    def lowering(self, call: DirectCall) -> Rule:
        if call.is_solve:
            return self.solve(call)
        return self.determinant(call) if "with_gradient" in call.params else self.factor(call)

    @abc.abstractmethod
    def solve(self, call: DirectCall) -> Rule:
        """From the plan, `b`, the values and any stored factor, to `x` and the fields of `info`."""

    def factor(self, call: DirectCall) -> Rule:
        """From the plan and the values, to the numbers and the tag of a stored factor."""
        return local_jax_rule(lambda _, values, **__: empty_factor(call.task, values))

    def determinant(self, call: DirectCall) -> Rule:
        """From the plan, the values and a stored factor, to the results of `determinant`."""
        dense_copy.refuse_if_too_large(call.task, call.members, call.dtype)
        arguments = call.task, call.params["with_gradient"]
        return local_jax_rule(
            lambda _, values, *__, **___: dense_copy.determinant(values, *arguments)
        )


def empty_factor(task: Factorisation, values: jax.Array) -> list[jax.Array]:
    batch = values.shape[:-1]
    status = jnp.zeros_like(values, np.int32, shape=batch)
    numbers = jnp.zeros_like(values, shape=(*batch, task.stored_size))
    return [numbers, tag_of(cpu.FactorLayout.EMPTY, status)]
