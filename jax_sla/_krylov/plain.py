"""The Krylov methods in plain JAX, for functions and for devices without a kernel.

The code below this file is written for one system, and vmapped here.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import exponents, normaliser, times_power
from jax_sla._krylov import driver
from jax_sla._krylov.driver import Outcome
from jax_sla._krylov.functions import FunctionSource, acts_linearly, scaled_function
from jax_sla._krylov.iterate import Problem
from jax_sla._krylov.loading import EntrySource, Source, load, normalised
from jax_sla._krylov.options import Options
from jax_sla._krylov.probes import irregular
from jax_sla._krylov.system import Scales, System
from jax_sla._matrix.entries import Entries, merged_pattern
from jax_sla._matrix.linear_map import LinearMap, over_batch
from jax_sla._matrix.operators import Closure, Operator, TracedPattern
from jax_sla._matrix.pattern import Pattern
from jax_sla._native.jax_lowering import lower_to_jax
from jax_sla._native.loops import select
from jax_sla._native.primitive import BatchedPrimitive
from jax_sla._preconditioners.choice import BuiltIn, Kind, Preconditioner
from jax_sla._solving.failure import Policy, filled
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
        has_rows = self.pattern is not None and self.pattern.shape[0] > 0
        return has_state and has_rows and len(arrays) == 1

    def prepare(self, plan: Any, *arrays: jax.Array) -> list[jax.Array]:
        return _set_up_p(*arrays, solver=self) if self.makes_state(arrays) else []

    def apply(
        self, plan: Any, b: jax.Array, guess: jax.Array | None, *arrays: jax.Array, **options: Any
    ) -> list[jax.Array]:
        def one(b: jax.Array, *operands: jax.Array) -> list[jax.Array]:
            first = None if guess is None else operands[-1]
            x, *info = self.solve_one(b, first, operands[: len(arrays)], **options)
            return [x, *(field[None] for field in info)]

        return over_batch(one, b, *arrays, *(() if guess is None else (guess,)))

    def entries(self, *arrays: jax.Array) -> tuple[Entries, jax.Array]:
        """One matrix with entries around 1, and the power of two that did it."""
        if self.pattern is None:
            row, col = jnp.split(arrays[1], 2)
            return normalised(Entries.traced(row, col, arrays[0], self.operator.shape))
        choice = self.preconditioner
        symmetric = isinstance(choice, BuiltIn) and choice.needs_symmetric_plan
        return normalised(Entries.on(merged_pattern(self.pattern, symmetric), arrays[0]))

    def solve_one(
        self,
        b: jax.Array,
        guess: jax.Array | None,
        arrays: Sequence[jax.Array],
        transpose: bool,
        policy: Policy,
    ) -> Outcome:
        options = self.options.under(policy)
        if 0 in self.operator.shape:
            found = _without_entries(b, self.operator.shape[not transpose], options)
        else:
            found = self._iterate(b, guess, arrays, transpose, options)
        if isinstance(self.operator, TracedPattern):
            invalid = Outcome(0, Status.INVALID_INDEX.value, 0, jnp.nan, False, jnp.inf)
            found = select((arrays[1] < 0).any(), invalid, found)
        return found._replace(x=filled(found.x, found.status, b, policy))

    def _iterate(
        self,
        b: jax.Array,
        guess: jax.Array | None,
        arrays: Sequence[jax.Array],
        transpose: bool,
        options: Options,
    ) -> Outcome:
        own, extra = arrays[: self.operator.array_count], arrays[self.operator.array_count :]
        (m, n), choice = self.operator.shape, self.preconditioner
        source: Source
        if isinstance(self.operator, Closure):
            function = self.operator.linear_map(*own).transposed(transpose)
            source = FunctionSource.of(function, (n, m) if transpose else (m, n), options, b)
        else:
            is_forced = choice == BuiltIn(Kind.UNIT_NORMS)
            source = EntrySource(*self.entries(*own), options, transpose, is_forced)

        inverse = None
        if not isinstance(choice, BuiltIn):
            inverse = choice.linear_map(*extra).transposed(transpose)
        elif choice.has_state:
            assert isinstance(source, EntrySource)
            inverse = choice.linear_map(source.matrix, *extra).transposed(transpose)

        def precondition(system: System) -> System:
            if inverse is None:
                return system
            if options.is_least_squares:
                system = dataclasses.replace(system, preconditions_left=transpose)
            scaled = self._scaled_inverse(inverse, source, system, b)
            return dataclasses.replace(system, preconditioner=scaled)

        system = load(source, precondition, b, guess is not None)
        problem = Problem(system, options, b, source.sizes[0])
        found = driver.solve(problem, guess, source.is_finite & jnp.isfinite(b).all())
        if not isinstance(source, FunctionSource):
            return found
        is_refused = (found.status <= LAST_OK) & ~acts_linearly(source, system, found.x, b)
        return found._replace(
            status=jnp.where(is_refused, Status.BREAKDOWN.value, found.status),
            error=jnp.where(is_refused, jnp.inf, found.error),
        )

    def _scaled_inverse(
        self, inverse: LinearMap, source: Source, system: System, b: jax.Array
    ) -> LinearMap:
        """`C^-1 M R^-1`, which does for `R A C` what `M` does for `A`."""
        (rows, columns), choice = system.scales, self.preconditioner
        if len(rows) != len(columns):  # M acts on the shorter side alone
            shorter = rows if system.preconditions_left else columns
            on_the_right = Scales(0 * shorter, shorter - shorter.max())
            rows, columns = on_the_right.transposed(system.preconditions_left)
        if not isinstance(choice, BuiltIn):
            # A function's result may have any size.
            probe = irregular(len(rows), b)
            first = scaled_function(inverse, Scales(-columns, rows.min() - rows), b)
            gain = normaliser(exponents(first(probe)))
            return scaled_function(inverse, Scales(gain - columns, rows.min() - rows), b)
        assert isinstance(source, EntrySource)
        rows = rows - source.overall
        if not choice.is_diagonal:
            return scaled_function(inverse, Scales(-columns, -rows), b)
        # Without a diagonal, a row that has been scaled needs nothing more.
        is_left_alone = (source.matrix.diagonal() == 0) & ((rows != 0) | (columns != 0)).any()
        entries = times_power(inverse(jnp.ones_like(b, shape=len(rows))), -rows - columns)
        return LinearMap.diagonal(jnp.where(is_left_alone, 1, entries))


def _without_entries(b: jax.Array, length: int, options: Options) -> Outcome:
    is_finite, real = jnp.isfinite(b).all(), np.finfo(b.dtype).dtype
    return Outcome(
        jnp.zeros(length, b.dtype),
        jnp.where(is_finite, np.int32(Status.SUCCESS), np.int32(Status.NON_FINITE)),
        jnp.int32(0),
        jnp.where(is_finite, (b != 0).any().astype(real), jnp.nan),
        jnp.bool_(False),
        jnp.asarray(0 if options.checks_error else jnp.inf, real),
    )


def _set_up(values: jax.Array, solver: PlainSolver) -> list[jax.Array]:
    choice = solver.preconditioner
    assert isinstance(choice, BuiltIn)
    return [over_batch(lambda one: choice.set_up(solver.entries(one)[0]), values)]


def _state_type(values: Any, solver: PlainSolver) -> list[tuple[int, Any]]:
    one = jax.ShapeDtypeStruct(values.shape[-1:], values.dtype)
    return [(len(jax.eval_shape(lambda one: _set_up(one, solver)[0], one)), values.dtype)]


_set_up_p = BatchedPrimitive("jax_sla_plain_set_up", _state_type, tables=0, vectors=1)
lower_to_jax(_set_up_p, _set_up)
