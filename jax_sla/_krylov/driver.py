"""The loop around every recurrence, which is iterative refinement.

Each *round* computes the true residual and asks the stopping criterion what to do. It then runs the
recurrence to solve for a correction, and adds that to the iterate if the criterion accepts it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_sla._krylov.correction import correct_least_squares, correct_square
from jax_sla._krylov.iterate import Iterate, Problem
from jax_sla._krylov.progress import Progress
from jax_sla._krylov.stopping_criterion import StoppingCriterion
from jax_sla._native.loops import any_member, while_loop


class Outcome(NamedTuple):
    """The last iterate, and the fields of `SolveInfo`."""

    x: Any
    status: Any
    iterations: Any
    residual: Any
    may_lack_rank: Any  # for the derivative of least squares, in the place of `pivoted`
    error: Any


def solve(problem: Problem, guess: jax.Array | None, is_finite: jax.Array) -> Outcome:
    """Runs rounds until each system has a status. `is_finite` is true if `A` and `b` are finite."""
    system, options, has_guess = problem.system, problem.options, guess is not None

    def improve(progress: Progress, iterate: Iterate, steps: Any, _: Any, last: Any) -> Any:
        residuals, norms = problem.measure(iterate)
        criterion = StoppingCriterion(problem, progress, norms)
        round, r = criterion.review(steps, has_guess), residuals.r
        if options.is_least_squares:
            d, found, after = correct_least_squares(problem, round, residuals, norms, steps)
        else:
            if progress.samples is not None:
                fresh = progress.samples.right_hand_side(residuals, norms.x_peak)
                r = jnp.where(round.is_sample, fresh, r)
            direction = iterate.x / norms.x_peak
            d, found, after = correct_square(problem, round, r, direction, last, steps)
        moves = criterion.accept(round, found)
        residuals = residuals._replace(r=jnp.where(moves, r, residuals.r))
        iterate = problem.corrected(iterate, residuals, d, moves)
        return criterion.progress, iterate, after, residuals.rounded, None if last is None else d

    is_usable = is_finite if guess is None else is_finite & jnp.isfinite(guess).all()
    progress = Progress.start(problem, is_usable, has_guess)
    last = jnp.zeros_like(problem.b) if problem.may_probe and not options.is_least_squares else None
    progress, iterate, steps, rounded, _ = while_loop(
        lambda progress, *_: any_member(progress.is_running),
        improve,
        (progress, problem.start(guess), progress.setbacks, problem.b, last),
    )
    facts = system.facts
    is_regular = facts.has_full_rank & ~facts.has_empty_lines
    return Outcome(
        jnp.where(is_usable, problem.outward(iterate.x), 0),
        progress.status,
        steps + facts.steps,
        jnp.where(is_finite, problem.reported_residual(rounded), jnp.nan),
        jnp.asarray(~is_regular & np.bool_(options.is_least_squares)),
        progress.error,
    )
