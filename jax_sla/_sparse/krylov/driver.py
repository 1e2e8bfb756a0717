"""The loop around every recurrence: take the true residual, judge it, run a cycle, add its
correction. A and b are first scaled by powers of two, so their size has no effect.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._sparse.entries import magnitude
from jax_sla._sparse.krylov import bicgstab, cg, gmres, lsmr, lsqr, minres
from jax_sla._sparse.krylov.bidiagonal import Bidiagonal
from jax_sla._sparse.krylov.cycle import Cycle, System, norm
from jax_sla._sparse.krylov.judge import RUNNING, Judge, Reading
from jax_sla._sparse.krylov.options import Options, Recurrence
from jax_sla._sparse.krylov.scaling import halves, normaliser_of
from jax_sla._sparse.linear_map import IDENTITY, LinearMap
from jax_sla._sparse.loops import any_member, while_loop
from jax_sla._status import Status

_SQUARE = {Recurrence.CG: cg.run, Recurrence.BICGSTAB: bicgstab.run, Recurrence.MINRES: minres.run}
_LEAST_SQUARES = {Recurrence.LSQR: lsqr.run, Recurrence.LSMR: lsmr.run}


class _Units:
    """Between our x, which solves the normalised system, and the caller's."""

    def __init__(self, system: System, b: jax.Array) -> None:
        self.b_scale = normaliser_of(b)
        self._first, self._second = halves(system.scale, self.b_scale)

    def outward(self, x: jax.Array) -> jax.Array:
        return x * self._first * self._second

    def inward(self, x: jax.Array) -> jax.Array:
        return x * (1 / self._first) * (1 / self._second)


@dataclasses.dataclass(frozen=True)
class _Problem:
    """A normalised system."""

    system: System
    options: Options
    b: jax.Array
    at_zero: Reading | None = None

    def read(self, x: jax.Array | None) -> Reading:
        """The true residual of `x`, or of zero."""
        system, r, bound = self.system, self.b, magnitude(self.b)
        if x is not None:
            r, bound = r - system.matrix(x), bound + system.bound(magnitude(x))
        eps = jnp.finfo(bound.dtype).eps
        if not self.options.is_least_squares:
            return Reading(norm(r), eps * norm(bound), r, norm(r))
        value, noise = norm(system.matrix.adjoint()(r)), eps * norm(system.bound.backward(bound))
        return Reading(
            jnp.where(value <= noise, value, self.measure(value, norm(r))), noise, r, value
        )

    def measure(self, normal_norm: jax.Array, residual_norm: jax.Array) -> jax.Array:
        """The kernels' `NormalMeasure`: `r` must shrink as well as `A^H r`, if it can."""
        if self.at_zero is None:
            return normal_norm
        shrunk = residual_norm / norm(self.b)
        return jnp.fmax(jnp.fmin(self.at_zero.value * shrunk, normal_norm / shrunk), normal_norm)

    def run_cycle(self, reading: Reading, cycle: Cycle) -> tuple[jax.Array, Cycle]:
        system, recurrence, r = self.system, self.options.recurrence, reading.residual
        if recurrence is Recurrence.GMRES:
            return gmres.run(system, r, cycle, self.options.restart)
        if recurrence in _SQUARE:
            return _SQUARE[recurrence](system, r, cycle)

        left, right = (system.preconditioner, IDENTITY)[:: 1 if system.preconditions_left else -1]
        matrix = left @ system.matrix @ right
        basis = Bidiagonal.start(matrix, left(r))
        # With a preconditioner the norms of the two problems differ.
        normal_ratio = reading.normal_norm / (basis.alpha * basis.beta)
        residual_ratio = norm(r) / basis.beta

        def measure(normal_norm: jax.Array, residual_norm: jax.Array) -> jax.Array:
            return self.measure(normal_ratio * normal_norm, residual_ratio * residual_norm)

        d, cycle = _LEAST_SQUARES[recurrence](matrix, basis, cycle, measure)
        return right(d), cycle


def solve(
    system: System, options: Options, b: jax.Array, guess: jax.Array | None
) -> tuple[jax.Array, ...]:
    """The last iterate, its status, the steps taken and the relative residual."""
    units = _Units(system, b)
    problem = _Problem(system, options, b * units.b_scale)
    reading, b_norm = problem.read(None), norm(problem.b)
    problem = dataclasses.replace(problem, at_zero=reading)
    with np.errstate(over="ignore"):
        atol = b_norm.dtype.type(options.atol) * units.b_scale
    atol = atol * system.scale if options.is_least_squares else atol
    judge = Judge(reading, jnp.maximum(atol, options.rtol * reading.value))

    x = jnp.zeros(system.shape[1], b.dtype)
    is_finite = inputs_are_finite = jnp.isfinite(system.scale + units.b_scale)
    if guess is not None:
        is_finite &= jnp.isfinite(guess).all()
        # A guess so far off that correcting it would cost half the digits is replaced by zero.
        warm = problem.read(units.inward(guess))
        is_useful = (norm(warm.residual) + warm.noise) * jnp.finfo(b.dtype).eps ** 0.5 <= b_norm
        x, reading = jax.tree.map(
            lambda *both: jnp.where(is_useful, *both), (units.inward(guess), warm), (x, reading)
        )

    def improve(status: Any, cycle: Cycle, x: jax.Array, last: Reading) -> tuple[Any, ...]:
        d, after = problem.run_cycle(last, cycle)
        # What is judged is what the caller will get, underflow and overflow included.
        x = jnp.where(cycle.active, units.inward(units.outward(x + d)), x)
        reading = problem.read(x)
        return (
            *judge.review(reading, last.value, status, after, after.steps > cycle.steps),
            x,
            reading,
        )

    status = jnp.where(is_finite, np.int32(RUNNING), np.int32(Status.NON_FINITE))
    cycle = Cycle(False, np.int32(0), np.int32(options.max_iterations), jnp.zeros_like(atol), False)
    start = *judge.review(reading, jnp.inf, status, cycle), x, reading
    status, cycle, x, reading = while_loop(
        lambda _, cycle, *__: any_member(cycle.active), improve, start
    )
    residual = norm(reading.residual[: max(len(b) - options.damping_rows, 0)])
    relative = jnp.where(inputs_are_finite, jnp.where(b_norm == 0, 0, residual / b_norm), jnp.nan)
    return jnp.where(is_finite, units.outward(x), 0), status, cycle.steps, relative


def acts_linearly(function: LinearMap, system: System, x: jax.Array, b: jax.Array) -> jax.Array:
    """Whether the caller's function, at `x` and `-x / 2`, agrees with its normalised form.

    The iteration can converge on one that is not linear, but the derivative rule would be wrong.
    """
    units = _Units(system, b)
    ours = units.inward(x)
    defects = [system.matrix(ours) - function(x * c) * units.b_scale / c for c in (1, -0.5)]
    size = norm(system.bound(magnitude(ours))) + norm(b * units.b_scale)
    return sum(map(norm, defects)) <= 64 * jnp.finfo(b.dtype).eps * size
