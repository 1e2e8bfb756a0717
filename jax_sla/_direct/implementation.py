"""What the implementations of the direct methods share."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._dense.composed.stored_factor import tag_of
from jax_sla._direct import dense_copy
from jax_sla._direct.factorisation import Factorisation
from jax_sla._direct.tuning import MOST_DENSE_BYTES
from jax_sla._native import gpu
from jax_sla._native.backends import GPUS, PORTABLE
from jax_sla._native.explicit_split import Rule
from jax_sla._native.extension import TooLargeError, cpu
from jax_sla._native.implementation import Call, Implementation
from jax_sla._native.jax_lowering import local_jax_rule
from jax_sla._solving.implicit import solve_attributes


class DirectCall(Call):
    """A factorisation, a solve or a determinant. A solve's first operand is `b`."""

    warns_without_extension = True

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

    def require_room_for_dense_copy(self) -> None:
        """Its advice holds only what would be accepted on this device."""
        if dense_copy.fits(self.task, self.members, self.dtype):
            return
        mends = ["use the CPU"]
        if dense_copy.fits(self.task, 1, self.dtype):
            mends.append("split the batch with `jax.lax.map`")
        if "with_gradient" not in self.params:  # a determinant has no other way on a GPU
            mends.append("use a Krylov method")
            if self.backend == PORTABLE and (reason := gpu.OBSTACLES.get(self.platform or "")):
                mends.append(f"load the GPU's extension ({reason})")
            elif self.backend in GPUS:
                mends.append("use concrete indices and implementation='sparse'")
        size = self.members * self.task.shape[0] ** 2 * self.dtype.itemsize
        raise TooLargeError(
            f"on this device the matrices are solved as dense ones, which need {size:.3g} bytes, "
            f"and the limit is {MOST_DENSE_BYTES:.3g}; {', or '.join(mends)}"
        )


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
        call.require_room_for_dense_copy()
        arguments = call.task, call.params["with_gradient"]
        return local_jax_rule(
            lambda _, values, *__, **___: dense_copy.determinant(values, *arguments)
        )


def empty_factor(task: Factorisation, values: jax.Array) -> list[jax.Array]:
    batch = values.shape[:-1]
    status = jnp.zeros_like(values, np.int32, shape=batch)
    numbers = jnp.zeros_like(values, shape=(*batch, task.stored_size))
    return [numbers, tag_of(cpu.FactorLayout.EMPTY, status)]
