"""The dense routines as `Solver`s, which `_solving/implicit.py` makes differentiable."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jax_sla._checks.extra_precision import Pair, two_sum
from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._checks.products import precise_residual, times
from jax_sla._dense import routines
from jax_sla._dense.composed.least_squares import solve_augmented
from jax_sla._dense.portable.triangular import triangle
from jax_sla._native.batches import flatten, unflatten
from jax_sla._solving.failure import Policy


@dataclasses.dataclass(frozen=True)
class DenseOperator:
    """Its one array holds the entries, row after row."""

    shape: tuple[int, int]
    lower: bool | None = None  # if given, only that triangle of the entries counts
    array_count: ClassVar[int] = 1

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        a = self._matrix(arrays[0])
        return times(a.mT if transpose else a, x)

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        a, zeros = self._matrix(arrays[0]), jnp.zeros_like(x)
        return precise_residual((b, zeros), a.mT if transpose else a, (x, zeros))

    def _matrix(self, values: jax.Array) -> jax.Array:
        a = unflatten(values, self.shape)
        return a if self.lower is None else triangle(a, self.lower)


@dataclasses.dataclass(frozen=True)
class SquareSolver:
    """Its state is the result of `routines.factor`."""

    operator: DenseOperator
    by_columns: bool = False  # whether the caller holds the vectors as columns

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        shape = self.operator.shape
        return routines.factor(unflatten(arrays[0], shape), spare=4 * shape[0])

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        a, *state = unflatten(arrays[0], self.operator.shape), *arrays[1:]
        options = {"transpose": transpose, "failure_fill": policy.fill}
        return _flat(routines.solve(b, a, *state, by_columns=self.by_columns, **options))


@dataclasses.dataclass(frozen=True)
class TriangularSolver:
    """A triangle is its own factor, so there is no state."""

    operator: DenseOperator
    by_columns: bool

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return []

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        a, lower = unflatten(arrays[0], self.operator.shape), bool(self.operator.lower)
        options = {"lower": lower, "transpose": transpose, "failure_fill": policy.fill}
        return _flat(routines.solve_triangular(b, a, by_columns=self.by_columns, **options))


@dataclasses.dataclass(frozen=True)
class AugmentedSolver:
    """A `Solver` and its operator, for the augmented system of a tall matrix.

    That system is square, so its derivative is one more solve with it, and takes the residual from
    the solution, where it is accurate. `solve_augmented` defines it. The state is a QR factor.
    """

    rows: int
    columns: int
    array_count: ClassVar[int] = 1

    @property
    def operator(self) -> "AugmentedSolver":
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows + self.columns, self.rows + self.columns

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        upper, lower = self._blocks(arrays[0], arrays[0], transpose)
        u, v = jnp.split(x, [self.rows], -1)
        return jnp.concatenate([u + times(upper, v), times(lower, u)], -1)

    def precise_residual(
        self, indices: Any, b: jax.Array, x: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        rest = two_sum(b, -x.at[..., self.rows :].set(0))
        return self._minus_blocks(rest, x, *self._blocks(arrays[0], arrays[0], transpose))

    def minus_change(
        self, b: jax.Array, x: jax.Array, values: jax.Array, dvalues: jax.Array, transpose: bool
    ) -> jax.Array:
        return self._minus_blocks((b, 0 * b), x, *self._blocks(values, dvalues, transpose))

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        q, r, condition = routines.tall_factor(self._matrix(arrays[0]))
        return [flatten(q, 2), flatten(r, 2), condition[..., None]]

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        q, r, condition = arrays[1:] or self.prepare(plan, *arrays)
        factors = self._matrix(q), unflatten(r, (self.columns, self.columns)), condition[..., 0]
        options: Any = {"transpose": transpose, "failure_fill": policy.fill}
        return _flat(solve_augmented(b, self._matrix(arrays[0]), *factors, **options))

    def _matrix(self, values: jax.Array) -> jax.Array:
        return unflatten(values, (self.rows, self.columns))

    def _blocks(self, values: jax.Array, entries: jax.Array, transpose: bool) -> Pair:
        """Those above and below the diagonal. `entries` are the values, or their tangent."""
        # Without the scales, `A^H u` would have the square of the problem's size.
        scales = normaliser(exponents(jax.lax.stop_gradient(self._matrix(values))), -2)
        a = self._matrix(entries)
        scaled = times_power(a, scales[..., None, :]).conj()
        return (scaled, a.mT) if transpose else (a, scaled.mT)

    def _minus_blocks(self, b: Pair, x: jax.Array, upper: jax.Array, lower: jax.Array) -> jax.Array:
        (high_u, high_v), (low_u, low_v), (u, v) = (jnp.split(z, [self.rows], -1) for z in (*b, x))
        parts = (
            precise_residual((high_u, low_u), upper, (v, 0 * v)),
            precise_residual((high_v, low_v), lower, (u, 0 * u)),
        )
        return jnp.concatenate(parts, -1)


def _flat(results: Sequence[jax.Array]) -> list[jax.Array]:
    return [results[0], *(field[..., None] for field in results[1:])]
