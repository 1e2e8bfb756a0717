"""Estimates the error of a square system when no bound on its inverse is known.

A small residual can hide a large error along a *weak mode*, a vector that `A` nearly maps to zero.
A *search* is a round that takes the residual far below the *floor*, the level of rounding errors,
so that any such error shows in its correction. A singular system cannot go below the floor. It
counts as solved if `b` is in the range, to rounding, and a null vector is known.

`ffi/core/krylov/stopping_criterion.h` does the same for a matrix. Only this side takes functions.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import ratio
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov.iterate import Problem, ResidualNorms
from jax_sla._krylov.progress import Correction, Estimate, Progress, Round
from jax_sla._krylov.samples import Samples


class Search:
    """What matrices and functions share. It looks at one iterate, and updates the progress."""

    def __init__(self, problem: Problem, state: Progress, norms: ResidualNorms) -> None:
        self._problem, self._state, self._norms = problem, state, norms
        self._facts, self._eps = problem.system.facts, problem.eps
        self._allowed, self._root_order = tolerances(problem.b.dtype), len(problem.b) ** 0.5

        # A singular system whose b is in the range, to rounding, can reach this residual.
        noise = norms.noise
        noise = jnp.where(self._facts.is_floating, problem.options.parts**0.5 * noise, noise)
        level = 4 * noise / self._root_order + 8 * self._eps * problem.b_norm
        self.floor = jnp.minimum(level, self._allowed.target_error * problem.b_norm)
        # A search ends when the residual has fallen to this depth.
        self._depth = self.floor * self._allowed.search_depth * ratio(norms.x_size, norms.x_peak)

    def reach(self) -> jax.Array:
        """The residual norm below which a round counts as a search."""
        return self.floor

    def _change(self, found: Correction) -> jax.Array:
        """The relative size of a correction, in the scaled units or the given ones."""
        norms = self._norms
        return jnp.maximum(ratio(found.peak, norms.x_peak), ratio(found.size, norms.x_size))

    def _has_searched_to(self, depth: jax.Array) -> jax.Array:
        state = self._state
        has_searched = state.was_search & state.was_added & state.last.reached_goal
        return has_searched & (self._norms.norm <= 4 * depth)

    def _is_close(self) -> jax.Array:
        """Whether the residual is small in the rows as given, too."""
        return self._norms.misfit.relative <= 4 * self._allowed.target_error

    def _is_within_reach(self) -> jax.Array:
        return (self._norms.norm <= self.reach()) & self._is_close()

    def _to_nearest_solution(self, hidden: jax.Array) -> jax.Array:
        """The error of a singular system: its residual times the largest gain that was seen.

        Few corrections may have been seen, so the gain counts as at least that on a square mesh.
        """
        margin = jnp.where(self._state.is_just_floating, 1, self._allowed.range_margin)
        gain = jnp.maximum(margin * self._state.gain_in_range, self._root_order)
        return ratio(gain * self._norms.peak + hidden, self._norms.x_size)

    def _estimate(self, error: Any, is_done: Any, deeper: Any, at_most: float) -> Estimate:
        """Below the reach, the planned reduction is `deeper`. Above it, `at_most` limits it."""
        norms, allowed, needed = self._norms, self._allowed, self.reach() / self._norms.norm
        to_reach = jnp.where(
            self._state.retries > 0, 0.9 * needed, jnp.minimum(needed / 2, at_most)
        )
        margin = jnp.minimum(allowed.gain_margin * error, allowed.target_error / 2)
        reduction = jnp.where(norms.norm > self.reach(), to_reach, deeper)
        return Estimate(norms.lost + jnp.maximum(error, margin), error, is_done, reduction)


class MatrixSearch(Search):
    """For a matrix, whose residuals are precise. If a search fails, a null vector is sought."""

    def check_range(self, is_stuck: jax.Array) -> None:
        """Notes whether `b` is in the range. It must show before `x` grows along a null vector."""
        state, norms, facts = self._state, self._norms, self._facts
        noise = jnp.where(state.is_checking, norms.noise, jnp.inf)
        state.least_noise = jnp.minimum(noise, state.least_noise)
        is_constant = facts.is_conservative & is_stuck & state.last.reached_goal
        fits = (norms.norm <= self.floor) & (self._fits_each_row(16) | is_constant)
        state.has_fitted |= state.is_checking & fits & (4 * norms.noise <= 5 * state.least_noise)
        lags = norms.worst_row > self._allowed.componentwise_tolerance
        is_far_below = 256 * norms.norm < self.floor
        state.has_lagged |= state.is_checking & ~facts.is_floating & is_far_below & lags

    def resume(self, is_at_floor: Any, is_stuck: Any) -> tuple[jax.Array, jax.Array]:
        """Whether the next round seeks a null vector, and whether the system is still stuck."""
        state = self._state
        has_failed = state.was_search & is_stuck & ~state.last.came_near_goal
        state.is_just_floating &= ~(self._searches_range() & has_failed)
        # However the floor was reached, the search below it gets its turn.
        owes_search = self._searches_range() & is_stuck & is_at_floor & state.has_fitted
        owes_search &= ~state.has_searched_range
        state.has_searched_range |= owes_search
        state.setbacks = jnp.where(owes_search, 0, state.setbacks)
        is_stuck &= ~owes_search

        goes_on = state.has_sought_null & state.last.reached_goal & (state.null_rounds < 3)
        seeks_null = is_at_floor & ~state.is_just_floating & ~state.has_null
        seeks_null &= jnp.where(state.null_rounds == 0, is_stuck, goes_on)
        return seeks_null, is_stuck & ~seeks_null

    def estimate(self, is_stuck: jax.Array) -> Estimate:
        state, norms, target = self._state, self._norms, self._allowed.target_error
        fits, is_at_floor = self._fits_each_row(2), self._is_within_reach()
        # A weak mode may lie in rows that scaling has shrunk, and a tiny step along it lets them
        # fit to rounding. Unless they fit far better, the rows as given must rule that out.
        fits_deeply = norms.worst_row <= self._allowed.search_depth * self._eps
        is_deep = self._has_searched_to(self._depth) & fits & (self._is_close() | fits_deeply)
        # An x whose noise outgrows b has run along a null vector. Even a precise residual is then
        # too coarse to show that b is outside the range.
        is_deep &= norms.noise <= self._problem.b_norm
        is_in_range = is_at_floor & state.has_fitted & ~state.has_lagged & self._is_singular()
        is_in_range &= ~is_deep

        # Near a singular matrix, a part of x that is far too small may still be wholly wrong.
        unseen = jnp.maximum(
            ratio(norms.norm + 4 * self._eps * norms.noise, norms.x_size),
            jnp.where(4 * self._eps * state.gain > 1, norms.worst_row, 0),
        )
        if_regular = jnp.maximum(state.gain * unseen, self._change(state.last))
        error = jnp.where(is_deep, if_regular, jnp.inf)
        error = jnp.where(is_in_range, self._to_nearest_solution(state.unresolved), error)
        deepest = jnp.minimum(self._depth / norms.norm, 0.01)
        # A singular system can only gain a little, which may be what its last rows need.
        is_modest = state.is_just_floating | (state.has_null & ~state.has_fitted)
        is_done = (is_deep & (error <= target)) | is_in_range
        found = self._estimate(error, is_done, jnp.where(is_modest, 0.125, deepest), 0.25)
        return self._search_range(found, is_in_range, is_stuck, deepest)

    def note(self, round: Round, found: Correction) -> None:
        """Records a round, once `was_added` is set and before `found` replaces `state.last`."""
        state, last = self._state, self._state.last
        state.has_sought_null = round.seeks_null
        state.null_rounds += round.seeks_null
        is_null = found.is_null & ~state.was_added & ~round.is_probe
        state.has_null |= is_null
        state.null_is_along_x = jnp.where(is_null, found.is_along_x, state.null_is_along_x)
        state.gain = jnp.fmax(jnp.where(round.active, found.inverse_gain, 0), state.gain)
        # What a slow search for a null vector takes away is a weak mode that x has not resolved.
        removed = abs(found.peak - last.peak)
        is_slow = round.seeks_null & ~found.is_null & (last.left < 1)
        state.unresolved += jnp.where(is_slow & (8 * removed > last.peak), removed, 0)
        # If the rows fit only after x has moved along a weak mode, then b was not in the range.
        has_moved = found.peak > self._allowed.target_error * self._norms.x_peak
        is_weak = (has_moved & ~state.is_just_floating) | (64 * self._eps * found.inverse_gain > 1)
        state.has_lagged |= state.was_search & state.was_added & ~state.has_fitted & is_weak

    def _is_singular(self) -> jax.Array:
        """Whether a null vector is known, and no misfit in `b` has driven `x` along it."""
        state, noise = self._state, self._norms.noise
        is_moderate = ~state.null_is_along_x & (64 * noise < self._problem.b_norm)
        is_moderate |= noise <= 2 * state.guess_noise
        return state.is_just_floating | (state.has_null & is_moderate)

    def _fits_each_row(self, if_scaled: float) -> jax.Array:
        """Scaling can make the rows of a weak mode look small, so they must then fit closely."""
        rows, columns = self._problem.system.scales
        is_scaled = jnp.ptp(rows) + jnp.ptp(columns) > 0
        allowed = jnp.where(is_scaled, if_scaled * self._eps, self._allowed.componentwise_tolerance)
        return self._norms.worst_row <= allowed

    def _searches_range(self) -> jax.Array:
        is_connected = self._problem.options.parts == 1
        return self._facts.is_conservative & self._state.is_just_floating & is_connected

    def _search_range(self, found: Estimate, is_in_range: Any, is_stuck: Any, by: Any) -> Estimate:
        """If the constant is the only null vector, rounds remove it and search below the floor."""
        state, applies = self._state, self._searches_range() & is_in_range
        has_result = applies & state.was_range_search & state.was_added
        change = jnp.where(has_result, self._change(state.last), 0)
        is_clear = state.was_range_search & state.last.came_near_goal
        is_clear &= change <= self._allowed.target_error
        state.was_range_search = goes_on = applies & ~is_stuck & ~is_clear
        state.has_searched_range |= goes_on
        return found._replace(
            error=jnp.maximum(found.error, self._norms.lost + change),
            is_done=found.is_done & ~goes_on,
            reduction=jnp.where(goes_on, by, found.reduction),
        )


class FunctionSearch(Search):
    """For a function, whose residuals have rounding errors. `Samples` measure their effect."""

    def reach(self) -> jax.Array:
        """With no null vector in hand, `A` may only be ill-conditioned, so less is allowed."""
        return jnp.where(self._is_singular(), self.floor, self.floor / 8)

    def estimate(self, is_stuck: jax.Array) -> tuple[Estimate, jax.Array, jax.Array]:
        """The estimate, whether the next search is to be a sample, and the goal of that sample."""
        state, norms, allowed, samples = self._state, self._norms, self._allowed, self._samples
        depth = jnp.fmin(self._depth, allowed.target_error / 4 * norms.x_size / state.gain)
        fits = norms.worst_row <= allowed.componentwise_tolerance
        is_regular = self._has_searched_to(depth) & fits
        is_at_end = (is_regular & samples.has_failed) | samples.found_null_vector
        is_regular &= (samples.count > 1) & ~samples.has_failed
        is_sample = (samples.count == 0) & fits & ~self._facts.is_floating
        is_sample |= samples.has_just_passed_trial | is_regular
        is_regular |= samples.has_just_passed_trial
        is_in_range = self._is_within_reach() & fits
        is_in_range &= state.is_just_floating | is_stuck | is_at_end

        # Without samples: errors of random sign leave this much along any one mode.
        unseen = jnp.where(is_regular, 0, state.gain * norms.noise / self._root_order**2)
        change = jnp.maximum(samples.error, self._change(state.last))
        error = jnp.maximum(ratio(state.gain * norms.peak + unseen, norms.x_size), change)
        error = jnp.where(
            self._is_singular() & ~is_regular, self._to_nearest_solution(unseen), error
        )
        error = jnp.where(is_regular | is_in_range, error, jnp.inf)
        is_done = (is_regular & samples.suffice(error)) | is_in_range | is_at_end
        deeper = jnp.where(state.is_just_floating, 0.125, jnp.minimum(depth / norms.norm, 0.01))
        goal = jnp.where(samples.count == 0, self.floor * allowed.search_depth, depth)
        return self._estimate(error, is_done, deeper, 0.5), is_sample, goal

    def note(self, round: Round, found: Correction, has_failed: jax.Array) -> None:
        state, samples = self._state, self._samples
        counts = round.is_sample | (state.was_added & (samples.count > 0))
        change = jnp.where(counts, self._change(found), 0)
        state.samples = samples.after_round(round.is_sample, has_failed, found.has_run_off, change)

    @property
    def _samples(self) -> Samples:
        assert self._state.samples is not None
        return self._state.samples

    def _is_singular(self) -> jax.Array:
        """Whether a null vector is known, and no misfit in `b` has driven `x` along it."""
        state, last, samples = self._state, self._state.last, self._samples
        has_run_off = state.has_tried & last.has_run_off
        has_run_off |= samples.has_just_run & samples.found_null_vector
        is_moderate = ~last.is_along_x | (self._norms.noise <= 2 * state.guess_noise)
        return state.is_just_floating | (has_run_off & is_moderate)
