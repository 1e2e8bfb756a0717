"""Decides, from true residuals alone, what each system does next and when it stops.

`ffi/core/krylov/stopping_criterion.h` makes the same decisions, and gives the reasons. Only this
side knows functions, whose searches are `Samples`.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._checks.tolerances import tolerances
from jax_sla._sparse.krylov.cycle import ratio
from jax_sla._sparse.krylov.iterate import Misfit, Problem, Reading
from jax_sla._sparse.krylov.samples import Samples
from jax_sla._status import Status

_RUNNING = -3


class Round(NamedTuple):
    """The plan for one correction."""

    active: Any
    is_probe: Any  # it solves A z = 1 instead
    is_sample: Any  # it starts from a function's fresh residual
    is_examined: Any  # near rounding level, where a correction may do harm
    aims_at_tolerance: Any
    goal: Any  # for `Reading.norm`
    max_steps: Any


class Correction(NamedTuple):
    """What a round has found."""

    reached_goal: Any
    was_cut_short: Any  # by a stall or by its steps
    is_null: Any  # A maps it to zero, to working precision
    has_run_off: Any  # it has grown as it could only along a null vector
    is_along_x: Any
    noise: Any  # what rounding it could add to the residual, over the first residual
    gain: Any  # its ratio to that residual
    inverse_gain: Any  # and to its own product with A
    left: Any  # the share of the residual that remains
    peak: Any  # like `x_peak` and `x_size`
    size: Any
    inverse_norm: Any  # the bound that a probe has proved, or infinity

    @classmethod
    def blank(cls, like: jax.Array) -> "Correction":
        return cls(*[jnp.zeros_like(like, bool)] * 5, *[jnp.zeros_like(like)] * 7)


class _Estimate(NamedTuple):
    error: jax.Array
    reducible: jax.Array  # the part that further rounds can remove
    is_done: jax.Array
    reduction: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Progress:
    """What the criterion carries from round to round."""

    status: Any
    error: Any
    max_steps: Any
    inverse_norm: Any
    gain: Any  # the largest ratio of a correction to its residual
    gain_in_range: Any  # the same without corrections along a null vector
    guess_noise: Any
    setbacks: Any
    retries: Any
    must_move: Any  # a first guess that no round has improved yet
    is_checking: Any
    has_probed: Any
    least_noise: Any  # since the checks began
    has_fitted: Any  # these two say whether b is in the range
    has_lagged: Any
    # About the last round.
    previous_norm: Any
    previous_misfit: Any
    has_tried: Any
    was_added: Any
    was_search: Any
    last: Correction
    samples: Samples | None  # for a square function

    @classmethod
    def start(cls, problem: Problem, is_finite: jax.Array, has_guess: bool) -> "Progress":
        options, no = problem.options, is_finite & ~is_finite
        zero, count = no.astype(problem.eps.dtype), no.astype(np.int32)
        takes_samples = problem.system.is_function and options.checks_error
        takes_samples &= not options.is_least_squares
        return cls(
            status=jnp.where(is_finite, _RUNNING, count + Status.NON_FINITE.value),
            error=zero + jnp.inf,
            max_steps=count + options.max_iterations,
            inverse_norm=zero + problem.system.facts.inverse_norm,
            last=Correction.blank(zero),
            must_move=no | (has_guess and options.checks_error),
            setbacks=count,
            retries=zero,
            least_noise=zero + jnp.inf,
            has_fitted=no | problem.system.is_function,
            has_lagged=no,
            samples=Samples(count, zero, zero, no, no, no) if takes_samples else None,
            **dict.fromkeys(
                ("is_checking", "has_probed", "has_tried", "was_added", "was_search"), no
            ),
            **dict.fromkeys(("gain", "gain_in_range", "guess_noise"), zero),
            **dict.fromkeys(("previous_norm", "previous_misfit"), zero),
        )

    @property
    def is_running(self) -> jax.Array:
        return self.status == _RUNNING

    def settle(self, applies: Any, verdict: Status) -> None:
        self.status = jnp.where(self.is_running & applies, verdict.value, self.status)


class StoppingCriterion:
    """Judges one reading. It updates its own copy of the progress."""

    def __init__(self, problem: Problem, progress: Progress, reading: Reading) -> None:
        self.progress = dataclasses.replace(progress)
        self._problem, self._reading = problem, reading
        self._options, self._facts = problem.options, problem.system.facts
        self._allowed, self._eps = tolerances(problem.b.dtype), problem.eps

    def review(self, steps: jax.Array, has_guess: bool) -> Round:
        """Judges the iterate, and plans the next round."""
        state, reading, no = self.progress, self._reading, np.False_
        # A solution that overflows is NON_FINITE; a recurrence that diverges has broken down.
        state.settle(state.last.reached_goal & ~jnp.isfinite(reading.norm), Status.NON_FINITE)
        state.settle(~jnp.isfinite(reading.norm + reading.noise), Status.BREAKDOWN)

        is_examined = (steps > 0) | has_guess
        reduction, is_stuck = self._towards_tolerance(), self._has_no_way_on(steps)
        if self._options.checks_error:
            round, is_stuck = self._review_error(steps, is_stuck, reduction)
        else:
            self._review_residual(is_stuck)
            is_examined &= reading.norm <= 1024 * reading.noise
            round = Round(no, no, no, no, ~no, reduction * reading.norm, state.max_steps)
        state.settle(is_stuck & (steps >= state.max_steps), Status.MAX_ITERATIONS)
        state.settle(is_stuck, Status.BREAKDOWN)

        state.previous_norm, state.previous_misfit = reading.norm, reading.misfit.relative
        active = state.is_running
        is_probe, is_sample = round.is_probe & active, round.is_sample & active
        return round._replace(
            active=active, is_probe=is_probe, is_sample=is_sample, is_examined=is_examined
        )

    def accept(self, round: Round, found: Correction) -> jax.Array:
        """Whether the correction is to be added."""
        state, samples = self.progress, self.progress.samples
        proved = jnp.where(round.is_probe, found.inverse_norm, jnp.inf)
        state.inverse_norm = jnp.minimum(proved, state.inverse_norm)
        state.has_probed |= round.is_probe
        failed = round.is_sample & (found.is_null | ~found.reached_goal)
        is_left_out = failed | (round.is_sample & (samples is not None and samples.count == 0))
        state.has_tried = round.active & ~round.is_probe & ~is_left_out
        does_harm = found.is_null | ~(found.reached_goal | (found.left < 1))
        does_harm |= state.was_search & found.has_run_off & ~(found.left < 1)
        state.was_added = state.has_tried & ~(round.is_examined & does_harm)
        state.must_move &= ~state.has_tried
        gain = jnp.where(state.was_added | (round.is_sample & ~found.has_run_off), found.gain, 0)
        state.gain, state.last = jnp.fmax(gain, state.gain), found
        is_in_range = (
            state.was_added & (8 * found.noise <= 1) & (found.reached_goal | ~state.is_checking)
        )
        if samples is None:
            state.gain = jnp.fmax(jnp.where(round.active, found.inverse_gain, 0), state.gain)
            is_weak = state.was_search & state.was_added & (64 * self._eps * found.inverse_gain > 1)
            state.has_lagged |= is_weak & ~state.has_fitted
        is_in_range &= ~state.was_search | (found.left * self._reading.norm <= 4 * round.goal)
        state.gain_in_range = jnp.fmax(jnp.where(is_in_range, gain, 0), state.gain_in_range)
        if samples is not None:
            counts = round.is_sample | (state.was_added & (samples.count > 0))
            change = jnp.where(counts, self._change(found), 0)
            state.samples = samples.after_round(round.is_sample, failed, found.has_run_off, change)
        return state.was_added

    def _meets_tolerance(self, misfit: Misfit) -> jax.Array:
        return (misfit.relative <= self._options.rtol) | (misfit.absolute <= 1)

    def _is_rounding(self) -> jax.Array:
        """Whether rounding `x` is all that keeps it from the tolerance."""
        return 4 * self._reading.misfit.relative < self._reading.rounded.relative

    def _is_near_noise(self, factor: float) -> jax.Array:
        return self._reading.normal_norm <= factor * self._reading.noise

    def _towards_tolerance(self) -> jax.Array:
        """The first round aims a little below the tolerance, since it sees only one of its norms.

        A later one follows a false alarm, and is cautious.
        """
        state, needed = self.progress, self._reading.misfit.needed(self._options.rtol)
        first = jnp.maximum(0.95 * needed - 16 * self._eps, needed / 2)
        is_later = state.has_tried | state.is_checking | (needed >= 1)
        return jnp.where(is_later, jnp.minimum(needed / 2, 0.25), first)

    def _has_no_way_on(self, steps: jax.Array) -> jax.Array:
        state, reading = self.progress, self._reading
        has_gained = 2 * reading.norm <= state.previous_norm
        has_gained |= 2 * reading.misfit.relative < state.previous_misfit
        if state.samples is not None:  # A sample starts from a larger residual.
            has_gained |= state.samples.has_just_run
        state.setbacks += state.has_tried & ~has_gained
        is_in_vain = ~has_gained & (~state.last.reached_goal | (state.setbacks > 2))
        has_failed = ~state.was_added | state.last.was_cut_short | is_in_vain
        if self._options.is_least_squares:
            has_failed |= self._is_orthogonal_to_range()
        return (state.has_tried & has_failed) | (steps >= state.max_steps)

    def _is_orthogonal_to_range(self) -> jax.Array:
        """If least squares may lack rank, further rounds could then only pick up the null space."""
        reading, facts = self._reading, self._facts
        level = 2 * self._allowed.rank_tolerance * facts.norm * reading.residual_norm
        level = jnp.where(facts.lacks_rank, level, reading.noise)
        return ~facts.has_full_rank & (reading.normal_norm <= level)

    def _review_residual(self, is_stuck: jax.Array) -> None:
        state, reading, allowed = self.progress, self._reading, self._allowed
        misfit = reading.misfit
        state.settle(self._meets_tolerance(reading.rounded), Status.SUCCESS)
        is_close = self._meets_tolerance(misfit) | (misfit.relative <= allowed.default_residual)
        is_at_noise = is_stuck & self._is_near_noise(1)
        # If b is orthogonal to the range, A^H b is itself noise.
        is_orthogonal = is_at_noise & (reading.noise <= 4 * self._problem.first_noise)
        at_limit = self._is_rounding() & is_close
        at_limit |= is_at_noise & (misfit.relative <= allowed.target_error)
        is_useful = reading.rounded.relative <= allowed.worst_residual
        state.settle(is_orthogonal | (at_limit & is_useful), Status.PRECISION_LIMIT)
        state.settle(at_limit, Status.ILL_CONDITIONED)

    def _review_error(self, steps: Any, is_stuck: Any, reduction: Any) -> tuple[Round, jax.Array]:
        """The next round, and whether the system is stuck all the same."""
        state, reading, allowed, facts = self.progress, self._reading, self._allowed, self._facts
        state.guess_noise = jnp.where(state.must_move, reading.noise, state.guess_noise)
        is_within = self._meets_tolerance(reading.rounded)
        has_residual = is_within | self._is_rounding()
        begins = ~state.is_checking & (has_residual | self._is_near_noise(16))
        state.is_checking |= begins
        state.max_steps = jnp.where(begins, steps + self._options.checking_steps, state.max_steps)
        state.setbacks = jnp.where(begins, 0, state.setbacks)
        is_stuck &= ~begins
        has_bound = jnp.isfinite(state.inverse_norm)
        backs_off = is_stuck & state.is_checking & (steps < state.max_steps)
        backs_off &= jnp.where(has_bound, ~state.was_added, reading.norm > self._reach())
        backs_off &= state.retries < 3
        state.retries, is_stuck = state.retries + backs_off, is_stuck & ~backs_off
        state.setbacks = jnp.where(backs_off, 0, state.setbacks)
        reduction = jnp.where(
            state.must_move,
            jnp.minimum(reduction, allowed.warm_start_gain),
            jnp.where(has_residual, 0.25, reduction),
        )

        floor = self._floor()
        found = bounded = self._by_bound(has_residual, reduction)
        is_sample, depth = np.False_, floor * allowed.search_depth
        if not self._options.is_least_squares:
            trial_depth, depth = depth, depth * ratio(reading.x_size, reading.x_peak)
            if state.samples is not None:
                depth = jnp.fmin(depth, allowed.target_error / 4 * reading.x_size / state.gain)
            searched, is_sample = self._by_search(is_stuck & state.is_checking, depth)
            if state.samples is not None:
                depth = jnp.where(state.samples.count == 0, trial_depth, depth)
            found = _Estimate(
                *(jnp.where(has_bound, *both) for both in zip(bounded, searched, strict=True))
            )
        is_exact = (reading.norm == 0) & (reading.x_peak * self._eps <= self._problem.b_norm)
        if self._problem.system.is_function:
            is_exact &= reading.x_peak == 0
        if_exact = ratio(state.gain * (4 * self._eps * reading.noise), reading.x_size)
        error = jnp.where(is_exact, reading.lost + if_exact, found.error)
        state.error = jnp.where(state.is_running & state.is_checking, error, state.error)

        ends = state.is_checking & (is_exact | found.is_done | is_stuck)
        state.settle(ends & is_within & (error <= allowed.target_error), Status.SUCCESS)
        state.settle(ends & (error <= allowed.worst_error), Status.PRECISION_LIMIT)
        state.settle(ends & (steps < state.max_steps), Status.ILL_CONDITIONED)
        if self._options.is_least_squares:  # The search for the rank has run out of steps.
            state.settle(state.is_checking & ~has_bound, Status.MAX_ITERATIONS)

        # A wide margin on the diagonal is as good as a probe.
        is_probe = state.is_checking & facts.is_diffusive & ~facts.is_floating & ~state.has_probed
        is_probe &= (state.inverse_norm > 1024) & (bounded.reducible > allowed.target_error)
        may_search = state.is_checking & ~has_bound & ~is_probe
        is_sample &= may_search & (reading.norm <= floor)
        state.was_search = is_sample | (may_search & (reading.norm <= self._reach()))
        # Before the checks, a matrix that may be singular is not asked for more than it could give.
        least = jnp.where(has_bound, 0, jnp.minimum(floor / 2 / reading.norm, 0.25))
        aims_at_tolerance = ~state.is_checking & (reduction > least)
        nearest = jnp.where(state.retries > 1, 0.25, state.retries / 16)
        nearest = jnp.where(state.was_search, 0, nearest)
        reduction = jnp.where(
            state.is_checking, jnp.fmax(found.reduction, nearest), jnp.fmax(reduction, least)
        )
        goal = jnp.where(is_sample, depth, reduction * reading.norm)

        # These fail on a singular matrix, so they get about the steps that a regular one needs.
        patience = 100 + int(8 * self._root_order) + 2 * jnp.minimum(steps, 2**28)
        limit = jnp.minimum(patience, state.max_steps - steps) + steps
        max_steps = jnp.where(is_probe | may_search, limit, state.max_steps)
        round = Round(np.False_, is_probe, is_sample, np.False_, aims_at_tolerance, goal, max_steps)
        return round, is_stuck & ~is_probe

    @property
    def _root_order(self) -> float:
        return self._problem.system.shape[0] ** 0.5

    def _by_bound(self, has_residual: jax.Array, reduction: jax.Array) -> _Estimate:
        state, reading, target = self.progress, self._reading, self._allowed.target_error
        inverse, size, lasting = state.inverse_norm, reading.x_size, reading.lost
        bound = inverse * reading.peak
        if self._options.is_least_squares:
            bound = inverse * jnp.minimum(reading.residual_norm, inverse * reading.normal_norm)
            size += self._problem.blur
            # Rounding leaves a part in the null space, which no residual shows.
            (m, n), lacks_rank = self._problem.system.shape, self._facts.lacks_rank
            from_residual = ratio(inverse * reading.residual_norm / self._root_order, size)
            growth = jnp.where(
                lacks_rank, self._facts.norm * jnp.maximum(from_residual, 4), 2 * (m < n)
            )
            lasting += jnp.where(growth > 0, self._eps * inverse * growth, 0)
            # The solution of least norm is no larger than this.
            is_too_long = lacks_rank & (reading.x_peak > 4 * inverse * self._problem.b_norm)
            lasting = jnp.where(is_too_long, jnp.inf, lasting)
        reducible, wanted = ratio(bound, size), target - jnp.minimum(lasting, target / 2)
        is_done = (reducible <= wanted) & has_residual & ~state.must_move
        further = jnp.fmin(reduction, wanted / 2 / reducible)
        return _Estimate(lasting + reducible, reducible, is_done, further)

    def _floor(self) -> jax.Array:
        """A singular system whose `b` is in the range, to rounding, can reach this residual."""
        b_norm = self._problem.b_norm
        level = 4 * self._reading.noise / self._root_order + 8 * self._eps * b_norm
        return jnp.minimum(level, self._allowed.target_error * b_norm)

    def _is_singular(self) -> jax.Array:
        """If `x` has itself grown along the null vector, a misfit in `b` has driven it there."""
        state, last = self.progress, self.progress.last
        has_run_off = state.has_tried & last.has_run_off
        if state.samples is not None:
            has_run_off |= state.samples.has_just_run & state.samples.found_null_vector
        is_moderate = ~last.is_along_x | (self._reading.noise <= 2 * state.guess_noise)
        return self._facts.is_floating | (has_run_off & is_moderate)

    def _reach(self) -> jax.Array:
        """With no null vector in hand, `A` may only be ill-conditioned, so less is allowed."""
        return jnp.where(self._is_singular(), self._floor(), self._floor() / 8)

    def _change(self, found: Correction) -> jax.Array:
        """The relative size of a correction, in the scaled units or the given ones."""
        reading = self._reading
        return jnp.maximum(ratio(found.peak, reading.x_peak), ratio(found.size, reading.x_size))

    def _fits_each_row(self, if_scaled: float) -> jax.Array:
        """Scaling can make the rows of a weak mode look small, so they must then fit closely."""
        system, loose = self._problem.system, self._allowed.componentwise_tolerance
        is_scaled = jnp.ptp(system.scales.rows) + jnp.ptp(system.scales.columns) > 0
        close = loose if system.is_function else if_scaled * self._eps
        return self._reading.worst_row <= jnp.where(is_scaled, close, loose)

    def _check_range(self, is_stuck: jax.Array) -> None:
        """Notes whether `b` is in the range, which must show before `x` has grown."""
        state, reading, facts, floor = self.progress, self._reading, self._facts, self._floor()
        noise = jnp.where(state.is_checking, reading.noise, jnp.inf)
        state.least_noise = jnp.minimum(noise, state.least_noise)
        is_constant = facts.is_conservative & is_stuck & state.last.reached_goal
        fits = state.is_checking & (reading.norm <= floor) & (self._fits_each_row(16) | is_constant)
        state.has_fitted |= fits & (4 * reading.noise <= 5 * state.least_noise)
        lags = reading.worst_row > self._allowed.componentwise_tolerance
        state.has_lagged |= (
            state.is_checking & ~facts.is_floating & (256 * reading.norm < floor) & lags
        )

    def _by_search(self, is_stuck: Any, depth: Any) -> tuple[_Estimate, Any]:
        """Also says whether a function's next search is to be a sample."""
        state, reading, facts, allowed = self.progress, self._reading, self._facts, self._allowed
        samples, change, reach = state.samples, self._change(state.last), self._reach()
        has_searched = state.was_search & state.was_added & state.last.reached_goal
        fits = self._fits_each_row(2)
        is_regular = has_searched & (reading.norm <= 4 * depth) & fits
        unseen, is_sample, is_at_end = jnp.zeros_like(change), np.False_, np.False_
        if samples is not None:
            is_at_end = (is_regular & samples.has_failed) | samples.found_null_vector
            is_regular &= (samples.count > 1) & ~samples.has_failed
            is_sample = (samples.count == 0) & fits & ~facts.is_floating
            is_sample |= samples.has_just_passed_trial | is_regular
            is_regular |= samples.has_just_passed_trial
            change = jnp.maximum(samples.error, change)
            # Without samples: errors of random sign leave this much along any one mode.
            unseen = jnp.where(is_regular, 0, state.gain * reading.noise / self._root_order**2)

        is_in_range = (reading.norm <= reach) & (
            reading.misfit.relative <= 4 * allowed.target_error
        )
        is_in_range &= facts.is_floating | is_stuck | is_at_end
        is_singular = self._is_singular() & ~is_regular
        if samples is None:
            self._check_range(is_stuck)
            fits = jnp.where(is_singular, state.has_fitted & ~state.has_lagged, fits)
        is_in_range &= fits

        # Few corrections may have been seen, so the gain counts as at least that on a square mesh.
        margin = jnp.where(facts.is_floating, 1, allowed.range_margin)
        to_nearest = jnp.maximum(margin * state.gain_in_range, self._root_order) * reading.peak
        to_only = state.gain * (
            reading.norm + 4 * self._eps * reading.noise if samples is None else reading.peak
        )
        to_nearest, to_only = (
            ratio(each + unseen, reading.x_size) for each in (to_nearest, to_only)
        )
        if samples is None:
            # Near a singular matrix, a part of x that is far too small may still be wholly wrong.
            by_rows = jnp.where(4 * self._eps * state.gain > 1, state.gain * reading.worst_row, 0)
            to_only = jnp.maximum(to_only, by_rows)
        error = jnp.where(is_singular, to_nearest, jnp.maximum(to_only, change))
        error = jnp.where(is_regular | is_in_range, error, jnp.inf)
        is_enough = error <= allowed.target_error if samples is None else samples.suffice(error)
        is_done = (is_regular & is_enough) | is_in_range | is_at_end

        deeper = jnp.where(facts.is_floating, 0.125, jnp.minimum(depth / reading.norm, 0.01))
        needed = reach / reading.norm
        to_reach = jnp.where(state.retries > 0, 0.9 * needed, jnp.minimum(needed / 2, 0.5))
        reduction = jnp.where(reading.norm > reach, to_reach, deeper)
        reported = jnp.maximum(
            error, jnp.minimum(allowed.gain_margin * error, allowed.target_error / 2)
        )
        return _Estimate(reading.lost + reported, error, is_done, reduction), is_sample
