"""Factors of `A - shift M` for one member: their solves, and what their inertia proves."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._direct.inspection import in_sparse_layout, inertia_p
from jax_sla._direct.solver import DirectSolver
from jax_sla._eigen.blocks import epsilon
from jax_sla._eigen.pencil import Matrices, identity_on, row_sizes
from jax_sla._matrix.entries import constant, take
from jax_sla._native.extension import cpu
from jax_sla._native.loops import any_member
from jax_sla._solving.failure import Policy
from jax_sla._status import LAST_OK, Status


@dataclasses.dataclass(frozen=True)
class Shifted:
    solver: DirectSolver
    shift: jax.Array
    values: jax.Array
    state: list[jax.Array]

    @classmethod
    def of(cls, solver: DirectSolver, matrices: Matrices, shift: jax.Array) -> "Shifted":
        values = matrices.shifted(shift)
        return cls(solver, shift, values, solver.prepare(solver.task.plan, values))

    @property
    def is_regular(self) -> jax.Array:
        """For Cholesky, whether it is positive definite too. An unclear tag takes a solve."""

        def by_solve() -> jax.Array:
            return self.solver.status(self.values, *self.state)[0] <= LAST_OK

        if not self.state:
            return by_solve()
        layout, status = self.state[1]
        is_clear = (layout != cpu.FactorLayout.EMPTY.value) & (status == Status.SUCCESS.value)
        return is_clear | jax.lax.cond(any_member(~is_clear), by_solve, lambda: is_clear)

    def solve(self, b: jax.Array, transpose: bool = False) -> jax.Array:
        """NaN where a solution is not accurate."""
        options: dict[str, Any] = {"transpose": transpose, "policy": Policy.DERIVATIVE}
        return self.solver.apply(
            self.solver.task.plan, b, None, self.values, *self.state, **options
        )[0]

    def count_below(self) -> jax.Array:
        """The eigenvalues below the shift, by Sylvester's law of inertia. -1 if that is in doubt.

        With a singular `M` it may be too high, but by the same number for every shift.
        """
        task, stored = in_sparse_layout(self.solver, self.values, self.state)
        negative, error = inertia_p(task.plan, self.values, *stored, task=task)
        return jnp.where(jnp.isfinite(error[0]), negative[0], -1)


def is_indefinite_mass(cholesky: DirectSolver, matrices: Matrices) -> jax.Array:
    """Whether `M` has an eigenvalue that is negative by more than rounding explains."""
    pencil, mass = matrices.pencil, matrices.mass_diagonal
    if pencil.m is None or pencil.a is None or matrices.m_values is None:
        return jnp.bool_(False)
    sizes, margin = row_sizes(pencil.m, matrices.m_values), 1024 * epsilon(mass)
    is_plainly_so = ((mass <= 0) & (sizes > 0)).any()
    if pencil.m.nnz == pencil.n:
        return is_plainly_so

    def by_factor() -> jax.Array:
        raised = take(jnp.where(mass > 0, margin * mass, 1), constant(pencil.a.row))  # type: ignore[union-attr]
        values = matrices.mass_on_pattern + raised * identity_on(pencil.a, mass)
        return cholesky.status(values)[0] == Status.NOT_POSITIVE_DEFINITE.value

    # A matrix whose diagonal dominates is semidefinite, by Gershgorin's theorem.
    is_unclear = (sizes > (2 + margin) * mass).any()
    return is_plainly_so | (
        is_unclear & jax.lax.cond(any_member(is_unclear), by_factor, lambda: jnp.bool_(False))
    )
