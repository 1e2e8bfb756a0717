"""Decides, from true residuals alone, what each system does next and when it stops.

A caller's own tolerance needs only a small residual. The default one also needs a small error,
which is shown by a bound on the inverse if there is one, and otherwise as in `searches.py`.
`ffi/core/krylov/stopping_criterion.h` makes the same decisions, and gives the reasons.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.powers import ratio
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.iterate import Problem, ResidualNorms
from jax_sla._krylov.progress import Correction, Estimate, Progress, Round
from jax_sla._krylov.searches import FunctionSearch, MatrixSearch, Search
from jax_sla._native.loops import select
from jax_sla._status import Status


class StoppingCriterion:
    """Makes the decisions of one round. It updates its own copy of the progress."""

    def __init__(self, problem: Problem, progress: Progress, norms: ResidualNorms) -> None:
        self.progress = dataclasses.replace(progress)
        self._problem, self._norms = problem, norms
        self._options, self._facts = problem.options, problem.system.facts
        self._allowed, self._eps = tolerances(problem.b.dtype), problem.eps
        self._root_order = problem.system.shape[0] ** 0.5
        kind = Search
        if problem.options.checks_error and not problem.options.is_least_squares:
            kind = FunctionSearch if problem.system.is_function else MatrixSearch
        self._search = kind(problem, self.progress, norms)

    def review(self, steps: jax.Array, has_guess: bool) -> Round:
        """Gives a status to each system that is done or stuck, and plans the next round."""
        state, norms = self.progress, self._norms
        # A solution that overflows is NON_FINITE; a recurrence that diverges has broken down.
        state.settle(state.last.reached_goal & ~jnp.isfinite(norms.norm), Status.NON_FINITE)
        state.settle(~jnp.isfinite(norms.norm + norms.noise), Status.BREAKDOWN)

        is_examined = (steps > 0) | has_guess
        reduction, is_stuck = self._towards_tolerance(), self._has_no_way_on(steps)
        if self._options.checks_error:
            round, is_stuck = self._review_error(steps, is_stuck, reduction)
        else:
            self._review_residual(is_stuck)
            is_examined &= norms.norm <= self._allowed.clear_of_noise * norms.noise
            round = Round(np.True_, reduction * norms.norm, state.max_steps)
        state.settle(is_stuck & (steps >= state.max_steps), Status.MAX_ITERATIONS)
        state.settle(is_stuck, Status.BREAKDOWN)

        state.previous_norm, state.previous_misfit = norms.norm, norms.misfit.relative
        active = state.is_running
        return round._replace(
            is_probe=round.is_probe & active,
            seeks_null=round.seeks_null & active,
            is_sample=round.is_sample & active,
            active=active,
            is_examined=is_examined,
        )

    def accept(self, round: Round, found: Correction) -> jax.Array:
        """Whether the correction is to be added."""
        state, samples = self.progress, self.progress.samples
        proved = jnp.where(round.is_probe, found.inverse_norm, jnp.inf)
        state.inverse_norm = jnp.minimum(proved, state.inverse_norm)
        state.has_probed |= round.is_probe
        failed = round.is_sample & (found.is_null | ~found.reached_goal)
        is_left_out = failed | (round.is_sample & (samples is not None and samples.count == 0))
        state.has_tried = round.active & ~round.is_probe & ~round.seeks_null & ~is_left_out
        does_harm = found.is_null | ~(found.reached_goal | (found.left < 1))
        if samples is None:  # Until a null vector has been sought, x may be final.
            does_harm |= state.was_search & (state.null_rounds == 0) & ~(2 * found.left < 1)
        else:
            does_harm |= state.was_search & found.has_run_off & ~(found.left < 1)
        state.was_added = state.has_tried & ~(round.is_examined & does_harm)
        state.must_move &= ~state.has_tried
        gain = jnp.where(state.was_added | (round.is_sample & ~found.has_run_off), found.gain, 0)
        is_in_range = state.was_added & (8 * found.noise <= 1)
        is_in_range &= found.reached_goal | ~state.is_checking
        is_in_range &= found.came_near_goal | ~state.was_search
        state.gain = jnp.fmax(gain, state.gain)
        # The gain of a round that solves for weak and strong modes at once hides the weak ones.
        hidden = jnp.where(state.is_checking, 0, self._allowed.pivot_margin * found.condition)
        seen = jnp.where(is_in_range, jnp.fmax(hidden, gain), 0)
        state.gain_in_range = jnp.fmax(seen, state.gain_in_range)
        if isinstance(self._search, MatrixSearch):
            self._search.note(round, found)
        elif isinstance(self._search, FunctionSearch):
            self._search.note(round, found, failed)
        state.last = found
        return state.was_added

    def _is_rounding(self) -> jax.Array:
        """Whether rounding `x` is all that keeps it from the tolerance."""
        return 4 * self._norms.misfit.relative < self._norms.rounded.relative

    def _is_near_noise(self, factor: float) -> jax.Array:
        return self._norms.normal_norm <= factor * self._norms.noise

    def _towards_tolerance(self) -> jax.Array:
        """The factor by which the next round should shrink the residual.

        The first round sees only one of the norms that the tolerance tests, so it aims a little
        lower. A later one follows a round that stopped too soon, so it leaves a wider margin.
        """
        state, needed = self.progress, self._norms.misfit.needed(self._options.rtol)
        first = jnp.maximum(0.95 * needed - 16 * self._eps, needed / 2)
        is_later = state.has_tried | state.is_checking | (needed >= 1)
        return jnp.where(is_later, jnp.minimum(needed / 2, 0.25), first)

    def _has_no_way_on(self, steps: jax.Array) -> jax.Array:
        """Whether further rounds would be in vain."""
        state, norms = self.progress, self._norms
        has_gained = (2 * norms.norm <= state.previous_norm) & (state.previous_norm > 0)
        has_gained |= 2 * norms.misfit.relative < state.previous_misfit
        if state.samples is not None:  # A sample starts from a larger residual.
            has_gained |= state.samples.has_just_run
        state.setbacks += state.has_tried & ~has_gained
        may_recover = self._facts.is_diffusive & ~self._facts.is_floating
        may_recover &= ~state.is_checking | jnp.isfinite(state.inverse_norm)
        may_recover &= self._options.checks_error
        is_in_vain = ~has_gained & (~(state.last.reached_goal | may_recover) | (state.setbacks > 2))
        has_failed = ~state.was_added | state.last.was_cut_short | is_in_vain
        if self._options.is_least_squares:
            has_failed |= self._is_orthogonal_to_range()
        return (state.has_tried & has_failed) | (steps >= state.max_steps)

    def _is_orthogonal_to_range(self) -> jax.Array:
        """Whether `A^H r` is noise. Without full rank, more rounds would only add null vectors."""
        norms, facts = self._norms, self._facts
        level = 2 * self._allowed.rank_tolerance * facts.norm * norms.residual_norm
        level = jnp.where(facts.lacks_rank, level, norms.noise)
        return ~facts.has_full_rank & (norms.normal_norm <= level)

    def _review_residual(self, is_stuck: jax.Array) -> None:
        state, norms, allowed = self.progress, self._norms, self._allowed
        misfit, rtol = norms.misfit, self._options.rtol
        state.settle(norms.rounded.meets(rtol), Status.SUCCESS)
        is_close = misfit.meets(rtol) | (misfit.relative <= allowed.default_residual)
        is_at_noise = is_stuck & self._is_near_noise(1)
        # If b is orthogonal to the range, A^H b is itself noise.
        is_orthogonal = is_at_noise & (norms.noise <= 4 * self._problem.first_noise)
        at_limit = self._is_rounding() & is_close
        at_limit |= is_at_noise & (misfit.relative <= allowed.target_error)
        is_useful = norms.rounded.relative <= allowed.worst_residual
        state.settle(is_orthogonal | (at_limit & is_useful), Status.PRECISION_LIMIT)
        state.settle(at_limit, Status.ILL_CONDITIONED)

    def _review_error(self, steps: Any, is_stuck: Any, reduction: Any) -> tuple[Round, jax.Array]:
        """The next round, and whether the system is stuck all the same."""
        state, norms, allowed, facts = self.progress, self._norms, self._allowed, self._facts
        state.guess_noise = jnp.where(state.must_move, norms.noise, state.guess_noise)
        is_within = norms.rounded.meets(self._options.rtol)
        has_residual = is_within | self._is_rounding()
        begins = ~state.is_checking & (has_residual | self._is_near_noise(16))
        state.is_checking |= begins
        state.max_steps = jnp.where(begins, steps + self._options.checking_steps, state.max_steps)
        state.setbacks = jnp.where(begins, 0, state.setbacks)
        is_stuck &= ~begins
        search, has_bound = self._search, jnp.isfinite(state.inverse_norm)
        if isinstance(search, MatrixSearch):
            search.check_range(is_stuck)
        may_go_on = state.is_checking & (steps < state.max_steps)
        backs_off = is_stuck & may_go_on & (state.retries < 3)
        backs_off &= jnp.where(has_bound, ~state.was_added, norms.norm > search.reach())
        state.retries, is_stuck = state.retries + backs_off, is_stuck & ~backs_off
        state.setbacks = jnp.where(backs_off, 0, state.setbacks)
        reduction = jnp.where(
            state.must_move,
            jnp.minimum(reduction, allowed.warm_start_gain),
            jnp.where(has_residual, 0.25, reduction),
        )

        found = bounded = searched = self._by_bound(has_residual, reduction)
        floor = sample_goal = search.floor
        seeks_null = is_sample = jnp.zeros((), bool)
        if isinstance(search, MatrixSearch):
            is_at_floor = may_go_on & ~has_bound & (norms.norm <= floor)
            seeks_null, is_stuck = search.resume(is_at_floor, is_stuck)
            searched = search.estimate(is_stuck & state.is_checking)
        elif isinstance(search, FunctionSearch):
            searched, is_sample, sample_goal = search.estimate(is_stuck & state.is_checking)
        if searched is not bounded:
            found = select(has_bound, bounded, searched)
        is_exact = (norms.norm == 0) & (norms.x_peak * self._eps <= self._problem.b_norm)
        if self._problem.system.is_function:
            is_exact &= norms.x_peak == 0
        if_exact = ratio(state.gain * (4 * self._eps * norms.noise), norms.x_size)
        error = jnp.where(is_exact, norms.lost + if_exact, found.error)
        state.error = jnp.where(state.is_running & state.is_checking, error, state.error)

        ends = state.is_checking & (is_exact | found.is_done | is_stuck)
        state.settle(ends & is_within & (error <= allowed.target_error), Status.SUCCESS)
        state.settle(ends & (error <= allowed.worst_error), Status.PRECISION_LIMIT)
        state.settle(ends & (steps < state.max_steps), Status.ILL_CONDITIONED)
        if self._options.is_least_squares:  # The search for the rank has run out of steps.
            state.settle(state.is_checking & ~has_bound, Status.MAX_ITERATIONS)

        # A wide margin on the diagonal is as good as a probe.
        is_probe = state.is_checking & facts.is_diffusive & ~facts.is_floating & ~state.has_probed
        is_probe &= state.inverse_norm > allowed.loose_bound
        is_probe &= bounded.reducible > allowed.target_error
        may_search = state.is_checking & ~has_bound & ~is_probe
        is_sample &= may_search & (norms.norm <= floor)
        state.was_search = is_sample | (may_search & ~seeks_null & (norms.norm <= search.reach()))
        # Before the checks, a matrix that may be singular is not asked for more than it could give.
        least = jnp.where(has_bound, 0, jnp.minimum(floor / 2 / norms.norm, 0.25))
        aims_at_tolerance = ~state.is_checking & (reduction > least)
        nearest = jnp.where(state.retries > 1, 0.25, state.retries / 16)
        nearest = jnp.where(state.was_search, 0, nearest)
        reduction = jnp.where(
            state.is_checking, jnp.fmax(found.reduction, nearest), jnp.fmax(reduction, least)
        )
        goal = jnp.where(is_sample, sample_goal, reduction * norms.norm)

        # Probes and searches fail on a singular matrix, so they get only what a regular one needs.
        patience = 100 + int(8 * self._root_order) + 2 * jnp.minimum(steps, 2**28)
        limit = jnp.minimum(patience, state.max_steps - steps) + steps
        max_steps = jnp.where(is_probe | may_search, limit, state.max_steps)
        round = Round(aims_at_tolerance, goal, max_steps, is_probe, seeks_null, is_sample)
        return round, is_stuck & ~is_probe

    def _by_bound(self, has_residual: jax.Array, reduction: jax.Array) -> Estimate:
        state, norms, target = self.progress, self._norms, self._allowed.target_error
        inverse, size, lasting = state.inverse_norm, norms.x_size, norms.lost
        bound = inverse * norms.peak
        if self._options.is_least_squares:
            bound = inverse * jnp.minimum(norms.residual_norm, inverse * norms.normal_norm)
            size += self._problem.blur
            # Rounding leaves a part in the null space, which no residual shows.
            (m, n), lacks_rank = self._problem.system.shape, self._facts.lacks_rank
            from_residual = ratio(inverse * norms.residual_norm / self._root_order, size)
            growth = jnp.where(
                lacks_rank, self._facts.norm * jnp.maximum(from_residual, 4), 2 * (m < n)
            )
            lasting += jnp.where(growth > 0, self._eps * inverse * growth, 0)
            # The solution of least norm is no larger than this.
            is_too_long = lacks_rank & (norms.x_peak > 4 * inverse * self._problem.b_norm)
            lasting = jnp.where(is_too_long, jnp.inf, lasting)
        reducible, wanted = ratio(bound, size), target - jnp.minimum(lasting, target / 2)
        is_done = (reducible <= wanted) & has_residual & ~state.must_move
        further = jnp.fmin(reduction, wanted / 2 / reducible)
        return Estimate(lasting + reducible, reducible, is_done, further)
