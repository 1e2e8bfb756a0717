"""The dense routines as `Solver`s, which `_solving/implicit.py` makes differentiable."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from jax_sla._dense import routines
from jax_sla._dense.composed.least_squares import tall_factor, tall_solve
from jax_sla._dense.composed.products import times
from jax_sla._dense.differentiable.opaque import opaque
from jax_sla._native.batches import unflatten
from jax_sla._solving.failure import Policy

# A dense solve has neither indices nor a plan.
NO_TABLE: Any = np.zeros(0, np.int32)


@dataclasses.dataclass(frozen=True)
class DenseOperator:
    """Its one array holds the entries, row after row."""

    shape: tuple[int, int]
    array_count: ClassVar[int] = 1

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        a = unflatten(arrays[0], self.shape)
        return times(a.mT if transpose else a, x)


@dataclasses.dataclass(frozen=True)
class SquareSolver:
    """Its state is the result of `routines.factor`."""

    operator: DenseOperator

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return routines.factor(unflatten(arrays[0], self.operator.shape))

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        a, *state = unflatten(arrays[0], self.operator.shape), *arrays[1:]
        return _flat(routines.solve(b, a, *state, transpose=transpose, failure_fill=policy.fill))


@dataclasses.dataclass(frozen=True)
class TallSolver:
    """Least squares, and for the transpose the shortest solution. Its state is a QR factor."""

    operator: DenseOperator

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _tall_factor(unflatten(arrays[0], self.operator.shape))

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        m, n = self.operator.shape
        q, r, is_trusted = arrays[1:] or self.prepare(plan, *arrays)
        factors = unflatten(q, (m, n)), unflatten(r, (n, n)), is_trusted[..., 0]
        options: Any = {"transpose": transpose, "failure_fill": policy.fill}
        return _flat(tall_solve(b, unflatten(arrays[0], (m, n)), factors, **options))


def _flat(results: Sequence[jax.Array]) -> list[jax.Array]:
    return [results[0], *(field[..., None] for field in results[1:])]


_tall_factor = opaque(
    tall_factor, 1, lambda dtype, a: [(a[0] * a[1], dtype), (a[1] ** 2, dtype), (1, np.bool_)]
)
