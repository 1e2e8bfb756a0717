"""Newton's method for one system, damped by Deuflhard's natural monotonicity test.

A step is accepted if it shortens the Newton correction `J^-1 f`, with `J` held fixed. Unlike a test
on `|f|`, that does not depend on the units of the equations.

Under vmap the loops run until the last member has finished, and leave the others as they are.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import norm, peak
from jax_sla._checks.tolerances import tolerances
from jax_sla._jacobian.recovery import unchecked_values
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._method import Method
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._nonlinear.convergence import (
    correction,
    error_of_root,
    ratio,
    sum_of_terms,
    unsettled_rows,
)
from jax_sla._sparse.solve import Factor, factor
from jax_sla._status import LAST_OK, SolveInfo, Status, first_status

_SHORTEST_STEP, _SHORTEST_OF_SMALL_STEP = 2.0**-30, 2.0**-6  # as shares of the full one
_CLEAR_FALL = 1 / 4  # of the residual, with the rows of J scaled to equal size


class _State(NamedTuple):
    x: jax.Array
    r: jax.Array  # f(x)
    step: jax.Array  # J^-1 f(x)
    is_active: jax.Array
    is_converged: jax.Array
    is_stalled: jax.Array
    is_unsettled: jax.Array  # in some small unknowns, though the large ones have converged
    info: SolveInfo  # its status is that of the last linear solve


@dataclasses.dataclass(frozen=True)
class Newton:
    function: VectorFunction
    pattern: Pattern
    method: Method
    rtol: float | None
    atol: float | None
    maxiter: int

    @property
    def _has_own_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def run(self, x0: jax.Array) -> tuple[jax.Array, SolveInfo, Factor]:
        """The last iterate, the report on it, and the factor of the last Jacobian."""
        # What a vmapped loop carries must belong to the mesh, and a plain constant does not.
        zero = jnp.zeros(1, x0.real.dtype)[0]
        x0 += zero.astype(x0.dtype)
        r0, zero_is_root = self.function(x0), (self.function(jnp.zeros_like(x0)) == 0).all()
        no, count = zero.astype(bool), zero.astype(np.int32)
        info = SolveInfo(count, count, zero, no, zero)
        start = _State(x0, r0, jnp.zeros_like(x0), ~no, no, no, no, info)
        shapes, structure = jax.tree.flatten(jax.eval_shape(self._factor, start))

        def iterate(now: _State, _: Any) -> tuple[_State, Any]:
            J = self._factor(now)
            following = self._advance(now, J, r0, zero_is_root)
            return select(now.is_active, following, now), jax.tree.leaves(J)

        empty = [jnp.zeros(each.shape, each.dtype) for each in shapes]
        last, leaves = while_loop(lambda now, _: any_member(now.is_active), iterate, (start, empty))
        J = jax.tree.unflatten(structure, leaves)
        x, info = self._conclude(last, J, r0)
        r = last.r if self._has_own_tolerance else self.function(x)
        return x, dataclasses.replace(info, residual=ratio(norm(r), norm(r0))), J

    def _factor(self, now: _State) -> Factor:
        linear = jax.linearize(self.function, now.x)[1]
        values = unchecked_values(linear, now.x, self.pattern)
        # NaN is refused at once, whereas a singular matrix would be examined again at each step.
        values = jnp.where(now.info.ok, values, jnp.nan)
        return factor(SparseMatrix(self.pattern, values), self.method)

    def _advance(self, now: _State, J: Factor, r0: jax.Array, zero_is_root: jax.Array) -> _State:
        x, limits = now.x, tolerances(now.x.dtype)
        step, solved = correction(J, now.r, now.is_active)
        size, rows = ratio(peak(step), peak(x)), sum_of_terms(J, jnp.ones_like(x))
        rows = jnp.where(rows > 0, rows, 1)
        is_close = now.is_active & solved.ok & (size <= limits.target_error)
        check = functools.partial(unsettled_rows, self.function, J, x, now.r, step)
        weights = jax.lax.cond(any_member(is_close), check, lambda: 0 * rows)
        is_unsettled = is_close & (weights > 0).any()
        is_converged = is_close & ~is_unsettled
        if self._has_own_tolerance:
            is_converged = self._meets_tolerance(now.r, r0, rows)
        moves = now.is_active & solved.ok & ~is_converged & (now.info.iterations < self.maxiter)

        def measured(r: jax.Array, wanted: jax.Array) -> jax.Array:
            """What a step must shorten. If the residual is far lower, it is not worth a solve."""
            has_fallen = norm(r / rows) < _CLEAR_FALL * norm(now.r / rows)
            is_needed = wanted & ~has_fallen & ~is_unsettled
            left = jax.lax.cond(
                any_member(is_needed), lambda: correction(J, r, is_needed)[0], lambda: 0 * step
            )
            return jnp.where(is_unsettled, weights * r, left)

        # A small step that fails the test is most likely noise, which no damping would help.
        shortest = jnp.where(is_close, 1, _SHORTEST_OF_SMALL_STEP)
        shortest = jnp.where(is_unsettled | (size > limits.worst_error), _SHORTEST_STEP, shortest)
        direction = jnp.where(zero_is_root & _falls_to_zero(now, step), x, step)
        full = jnp.where(is_unsettled, weights * now.r, step)
        found, x, r = self._line_search(now, direction, full, measured, moves, shortest)
        info = dataclasses.replace(
            now.info,
            status=jnp.where(is_converged, 0, solved.status),
            iterations=now.info.iterations + found,
            pivoted=now.info.pivoted | solved.pivoted,
        )
        return _State(x, r, step, found, is_converged, moves & ~found, is_unsettled, info)

    def _line_search(
        self,
        now: _State,
        direction: jax.Array,
        full: jax.Array,
        measured: Callable[[jax.Array, jax.Array], jax.Array],
        wanted: jax.Array,
        shortest: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Whether a step was accepted, and then `x` and `f(x)`. `full` is `measured` at `x`."""
        length = norm(full)

        def attempt(is_open: jax.Array, damping: jax.Array, best: Any) -> tuple[Any, ...]:
            x = now.x - damping * direction
            r = self.function(x)
            left = measured(r, is_open)
            passes = is_open & (norm(left) <= (1 - damping / 4) * length)
            # The best damping for the curvature that this trial has shown.
            ideal = damping**2 * length / (2 * norm(left - (1 - damping) * full))
            damping = jnp.fmin(jnp.fmax(ideal, damping / 10), damping / 2)
            is_open &= ~passes & (damping >= shortest)
            return is_open, damping, select(passes, (passes, x, r), best)

        start = wanted, jnp.ones_like(length), (jnp.zeros_like(wanted), now.x, now.r)
        return while_loop(lambda is_open, *_: any_member(is_open), attempt, start)[-1]

    def _meets_tolerance(self, r: jax.Array, r0: jax.Array, rows: jax.Array) -> jax.Array:
        rtol = self.rtol or 0.0
        falls = (norm(r) <= rtol * norm(r0)) & (norm(r / rows) <= rtol * norm(r0 / rows))
        return jnp.isfinite(r).all() & (falls | (norm(r) <= (self.atol or 0.0)))

    def _conclude(self, last: _State, J: Factor, r0: jax.Array) -> tuple[jax.Array, SolveInfo]:
        limits, has_stopped = tolerances(last.x.dtype), last.is_converged | last.is_stalled
        is_excused = last.is_converged & self._has_own_tolerance
        # The last step is tiny, and squares the error. A caller's tolerance holds for x as it is.
        step = jnp.zeros_like(last.step) if self._has_own_tolerance else last.step
        is_candidate = has_stopped & ~is_excused & ~last.is_unsettled
        error = error_of_root(self.function, J, last.x - step, step, is_candidate)
        is_root = error <= limits.worst_error
        is_near = peak(last.step) <= limits.worst_error * peak(last.x)
        is_near |= norm(last.r) <= limits.default_residual * norm(r0)
        status = first_status(
            (is_excused, Status.SUCCESS),
            (~has_stopped, Status.MAX_ITERATIONS),
            (~is_root & is_near & ~last.is_unsettled, Status.ILL_CONDITIONED),
            (~is_root, Status.BREAKDOWN),
            ((error > limits.target_error) | self._has_own_tolerance, Status.PRECISION_LIMIT),
        )
        status = jnp.where(last.info.status > LAST_OK, last.info.status, status)
        x = jnp.where(is_root, last.x - step, last.x)
        return x, dataclasses.replace(last.info, status=status, error=error)


def _falls_to_zero(now: _State, step: jax.Array) -> jax.Array:
    """Relative to itself, an iterate never converges to 0. So two steep falls must do."""
    fall, before = ratio(peak(now.x - step), peak(now.x)), jnp.fmin(peak(now.x) / peak(now.step), 1)
    return (fall <= 1e-2) & (fall * before <= tolerances(now.x.dtype).target_error)
