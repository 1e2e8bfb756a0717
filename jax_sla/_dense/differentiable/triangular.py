"""Differentiable triangular solves, from which other derivatives are made."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.products import product
from jax_sla._dense import routines
from jax_sla._dense.portable.triangular import triangle
from jax_sla._native.batches import flatten, unflatten
from jax_sla._native.primitive import NO_TABLE
from jax_sla._solving.failure import Policy
from jax_sla._solving.implicit import implicit_solve
from jax_sla._status import Status, first_status


def solve_unchecked(
    a: jax.Array,
    b: jax.Array,
    *,
    lower: bool,
    transpose: bool = False,
    policy: Policy = Policy.DERIVATIVE,
) -> jax.Array:
    """`a^-1 b` or `a^-T b` for columns `b[..., n, k]`, with one triangle of `a`."""
    solver = _Triangle(b.shape[-2], b.shape[-1], lower)
    operands = NO_TABLE, NO_TABLE, flatten(b, 2), None, flatten(a, 2)
    x, _ = implicit_solve(solver, *operands, transpose=transpose, policy=policy)
    return unflatten(x, b.shape[-2:])


@dataclasses.dataclass(frozen=True)
class _Triangle:
    """A `Solver` and its operator. It takes all columns as one vector, to spare a transpose."""

    rows: int
    columns: int
    lower: bool
    array_count: ClassVar[int] = 1

    @property
    def operator(self) -> "_Triangle":
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * self.columns, self.rows * self.columns

    def product(self, indices: Any, x: jax.Array, *arrays: Any, transpose: bool) -> jax.Array:
        x, a = self._unflattened(x, *arrays)
        a = triangle(a, self.lower)
        return flatten(product(a.mT if transpose else a, x), 2)

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return []

    def apply(
        self, plan: Any, b: jax.Array, guess: Any, *arrays: Any, transpose: bool, policy: Policy
    ) -> list[jax.Array]:
        options = {"lower": self.lower, "conjugate": False, "unit_diagonal": False}
        x, _ = routines.trtrs(*self._unflattened(b, *arrays), transpose=transpose, **options)
        x = flatten(x, 2)
        status = first_status((~jnp.isfinite(x).all(-1, keepdims=True), Status.NON_FINITE))
        if policy is Policy.DERIVATIVE:
            x = jnp.where((b == 0).all(-1, keepdims=True), 0, x)
        real = np.finfo(x.dtype).dtype
        unused = (jnp.zeros_like(status, dtype) for dtype in (np.int32, real, np.bool_))
        return [x, status, *unused, jnp.full_like(status, jnp.inf, real)]

    def _unflattened(self, x: jax.Array, a: jax.Array) -> tuple[jax.Array, jax.Array]:
        return unflatten(x, (self.rows, self.columns)), unflatten(a, (self.rows, self.rows))
