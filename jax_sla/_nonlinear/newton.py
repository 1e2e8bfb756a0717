"""Newton's method for one system, damped by Deuflhard's natural monotonicity test.

A step is accepted if it shortens the Newton correction `J^-1 f`, with `J` held fixed. Unlike a test
on `|f|`, that does not depend on the units of the equations.

Under vmap the loops run until the last member has finished, and leave the others as they are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import magnitude, norm, peak
from jax_sla._checks.probe import irregular
from jax_sla._checks.tolerances import tolerances
from jax_sla._jacobian.recovery import unchecked_values
from jax_sla._matrix.linear_map import VectorFunction
from jax_sla._matrix.pattern import Pattern
from jax_sla._matrix.products import matvec
from jax_sla._matrix.sparse_matrix import SparseMatrix
from jax_sla._method import Method
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._sparse.solve import Factor, factor
from jax_sla._status import LAST_OK, SolveInfo, Status, first_status

_SHORTEST_STEP = 2.0**-30
_CLEAR_FALL = 1 / 4  # of the residual, with the rows of J scaled to equal size
# Relative to itself, an iterate never converges to 0. So if 0 is a root, a step that leaves only
# this share of the iterate goes there.
_NEAR_ZERO = 1e-2


class _State(NamedTuple):
    x: jax.Array
    r: jax.Array  # f(x)
    step: jax.Array  # J^-1 f(x)
    is_active: jax.Array
    is_converged: jax.Array
    is_stalled: jax.Array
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
        start = _State(
            x0, r0, jnp.zeros_like(x0), ~no, no, no, SolveInfo(count, count, zero, no, zero)
        )
        shapes, structure = jax.tree.flatten(jax.eval_shape(self._factor, start))

        def iterate(now: _State, _: Any) -> tuple[_State, Any]:
            J = self._factor(now)
            return select(
                now.is_active, self._advance(now, J, r0, zero_is_root), now
            ), jax.tree.leaves(J)

        empty = [jnp.zeros(each.shape, each.dtype) for each in shapes]
        last, leaves = while_loop(lambda now, _: any_member(now.is_active), iterate, (start, empty))
        J = structure.unflatten(leaves)
        x, info = self._conclude(last, J)
        r = last.r if self._has_own_tolerance else self.function(x)
        return x, dataclasses.replace(info, residual=_ratio(norm(r), norm(r0))), J

    def _factor(self, now: _State) -> Factor:
        linear = jax.linearize(self.function, now.x)[1]
        values = unchecked_values(linear, now.x, self.pattern)
        # NaN is refused at once, whereas a singular matrix would be examined again at each step.
        values = jnp.where(now.info.ok, values, jnp.nan)
        return factor(SparseMatrix(self.pattern, values), self.method)

    def _advance(self, now: _State, J: Factor, r0: jax.Array, zero_is_root: jax.Array) -> _State:
        x, tolerance = now.x, tolerances(now.x.dtype).target_error
        step, solved = _correction(J, now.r, now.is_active)
        size, rows = _ratio(peak(step), peak(x)), self._sums(J, False)
        # Once the large unknowns have converged, the columns of J put small ones on a par.
        is_close = now.is_active & (size <= tolerance)
        columns = jax.lax.cond(any_member(is_close), lambda: self._sums(J, True), lambda: rows)
        weights = jnp.where(is_close, columns / peak(columns), 1)
        size = jnp.maximum(size, _ratio(peak(weights * step), peak(weights * x)))
        if self._has_own_tolerance:
            is_converged = self._meets_tolerance(now.r, r0, rows)
        else:
            is_converged = solved.ok & (size <= tolerance)
        moves = now.is_active & solved.ok & ~is_converged & (now.info.iterations < self.maxiter)
        goes_to_zero = zero_is_root & (peak(x - step) <= _NEAR_ZERO * peak(x))
        # A tiny step that fails the test is rounding noise, and damping it would not help.
        shortest = jnp.where(size <= tolerance, 1, _SHORTEST_STEP)
        full, residual = weights * step, norm(now.r / rows)

        def left_of_step(r: jax.Array, wanted: jax.Array) -> jax.Array:
            """The correction for `r`. It is not worth a solve if the residual has fallen far."""
            is_needed = wanted & ~(norm(r / rows) < residual * _CLEAR_FALL)
            return jax.lax.cond(
                any_member(is_needed),
                lambda: weights * _correction(J, r, is_needed)[0],
                lambda: 0 * full,
            )

        direction = jnp.where(goes_to_zero, x, step)
        found, x, r = self._line_search(now, direction, full, left_of_step, moves, shortest)
        info = dataclasses.replace(
            now.info,
            status=jnp.where(is_converged, 0, solved.status),
            iterations=now.info.iterations + found,
            pivoted=now.info.pivoted | solved.pivoted,
        )
        return _State(x, r, step, found, is_converged, moves & ~found, info)

    def _line_search(
        self,
        now: _State,
        direction: jax.Array,
        full: jax.Array,
        left_of_step: Callable[[jax.Array, jax.Array], jax.Array],
        wanted: jax.Array,
        shortest: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Whether a step was accepted, and then `x` and `f(x)`. `full` is the correction at `x`."""
        length = norm(full)

        def attempt(is_open: jax.Array, damping: jax.Array, best: Any) -> tuple[Any, ...]:
            x = now.x - damping * direction
            r = self.function(x)
            left = left_of_step(r, is_open)
            passes = is_open & (norm(left) <= (1 - damping / 4) * length)
            # The best damping for the curvature that this trial has shown.
            ideal = damping**2 * length / (2 * norm(left - (1 - damping) * full))
            damping = jnp.fmin(jnp.fmax(ideal, damping / 10), damping / 2)
            is_open &= ~passes & (damping >= shortest)
            return is_open, damping, select(passes, (passes, x, r), best)

        start = wanted, jnp.ones_like(length), (jnp.zeros_like(wanted), now.x, now.r)
        return while_loop(lambda is_open, *_: any_member(is_open), attempt, start)[-1]

    def _sums(self, J: Factor, of_columns: bool) -> jax.Array:
        """Of the magnitudes in each row or column of J, or 1 if there are none."""
        sizes, n = magnitude(J._matrix.values), self.pattern.shape[0]
        ones = jnp.ones(n, sizes.dtype)
        sums = matvec(self.pattern._indices, ones, sizes, length=n, transpose=of_columns)
        return jnp.where(sums > 0, sums, 1)

    def _meets_tolerance(self, r: jax.Array, r0: jax.Array, rows: jax.Array) -> jax.Array:
        rtol = self.rtol or 0.0
        falls = (norm(r) <= rtol * norm(r0)) & (norm(r / rows) <= rtol * norm(r0 / rows))
        return jnp.isfinite(r).all() & (falls | (norm(r) <= (self.atol or 0.0)))

    def _conclude(self, last: _State, J: Factor) -> tuple[jax.Array, SolveInfo]:
        limits, has_stopped = tolerances(last.x.dtype), last.is_converged | last.is_stalled
        is_excused = last.is_converged & self._has_own_tolerance
        # The last step is tiny, and squares the error. A caller's tolerance holds for x as it is.
        step = jnp.zeros_like(last.step) if self._has_own_tolerance else last.step
        error = self._error(last.x - step, step, J, has_stopped & ~is_excused)
        is_root = error <= limits.worst_error
        is_near = peak(last.step) <= limits.worst_error * peak(last.x)
        status = first_status(
            (is_excused, Status.SUCCESS),
            (~has_stopped, Status.MAX_ITERATIONS),
            (~is_root & is_near, Status.ILL_CONDITIONED),
            (~is_root, Status.BREAKDOWN),
            ((error > limits.target_error) | self._has_own_tolerance, Status.PRECISION_LIMIT),
        )
        status = jnp.where(last.info.status > LAST_OK, last.info.status, status)
        x = jnp.where(is_root, last.x - step, last.x)
        return x, dataclasses.replace(last.info, status=status, error=error)

    def _error(self, x: jax.Array, step: jax.Array, J: Factor, wanted: jax.Array) -> jax.Array:
        """The relative error of `x`, or infinity if no regular root is shown to be near.

        A small correction proves little, since rounding can make `f` zero far from a root. So `x`
        is moved each way, and a Newton step must bring it back. What that step misses is the error
        of `x`, the noise of `f` and its curvature. The curvature gives the error of a derivative,
        which corrects once for J being a `step` away from `x`.
        """
        limits, eps, size = tolerances(x.dtype), np.finfo(x.dtype).eps, peak(x)
        # A longer move rises above more noise, and a shorter one stays clear of a sharp bend.
        shares = np.array([limits.target_error, limits.worst_error / 2, limits.target_error / 16])
        move = x * irregular(len(x), eps.dtype)

        def attempt(k: jax.Array, is_open: jax.Array, found: jax.Array) -> tuple[Any, ...]:
            near = x[None] + jnp.asarray(shares, eps.dtype)[k] * jnp.stack([move, -move])
            back, _ = _correction(J, jax.vmap(self.function)(near), is_open)
            away = near - x[None]
            distance, miss = (_ratio(peak(each).max(), size) for each in (away, away - back))
            curvature = 2 * _ratio(miss, distance**2)
            drift = curvature * miss + (curvature * _ratio(peak(step), size)) ** 2
            passes = is_open & (miss <= distance / 4) & (drift <= limits.worst_error)
            return k + 1, is_open & ~passes, jnp.where(passes, miss + eps, found)

        start = np.int32(0), wanted, jnp.full_like(size, jnp.inf)
        return while_loop(
            lambda k, is_open, _: (k < len(shares)) & any_member(is_open), attempt, start
        )[-1]


def _correction(J: Factor, r: jax.Array, wanted: jax.Array) -> tuple[jax.Array, SolveInfo]:
    """`J^-1 r`. A member that has finished solves for zero, which is quick."""
    return J.solve(jnp.where(wanted, r, 0), columns=False, return_info=True)


def _ratio(top: jax.Array, bottom: jax.Array) -> jax.Array:
    return jnp.where(top == 0, 0, top / bottom)
