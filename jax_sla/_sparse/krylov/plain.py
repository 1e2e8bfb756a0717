"""The Krylov methods in plain JAX, for functions and for devices without a kernel.

The code below this file is written for one system, and vmapped here.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._native.batches import vary_like
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._solving.failure import Policy
from jax_sla._sparse.entries import Entries, magnitude, merged_pattern
from jax_sla._sparse.krylov import driver
from jax_sla._sparse.krylov.cycle import System
from jax_sla._sparse.krylov.options import Options
from jax_sla._sparse.krylov.scaling import halves, normaliser_of
from jax_sla._sparse.linear_map import IDENTITY, LinearMap, over_batch
from jax_sla._sparse.operators import Closure, Operator
from jax_sla._sparse.pattern import Pattern
from jax_sla._sparse.preconditioners import built_in
from jax_sla._sparse.preconditioners.choice import BuiltIn, Preconditioner
from jax_sla._status import LAST_OK, Status


@dataclasses.dataclass(frozen=True)
class PlainSolver:
    """Its arrays are the operator's and then the preconditioner's."""

    operator: Operator
    pattern: Pattern | None
    options: Options
    preconditioner: Preconditioner

    def makes_state(self, arrays: Sequence[Any]) -> bool:
        """Whether there is a set-up worth keeping, and these arrays do not hold it already."""
        has_state = isinstance(self.preconditioner, BuiltIn) and self.preconditioner.has_state
        return (
            has_state
            and self.pattern is not None
            and self.pattern.shape[0] > 0
            and len(arrays) == 1
        )

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _set_up_p(*arrays, solver=self) if self.makes_state(arrays) else []

    def apply(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        def one(b: jax.Array, *operands: jax.Array) -> list[jax.Array]:
            first = None if guess is None else operands[-1]
            x, *info = self._solve_one(b, first, operands[: len(arrays)], **options)
            return [x, *(field[None] for field in info)]

        return over_batch(one, b, *arrays, *(() if guess is None else (guess,)))

    def entries(self, *arrays: jax.Array) -> tuple[Entries, jax.Array]:
        """One matrix, normalised, and the scale that did it."""
        if self.pattern is None:
            row, col = jnp.split(arrays[1], 2)
            matrix = Entries(row, col, arrays[0], self.operator.shape)
        else:
            choice = self.preconditioner
            symmetric = isinstance(choice, BuiltIn) and choice.needs_symmetric_plan
            matrix = Entries.on(merged_pattern(self.pattern, symmetric), arrays[0])
        scale = normaliser_of(matrix.values)
        return matrix.with_values(matrix.values * scale), scale

    def _solve_one(
        self,
        b: jax.Array,
        guess: jax.Array | None,
        arrays: Sequence[jax.Array],
        transpose: bool,
        policy: Policy,
    ) -> tuple[jax.Array, ...]:
        own, extra = arrays[: self.operator.array_count], arrays[self.operator.array_count :]
        m, n = self.operator.shape
        choice, inverse = self.preconditioner, IDENTITY
        if isinstance(self.operator, Closure):
            function = self.operator.linear_map(*own)
            matrix, scale = _normalised(function, _probe(n, b))
            bound = _estimated_bound(matrix, b)
        else:
            entries, scale = self.entries(*own)
            matrix, bound = entries.linear_maps()
            if isinstance(choice, BuiltIn):
                inverse = built_in.linear_map(choice, entries, *extra)
        if not isinstance(choice, BuiltIn):
            inverse, _ = _normalised(choice.linear_map(*extra), _probe(n, b))

        matrix, bound, inverse = (each.transposed(transpose) for each in (matrix, bound, inverse))
        shape = (n, m) if transpose else (m, n)
        system = System(matrix, bound, inverse, shape, scale, (m < n) != transpose)
        x, status, steps, residual = driver.solve(system, self.options.under(policy), b, guess)

        if isinstance(self.operator, Closure):
            is_linear = driver.acts_linearly(function.transposed(transpose), system, x, b)
            status = jnp.where((status <= LAST_OK) & ~is_linear, Status.BREAKDOWN.value, status)
        elif self.pattern is None:
            is_invalid = (own[1] < 0).any()
            status = jnp.where(is_invalid, Status.INVALID_INDEX.value, status)
            x, steps = jnp.where(is_invalid, 0, x), jnp.where(is_invalid, 0, steps)
            residual = jnp.where(is_invalid, jnp.nan, residual)
        if policy is not Policy.KEEP:
            is_spared = policy is Policy.DERIVATIVE and (b == 0).all()
            x = jnp.where(status > LAST_OK, jnp.where(is_spared, 0, x * jnp.nan), x)
        return (
            x,
            status,
            steps,
            residual,
            jnp.zeros_like(status, bool),
            jnp.full_like(residual, jnp.inf),
        )


def _set_up(values: jax.Array, solver: PlainSolver) -> list[jax.Array]:
    choice = solver.preconditioner
    assert isinstance(choice, BuiltIn)
    return [over_batch(lambda one: built_in.set_up(choice, solver.entries(one)[0]), values)]


def _state_type(values: Any, solver: PlainSolver) -> list[tuple[int, Any]]:
    one = jax.ShapeDtypeStruct(values.shape[-1:], values.dtype)
    return [(len(jax.eval_shape(lambda one: _set_up(one, solver)[0], one)), values.dtype)]


_set_up_p = BatchedPrimitive("jax_sla_plain_set_up", _state_type, tables=0, vectors=1)
lower_to_jax(_set_up_p, _set_up)


def _probe(length: int, like: jax.Array) -> jax.Array:
    """Signs and sizes that follow no pattern of a mesh: a hash of the index, in (-1, 1)."""
    bits = jnp.arange(1, length + 1, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B)
    weights = ((bits >> 16) | 1).astype(like.real.dtype) / 2**15 - 1
    return vary_like(weights.astype(like.dtype), like)


def _normalised(function: LinearMap, probe: jax.Array) -> tuple[LinearMap, jax.Array]:
    """A function scaled to a gain near 1: half before it and half after, to stay in range."""
    scale = normaliser_of(function(probe))
    before, after = map(LinearMap.diagonal, halves(scale))
    return after @ function @ before, scale


def _estimated_bound(function: LinearMap, like: jax.Array) -> LinearMap:
    """About `|A| v`, for a function: scrambled signs keep the terms of a row from cancelling."""

    def estimate(apply: Any, v: jax.Array) -> jax.Array:
        return 2 * magnitude(apply(_probe(len(v), like) * v))

    return LinearMap(
        lambda v: estimate(function.forward, v), lambda v: estimate(function.backward, v)
    )
