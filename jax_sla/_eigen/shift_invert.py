"""The values nearest to a target, or the lowest, by restarted block Lanczos on an inverse.

The eigenvalues of `T = (A - shift M)^-1 M` are `theta = 1 / (w - shift)`, so its largest are the
wanted ones. Each *attempt* factors at one shift and iterates. It ends with a count that proves the
result complete, or with a better shift, or with values that the count says are still owed.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._direct.solver import DirectSolver
from jax_sla._eigen import shifts
from jax_sla._eigen.blocks import combine, dots, epsilon, gram, masked_eigh, quotient
from jax_sla._eigen.factors import Shifted, is_indefinite_mass
from jax_sla._eigen.filtering import Filtered, filtered
from jax_sla._eigen.krylov_basis import depth_for, krylov_basis
from jax_sla._eigen.pencil import Matrices
from jax_sla._eigen.resolvent import Equation
from jax_sla._eigen.review import Count, Review, counted, is_complete_below, review
from jax_sla._eigen.search import MOST_STALLS, RUNNING, HermitianSearch, Pairs
from jax_sla._eigen.shifts import Shifts
from jax_sla._native.loops import any_member, select, while_loop
from jax_sla._status import LAST_OK, Status, first_status

_DEPTH = 8  # blocks in a cycle
_MOST_ATTEMPTS = 48
_MOST_DOUBTFUL_COUNTS = 4
# A cycle may drop a vector by chance, so only this many in a row show that there are no more.
_MOST_SHORT_CYCLES = 3


class _Progress(NamedTuple):
    """Within one attempt."""

    found: Review
    status: jax.Array
    next_shift: jax.Array
    clearance: jax.Array
    steps: jax.Array
    least_correction: jax.Array
    stalls: jax.Array


class _State(NamedTuple):
    found: Review
    status: jax.Array
    shifts: Shifts
    owed: Count
    steps: jax.Array
    attempts: jax.Array
    doubts: jax.Array


@dataclasses.dataclass(frozen=True)
class ShiftInvert(HermitianSearch):
    is_interior: bool
    cholesky: DirectSolver
    ldl: DirectSolver
    has_count = True

    @property
    def is_lowest(self) -> bool:
        return not self.is_interior

    @property
    def _solver(self) -> DirectSolver:
        return self.cholesky if self.is_lowest else self.ldl

    def find(self, matrices: Matrices, status: Any, target: Any, x: jax.Array, *_: Any) -> Pairs:
        """For the lowest values, a factor at `target` may show that none lies below it."""
        is_indefinite = is_indefinite_mass(self.cholesky, matrices)
        status = jnp.where(
            (status == RUNNING) & is_indefinite, Status.NOT_POSITIVE_DEFINITE.value, status
        )
        first = target
        if self.is_lowest:
            bound = shifts.lower_bound(matrices)
            usual = shifts.first_below(matrices, bound)
            first = jnp.where(jnp.isfinite(target), target, usual)

        def attempt(state: _State) -> tuple[_State]:
            factor = Shifted.of(self._solver, matrices, state.shifts.now)
            is_regular, is_running = factor.is_regular, state.status == RUNNING
            is_test = self.is_lowest & (state.attempts == 0) & jnp.isfinite(target)
            centre = factor.shift if self.is_lowest else target
            is_wanted = is_running & is_regular & ~is_test
            start = self._filtered(matrices, factor, state, is_wanted)
            end = self._iterate(matrices, factor, centre, state, start, is_wanted)
            has_worked = is_regular & ~is_test & ~jnp.isnan(end.found.correction)
            new = self._concluded(matrices, centre, state, start, end, is_running & has_worked)

            if self.is_lowest:
                retry = jnp.where(is_test, usual, shifts.further_below(state.shifts, bound))
            else:
                retry = shifts.further_from(state.shifts, target)
            moved = state.shifts._replace(now=retry, bad=factor.shift)
            status = jnp.where(is_test & is_regular, Status.SUCCESS.value, RUNNING)
            new = select(has_worked, new, state._replace(shifts=moved, status=status))
            never_worked = Status.NOT_POSITIVE_DEFINITE if self.is_lowest else Status.SINGULAR
            status = first_status(
                ((new.status != RUNNING) | (state.attempts < _MOST_ATTEMPTS), new.status),
                (jnp.isinf(new.shifts.good), never_worked),
                (jnp.bool_(True), Status.ILL_CONDITIONED),
            )
            new = new._replace(status=status, attempts=state.attempts + 1)
            return (select(is_running, new, state),)

        zero = jnp.int32(0)
        owed = Count(jnp.bool_(False), jnp.zeros_like(first), zero)
        start = _State(Review.before(x, self.k), status, Shifts.at(first), owed, zero, zero, zero)
        (end,) = while_loop(lambda state: any_member(state.status == RUNNING), attempt, (start,))
        found, (order, clusters, gaps, _) = end.found, end.found.ties
        report = end.status, end.steps, found.residual, found.total_error
        return Pairs(
            found.w[order], found.x[order], clusters, gaps, end.shifts.good, first, *report
        )

    def _concluded(
        self,
        matrices: Matrices,
        target: Any,
        state: _State,
        start: Filtered,
        end: _Progress,
        is_wanted: Any,
    ) -> _State:
        """After an attempt whose factor has worked."""
        found, has_converged = end.found, (end.status != RUNNING) & (end.status <= LAST_OK)
        is_proven = is_complete_below(found, start.cut - target, start.below_cut)
        count = counted(
            lambda cut: Shifted.of(self.ldl, matrices, cut).count_below(),
            *(found, target, self.is_lowest, is_wanted & has_converged & ~is_proven, state.doubts),
        )
        is_refuted = has_converged & ~is_proven & ~count.is_complete
        is_owed, now = is_refuted & (count.number > 0), state.shifts.now
        doubts = state.doubts + (is_refuted & ~is_owed)
        status = first_status(
            (doubts >= _MOST_DOUBTFUL_COUNTS, Status.ILL_CONDITIONED),
            (is_refuted & (end.steps >= self.maxiter), Status.MAX_ITERATIONS),
            (is_refuted, jnp.int32(RUNNING)),
            (jnp.bool_(True), end.status),
        )
        # A missing vector may be absent from the block altogether, so the guards start afresh.
        is_stale = is_owed & (jnp.arange(self.width) >= jnp.minimum(found.inner, self.width - 2))
        x = jnp.where(is_stale[:, None], matrices.irregular(self.width, end.steps), found.x)
        owed = select(
            is_owed, count._replace(radius=count.radius + self.is_lowest * now), state.owed
        )
        following = jnp.where(has_converged & is_owed, now, end.next_shift)
        moved = state.shifts._replace(now=following, good=now, clearance=end.clearance)
        return _State(found._replace(x=x), status, moved, owed, end.steps, state.attempts, doubts)

    def _filtered(
        self, matrices: Matrices, factor: Shifted, state: _State, is_wanted: Any
    ) -> Filtered:
        x, most = state.found.x, jnp.where(is_wanted, self.maxiter - state.steps, 0)
        tolerance = min(self.rtol or tolerances(x.dtype).target_error, 0.01)
        return filtered(factor, self.ldl, matrices, x, self.k, tolerance, most)

    def _iterate(
        self,
        matrices: Matrices,
        factor: Shifted,
        target: Any,
        state: _State,
        first: Filtered,
        is_wanted: Any,
    ) -> _Progress:
        """Cycles at one shift, until they converge, fail, or call for another shift."""
        shift, (x, theta, steps, *_) = factor.shift, first
        depth = depth_for(self.width, self.pencil.n, _DEPTH)

        def is_going(progress: _Progress) -> jax.Array:
            is_alive = is_wanted & ~jnp.isnan(progress.found.correction)
            return is_alive & (progress.status == RUNNING) & (progress.next_shift == shift)

        def step(progress: _Progress, is_fresh: jax.Array) -> tuple[_Progress, jax.Array]:
            old = progress.found.x, progress.found.w
            needs_cycle = is_going(progress) & ~is_fresh
            x, w = jax.lax.cond(
                any_member(needs_cycle),
                lambda: select(
                    needs_cycle, self._cycle(matrices, factor, target, *old, progress.steps), old
                ),
                lambda: old,
            )
            found = review(matrices, factor, x, w, target, self.k, state.doubts)
            new = self._judged(found, progress, progress.steps + depth * needs_cycle, target, state)
            return select(is_going(progress), new, progress), jnp.zeros_like(is_fresh)

        found = Review.before(x, self.k)._replace(w=_values(theta, shift))
        infinite, zero = jnp.full_like(shift, jnp.inf), jnp.int32(0)
        counts = state.steps + steps, infinite, zero
        start = _Progress(found, jnp.int32(RUNNING), shift, state.shifts.clearance, *counts)
        carry = start, theta[0] != 0
        return while_loop(lambda each, _: any_member(is_going(each)), step, carry)[0]

    def _cycle(
        self, matrices: Matrices, factor: Shifted, target: Any, x: Any, w: Any, salt: Any
    ) -> tuple[jax.Array, jax.Array]:
        """The best Ritz vectors of the Krylov space of `x`, and their values."""
        shift, is_lost = factor.shift, ~(dots(x, matrices.m(x)) > 0)
        x = jnp.where(is_lost[:, None], matrices.irregular(len(x), salt + 1), x)
        theta = quotient(1, w - shift)

        def defect(v: jax.Array, theta: jax.Array) -> jax.Array:
            def residual() -> jax.Array:
                scaled = theta[:, None] * matrices.a(v, True)
                return scaled - (theta * shift + 1)[:, None] * matrices.m(v, True)

            is_first = (theta != 0).any()
            b = jax.lax.cond(any_member(is_first), residual, lambda: -matrices.m(v))
            return factor.solve(jnp.where(is_first, b, -matrices.m(v)))

        depth = depth_for(self.width, self.pencil.n, _DEPTH)
        basis = krylov_basis(x, theta, defect, depth, matrices.m, matrices.mass_diagonal)
        theta, y, _ = masked_eigh(gram(matrices.m(basis.vectors), basis.images), basis.exists)
        w = _values(theta, shift)
        best = jnp.argsort(-abs(theta) if self.is_lowest else abs(w - target))[: len(x)]
        # The images are a step ahead, and have no part in the null space of M.
        x = combine(basis.images, y[:, best] * quotient(1, theta[best]))
        x *= quotient(1, jnp.sqrt(abs(dots(x, matrices.m(x)))))[:, None]
        return x, w[best]

    def _judged(
        self, found: Review, before: _Progress, steps: Any, target: Any, state: _State
    ) -> _Progress:
        correction, shift, owed = found.correction, state.shifts.now, state.owed
        is_short = jnp.isfinite(found.w).sum() < self.k
        is_stuck = (correction > 0.98 * before.least_correction) & (
            correction < epsilon(correction) ** 0.2
        )
        stalls = jnp.where(is_short | is_stuck | (correction == 0), before.stalls + 1, 0)
        held = (found.w if self.is_lowest else found.distance) < owed.radius
        is_paid = held.sum() >= jnp.minimum(owed.number, self.width)
        is_done = self.is_done(found.residual, found.error) & is_paid & ~is_short
        status = self.status_of(
            is_done, is_paid & (stalls >= MOST_STALLS), steps, found.total_error
        )
        is_singular = is_short & (stalls >= _MOST_SHORT_CYCLES)
        status = jnp.where(is_singular, Status.SINGULAR.value, status)

        better, clearance = self._better_shift(found, target, state.shifts)
        better = jnp.where(is_short | ~jnp.isfinite(better), shift, better)
        least = jnp.minimum(correction, before.least_correction)
        return _Progress(found, status, better, clearance, steps.astype(np.int32), least, stalls)

    def _better_shift(self, found: Review, target: Any, tried: Shifts) -> tuple[Any, Any]:
        """It may be the same one. The clearance comes second."""
        shift, distances = tried.now, abs(found.w - tried.now)
        # Rounding splits a cluster that outgrows the block, and a near shift would magnify that.
        needed = (found.margin > 0) * 4 * found.noise / tolerances(shift.dtype).target_error
        wary = tried._replace(clearance=jnp.maximum(tried.clearance, needed))
        if self.is_lowest:
            doubt = 2 * found.correction * distances.min()
            doubt = jnp.maximum(doubt, 16 * found.noise + 64 * epsilon(shift))
            better = shifts.better_below(wary, distances, found.edge, doubt)
        else:
            radius = found.edge + found.gap
            better = shifts.better_beside(wary, target, distances.min(), found.edge, radius)
        is_magnified = distances[self.k - 1] < needed / 2
        retreat = jnp.minimum(shift, target) - needed, needed
        return select(is_magnified, retreat, (better, tried.clearance))

    def equation(self, matrices: Matrices, pairs: Pairs, *_: Any) -> Equation:
        """`(A - w M) z = b` is `(I - (w - shift) T) z = (A - shift M)^-1 b`.

        Outside the `k` vectors that operator is positive definite in `x^H M y`.
        """
        factor, mx = Shifted.of(self._solver, matrices, pairs.shift), matrices.m(pairs.x)
        distance = pairs.w - pairs.shift
        # Without the barrier XLA would transpose them in each step, which is slow on a CPU.
        columns = jax.lax.optimization_barrier(mx.conj().T)

        def inverse(b: jax.Array) -> jax.Array:
            z = factor.solve(b)
            return z - combine(pairs.x, jnp.matmul(z, columns, precision="highest").T)

        return Equation(
            right_hand_side=inverse,
            operator=lambda z: z - distance[:, None] * inverse(matrices.m(z)),
            weigh=matrices.m,
            precondition=lambda r: r,
            inverse_norm=quotient(pairs.gaps + abs(distance), pairs.gaps),
            remainder=1,
        )


def _values(theta: jax.Array, shift: jax.Array) -> jax.Array:
    return jnp.where(theta == 0, jnp.inf, shift + quotient(1, theta))
