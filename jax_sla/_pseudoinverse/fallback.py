"""What `"auto"` runs on a rectangular matrix: the augmented system, or LSMR if the rank is lacking.

The choice is made for each matrix and not for each `b`, so that the solves of a derivative agree
with the first one about the rank.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._krylov import residuals
from jax_sla._krylov.solver import KrylovSolver
from jax_sla._matrix.operators import FixedPattern
from jax_sla._native.batches import vary_like
from jax_sla._native.loops import select
from jax_sla._pseudoinverse.augmented import AugmentedSolver
from jax_sla._solving.projection import null_part
from jax_sla._solving.staging import staged
from jax_sla._status import Status


@dataclasses.dataclass(frozen=True)
class FallbackSolver:
    """Its state is that of the direct solver, and the status of a solve with it."""

    direct: AugmentedSolver
    krylov: KrylovSolver
    reports_rank = True
    null_part = left_null_part = staticmethod(null_part)

    @property
    def operator(self) -> FixedPattern:
        return self.direct.operator

    def prepare(self, plan: Any, values: jax.Array) -> list[jax.Array]:
        state = self.direct.prepare(plan, values)
        return [*state, *staged(AugmentedSolver.status, self.direct, values, *state)]

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, values: jax.Array, *state: Any, **options: Any
    ) -> list[jax.Array]:
        # NaN is refused at once, whereas a singular matrix would be factored again in each solve.
        tried = jnp.where(_has_no_factor(state[-1]), jnp.nan, values) if state else values
        first = self.direct.apply(plan, b, None, tried, *state[:-1], **options)
        falls_back = _has_no_factor(state[-1] if state else first.status)
        results = [vary_like(each, b) for each in first]

        def with_krylov() -> list[jax.Array]:
            rhs = jnp.where(falls_back, b, 0)
            found = self.krylov.apply(self.krylov.plan, rhs, guess, values, **options)
            return select(falls_back, found[:-1], results)

        chosen = jax.lax.cond(falls_back.any(), with_krylov, lambda: results)
        return [*chosen, falls_back | jnp.zeros_like(first.pivoted)]

    def refined_residual(self, *operands: Any, transpose: bool) -> jax.Array:
        return residuals.refine_p(*operands, solver=self, transpose=transpose)[0]

    def project(
        self, indices: Any, plan: Any, v: jax.Array, *arrays: Any, transpose: bool
    ) -> jax.Array:
        values, *state, status = arrays
        falls_back = _has_no_factor(status)
        tried = jnp.where(falls_back, jnp.nan, values)
        first = self.direct.project(indices, plan, v, tried, *state, transpose=transpose)

        def with_krylov() -> jax.Array:
            operands = indices, self.krylov.plan, jnp.where(falls_back, v, 0), values
            return jnp.where(falls_back, self.krylov.project(*operands, transpose=transpose), first)

        return jax.lax.cond(falls_back.any(), with_krylov, lambda: first)

    def choice(self, *call: Any) -> Any:
        return self.direct.choice(*call)


def _has_no_factor(status: jax.Array) -> jax.Array:
    return (status == Status.SINGULAR.value) | (status == Status.BREAKDOWN.value)
