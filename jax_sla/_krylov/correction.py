"""One round: solves `A d = r` in working precision, by as many cycles as that takes."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_sla._checks.powers import exponents, magnitude, normaliser, peak, times_power
from jax_sla._checks.tolerances import tolerances
from jax_sla._krylov import bicgstab, cg, gmres, lsmr, lsqr, minres
from jax_sla._krylov.bidiagonal import Bidiagonal
from jax_sla._krylov.cycle import Cycle, LowerGoal
from jax_sla._krylov.iterate import Problem, ResidualNorms, Residuals
from jax_sla._krylov.progress import Correction, Round
from jax_sla._krylov.reductions import norm, norms, peaks, squares, sums
from jax_sla._native.extension import cpu
from jax_sla._native.loops import any_member, while_loop

_SYMMETRIC = {cpu.Recurrence.CG: cg.run, cpu.Recurrence.MINRES: minres.run}
_LEAST_SQUARES = {cpu.Recurrence.LSQR: lsqr.run, cpu.Recurrence.LSMR: lsmr.run}

Outcome = tuple[jax.Array, Correction, jax.Array]  # d, what it shows, and the steps so far


def correct_square(
    problem: Problem,
    round: Round,
    r: jax.Array,
    x: jax.Array,
    last: jax.Array | None,
    steps: jax.Array,
) -> Outcome:
    """`x` is only a direction, with a largest magnitude of 1.

    `last` is the last round's correction, if this one may seek a null vector.
    """
    system, eps = problem.system, problem.eps
    if problem.options.checks_error:
        # No correction can remove a constant from such a residual, and trying to would diverge.
        r = problem.without_constant(r, system.scales.rows, system.facts.is_conservative)
    unit = jnp.where(round.is_probe, 0, normaliser(exponents(r)))
    target = jnp.where(round.is_probe, system.diagonal_signs, times_power(r, unit))
    target = jnp.where(round.seeks_null, 0, target)
    first_norm = norm(target)
    goal = jnp.where(round.is_probe, first_norm / 8, times_power(round.goal, unit))
    goal = jnp.where(round.is_sample, jnp.minimum(goal, first_norm / 100), goal)
    # Rounding adds a constant to the residual, on which CG would diverge. Each round removes it.
    is_floating = system.facts.is_floating & problem.options.checks_error
    deepest = jnp.where(is_floating, 4 * eps**0.5, eps) * first_norm
    goal = jnp.fmax(goal, deepest)

    def lower_goal(rest: jax.Array, size: jax.Array) -> jax.Array:
        """Where rows are scaled, the tolerances use other norms than the cycle does."""
        needed = problem.misfit(times_power(rest, -unit)).needed(problem.options.rtol)
        lower = 0.9 * needed * size
        is_useful = round.aims_at_tolerance & (needed < 1)
        is_useful &= lower > jnp.maximum(64 * eps * first_norm, deepest)
        return jnp.where(is_useful, lower, jnp.nan)

    def restart(cycle: Cycle, d: Any, work: Any, before: Any) -> tuple[Any, ...]:
        change, after = _run(problem, work, cycle, lower_goal)
        d = jnp.where(cycle.active, d + change, d)
        rest = target - system.matrix(d)
        size = norm(rest)
        goes_on = (after.steps > cycle.steps) & (after.steps < after.max_steps)
        goes_on &= ~after.stall.has_stalled
        if problem.may_probe:  # A probe must be met in every row.
            largest = peak(magnitude(rest))
            falls_short = goes_on & round.is_probe & after.reached_goal & (largest > 0.75)
            after = after._replace(
                goal=jnp.where(falls_short, size / (2 * largest), after.goal),
                reached_goal=after.reached_goal & ~falls_short,
            )
        reached_goal = after.reached_goal | (goes_on & (size <= after.goal))
        # Once the recurrence has lost touch with the true residual, it takes a new round to go on.
        # But a breakdown at a peak of the residual would leave nothing to go on from.
        has_drifted = ~(size <= 2 * after.estimate) & (size < first_norm)
        goes_on &= ~has_drifted & (abs(size - before) > 4 * eps * size)
        after = after._replace(active=goes_on & ~reached_goal, reached_goal=reached_goal)
        return after, d, rest, size

    d, rest, size = jnp.zeros_like(target), target, first_norm
    if last is not None:
        d = jnp.where(round.seeks_null, times_power(last, unit), 0)
        rest = target - system.matrix(d)
        size, bound = norms(rest, system.bound(magnitude(d)))
        goal = jnp.where(round.seeks_null, eps / 2 * bound, goal)
    start = Cycle.start(round.active, steps, round.max_steps, goal, size), d, rest, size
    cycle, d, rest, size = while_loop(lambda cycle, *_: any_member(cycle.active), restart, start)
    if problem.options.checks_error:  # Left in, a constant could grow without bound.
        d = problem.without_constant(d, system.scales.columns, system.facts.is_floating)

    has_failed = round.is_sample & ~cycle.reached_goal
    found = _examined(problem, target, rest, d, x, has_failed, first_norm)._replace(
        reached_goal=cycle.reached_goal, was_cut_short=_was_cut_short(cycle), left=size / first_norm
    )
    found = found._replace(peak=times_power(found.peak, -unit), size=times_power(found.size, -unit))
    found = found._replace(came_near_goal=size <= 4 * goal, condition=cycle.condition)
    return times_power(d, -unit), found, cycle.steps


def _examined(
    problem: Problem, target: Any, rest: Any, d: Any, x: Any, is_failed_sample: Any, first_norm: Any
) -> Correction:
    """What the sizes of `d` and of `A d = target - rest` tell about the matrix."""
    bound, eps = problem.system.bound(magnitude(d)), problem.eps
    d_peak, d_size, target_peak, rest_peak, bound_peak, below_zero = peaks(
        d, d * problem.shares, target, rest, bound, jnp.minimum(d.real, 0)
    )
    least_image = 1 - rest_peak - eps * bound_peak
    is_proof = (least_image > 0.125) & (below_zero == 0)

    image, bound, d = (each / d_peak for each in (target - rest, bound, d))
    product, energy, *others = sums(
        d.conj() * x, d.conj() * image, *map(squares, (image, bound, d, x))
    )
    image_norm, bound_norm, d_norm, x_norm = (jnp.sqrt(each.real) for each in others)
    is_null, noise = image_norm < eps * bound_norm, eps * bound_norm * d_peak / first_norm
    # Rounding keeps a sample from coming closer to a null vector, but cancels in d^H A d.
    is_near_null = (image_norm < 16 * eps * bound_norm) & (
        abs(energy) < eps / 2 * bound_norm * d_norm
    )
    is_null |= is_failed_sample & is_near_null
    # Divergence grows too, but A does not shrink it. MINRES cannot diverge, and has large errors.
    shrinking = 1 if problem.options.recurrence is cpu.Recurrence.MINRES else eps**0.5
    cosine = abs(product) / (d_norm * x_norm)
    return Correction.blank(noise)._replace(
        is_null=is_null,
        has_run_off=is_null | ((noise > 1) & (image_norm < shrinking * bound_norm)),
        is_along_x=64 * (1 - cosine**2) <= 1,
        noise=noise,
        gain=d_peak / target_peak,
        inverse_gain=1 / jnp.maximum(image_norm, eps / 4 * bound_norm),
        peak=d_peak,
        size=d_size,
        inverse_norm=jnp.where(is_proof, d_peak / least_image, jnp.inf),
    )


def _run(
    problem: Problem, r: jax.Array, cycle: Cycle, lower_goal: LowerGoal
) -> tuple[jax.Array, Cycle]:
    system, options = problem.system, problem.options
    if options.recurrence is cpu.Recurrence.GMRES:
        return gmres.run(system, r, cycle, options.restart)
    if options.recurrence is cpu.Recurrence.BICGSTAB:
        return bicgstab.run(system, r, cycle)
    run = _SYMMETRIC[options.recurrence]
    if not options.checks_symmetry:
        return run(system, r, cycle, lower_goal)
    # Identity rows make a matrix unsymmetric, and CG then solves with it only for some b.
    is_unsuited = cycle.active & system.facts.is_unsymmetric
    d, cycle = run(system, r, cycle.stop_unless(~is_unsuited), lower_goal)
    by_stand_in, cycle = bicgstab.run(system, r, cycle._replace(active=is_unsuited))
    return d + by_stand_in, cycle


def correct_least_squares(
    problem: Problem, round: Round, residuals: Residuals, current: ResidualNorms, steps: jax.Array
) -> Outcome:
    system, eps = problem.system, problem.eps
    unit = normaliser(exponents(residuals.r))
    r, normal = (times_power(each, unit) for each in (residuals.r, residuals.normal))
    left, matrix, right = system.preconditioned()
    u = left(r)
    v = matrix.adjoint()(u) if system.preconditions_left else right.adjoint()(normal)
    basis = Bidiagonal.start(u, v)
    # With a preconditioner the norms of the two problems differ.
    normal_ratio = current.normal_norm / (basis.alpha * basis.beta)
    residual_ratio = current.residual_norm / basis.beta
    rank_tolerance = jnp.where(system.facts.has_full_rank, 0, tolerances(r.dtype).rank_tolerance)

    def measure(basis: Bidiagonal, normal_norm: jax.Array, residual_norm: jax.Array) -> jax.Array:
        size = problem.normal_measure(normal_ratio * normal_norm, residual_ratio * residual_norm)
        # Once `A^H r` is rounding noise, further steps could only pick up the null space.
        return jnp.where(normal_norm <= rank_tolerance * basis.matrix_norm * residual_norm, 0, size)

    goal = jnp.fmax(round.goal, eps * current.norm)
    cycle = Cycle.start(round.active, steps, round.max_steps, goal, current.norm)
    d, cycle = _LEAST_SQUARES[problem.options.recurrence](matrix, basis, cycle, measure)
    found = Correction.blank(goal)._replace(
        reached_goal=cycle.reached_goal, was_cut_short=_was_cut_short(cycle)
    )
    return times_power(right(d), -unit), found, cycle.steps


def _was_cut_short(cycle: Cycle) -> jax.Array:
    return ~cycle.reached_goal & (cycle.stall.has_stalled | (cycle.steps >= cycle.max_steps))
