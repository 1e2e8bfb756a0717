"""The stopping criterion's records: its plan for a round, the round's result, and its state."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._krylov.iterate import Problem
from jax_sla._krylov.samples import Samples
from jax_sla._status import Status

_RUNNING = -3


class Round(NamedTuple):
    """The plan for one correction."""

    aims_at_tolerance: Any
    goal: Any  # for `ResidualNorms.norm`
    max_steps: Any
    is_probe: Any = np.False_  # it solves A z = 1 instead
    seeks_null: Any = np.False_  # it solves A d = 0 instead, starting from the last correction
    is_sample: Any = np.False_  # it starts from a function's fresh residual
    active: Any = np.False_
    is_examined: Any = np.False_  # near rounding level, where a correction may do harm


class Correction(NamedTuple):
    """What a round has found."""

    reached_goal: Any
    came_near_goal: Any  # by the true residual, and not just the recurrence's estimate
    was_cut_short: Any  # by a stall or by its steps
    is_null: Any  # A maps it to zero, to working precision
    has_run_off: Any  # it has grown as it could only along a null vector
    is_along_x: Any
    noise: Any  # what rounding it could add to the residual, over the first residual
    gain: Any  # its size over that of the first residual
    inverse_gain: Any  # its size over that of its product with A
    condition: Any  # as the recurrence saw it, or zero
    left: Any  # the share of the residual that remains
    peak: Any  # this and `size` measure it as `x_peak` and `x_size` measure x
    size: Any
    inverse_norm: Any  # the bound that a probe has proved, or infinity

    @classmethod
    def blank(cls, like: jax.Array) -> "Correction":
        return cls(*[jnp.zeros_like(like, bool)] * 6, *[jnp.zeros_like(like)] * 8)


class Estimate(NamedTuple):
    """The error of the iterate, and what to do about it."""

    error: jax.Array
    reducible: jax.Array  # the part that further rounds can remove
    is_done: jax.Array
    reduction: jax.Array  # the factor by which the next round should shrink the residual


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
    guess_noise: Any  # the rounding noise in the residual of the first guess
    setbacks: Any  # rounds that did not halve the residual
    retries: Any  # failed rounds that were tried again with a nearer goal
    must_move: Any  # a first guess that no round has improved yet
    is_checking: Any  # the residual is small enough, and the error is now being estimated
    has_probed: Any
    least_noise: Any  # since the checks began
    has_fitted: Any  # each row has fitted to rounding, so b seems to be in the range
    has_lagged: Any  # some rows stayed far behind the norm, which points to a weak mode
    has_searched_range: Any
    is_just_floating: Any  # as far as is known, the constant is the only null vector
    null_rounds: Any
    has_null: Any  # a vector that A maps to zero has been found
    null_is_along_x: Any
    unresolved: Any  # the size of weak modes that the rounds for that vector came upon
    # About the last round.
    previous_norm: Any
    previous_misfit: Any
    has_tried: Any
    was_added: Any
    was_search: Any
    was_range_search: Any
    has_sought_null: Any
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
            null_rounds=count,
            is_just_floating=no | problem.system.facts.is_floating,
            samples=Samples(count, zero, zero, no, no, no) if takes_samples else None,
            **dict.fromkeys(("is_checking", "has_probed", "has_tried", "was_added"), no),
            **dict.fromkeys(("was_search", "was_range_search", "has_sought_null"), no),
            **dict.fromkeys(("has_fitted", "has_lagged", "has_searched_range"), no),
            **dict.fromkeys(("has_null", "null_is_along_x"), no),
            **dict.fromkeys(("gain", "gain_in_range", "guess_noise", "unresolved"), zero),
            **dict.fromkeys(("previous_norm", "previous_misfit"), zero),
        )

    @property
    def is_running(self) -> jax.Array:
        return self.status == _RUNNING

    def settle(self, applies: Any, status: Status) -> None:
        self.status = jnp.where(self.is_running & applies, status.value, self.status)
