// Decides, from true residuals alone, what each lane does next and when it stops.
// `stopping_criterion.py` and `searches.py` in `_krylov` make the same decisions.
//
// A round solves for one correction. A caller's own tolerance needs rounds until the residual meets
// it. The default one also needs the error A^-1 r to be small, which is shown in one of three ways:
//
// - By a bound on the inverse. A dominant diagonal gives one, and so does the search for the rank
//   in least squares. In a Z-matrix, any z > 0 with A z >= 1 has |A^-1| 1 <= z, so a rough solve
//   gives one too. That is nearly so for any matrix of diffusion, whose slow modes have one sign.
// - Otherwise by a search far below rounding level, where no mode that matters can hide. The error
//   is then at most the last correction. A search that stalls shows nothing, since what it leaves
//   lies along just such a mode.
// - A singular system cannot go that deep. It is solved if b is in the range, to rounding, and a
//   null vector is known: a constant, or what A d = 0 leaves of the search's failed correction.
//   If the columns add up to zero, the search still runs, on the residual without its constant.
#pragma once

#include "core/krylov/iterate.h"
#include "core/solutions.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct Round {
  Mask<X> active;
  Mask<X> is_probe;     // it solves A z = 1 instead
  Mask<X> seeks_null;   // it solves A d = 0 instead, starting from the last correction
  Mask<X> is_examined;  // near rounding level, where a correction may do harm
  X reduction;          // of the residual
  Bits<X> max_steps;
  Mask<X> aims_at_tolerance{};
};

// What a round has found. The sizes are for the lanes that are examined.
template <class X>
struct Correction {
  Mask<X> reached_goal;
  Mask<X> was_cut_short;  // by a stall or by its steps
  Mask<X> is_null;        // A maps it to zero, to working precision
  X noise;                // what rounding it could add to the residual, over the first residual
  X gain;                 // its size over that of its product with A
  X condition;            // as the recurrence saw it, or zero
  X left;                 // the share of the residual that remains
  X peak, size;           // like `x_peak` and `x_size`
  X inverse_norm;         // the bound that a probe has proved, or infinity
  X sine;                 // of its angle with x, if it is null
};

template <class X>
class StoppingCriterion {
  using F = Float<X>;
  static constexpr F kEpsilon = Limits<X>::epsilon(), kInfinity = Limits<X>::infinity();

 public:
  X status = status_code<X>(Status::kRunning);
  X error = splat<X>(kInfinity);

  JAX_SLA_ANYWHERE StoppingCriterion(const KrylovOptions& options, const MatrixFacts<X>& facts,
                                     bool is_wide, X b_norm, X first_noise, bool has_guess)
      : options_(options),
        facts_(facts),
        b_norm_(b_norm),
        first_noise_(first_noise),
        has_null_space_(facts.lacks_rank || (X{} < F(is_wide))),
        is_just_floating_(facts.is_floating),
        must_move_(X{} < F(has_guess && options.checks_error)),
        max_steps_(Bits<X>{} + static_cast<Word<X>>(options.max_iterations)) {
    // A margin at rounding level proves nothing of use.
    const Mask<X> is_useful =
        options.is_least_squares() ? X{} == 0 : facts.inverse_norm * kEpsilon < 1;
    inverse_norm_ = select(is_useful, facts.inverse_norm, splat<X>(kInfinity));
  }

  JAX_SLA_ANYWHERE Mask<X> is_running() const { return status == status_code<X>(Status::kRunning); }

  JAX_SLA_ANYWHERE void settle(Mask<X> lanes, Status verdict) {
    status = select(is_running() && lanes, status_code<X>(verdict), status);
  }

  JAX_SLA_ANYWHERE Mask<X> meets_tolerance(Misfit<X> misfit) const {
    return (misfit.relative <= static_cast<F>(options_.rtol)) || (misfit.absolute <= 1);
  }

  // Whether a residual in working precision tells enough.
  JAX_SLA_ANYWHERE Mask<X> is_clear(const ResidualNorms<X>& norms) const {
    return meets_tolerance(norms.rounded) || (norms.norm > F(kClearOfNoise) * norms.noise);
  }

  // Gives a status to the lanes that are finished, and plans the next round for the others.
  JAX_SLA_ANYWHERE Round<X> review(const ResidualNorms<X>& norms, Bits<X> steps) {
    // A solution that overflows is NON_FINITE; a recurrence that diverges has broken down.
    settle(last_.reached_goal && (taint(norms.norm) != 0), Status::kNonFinite);
    settle(taint(norms.norm + norms.noise) != 0, Status::kBreakdown);

    Round<X> round{{}, {}, {}, norms.is_precise, towards_tolerance(norms), max_steps_};
    const Mask<X> is_stuck = has_no_way_on(norms, steps);
    if (options_.checks_error) {
      review_error(norms, steps, is_stuck, round);
    } else {
      review_residual(norms, is_stuck);
    }
    const Mask<X> gives_up = is_stuck && !(round.is_probe || round.seeks_null || has_new_start_);
    settle(gives_up && (steps >= max_steps_), Status::kMaxIterations);
    settle(gives_up, Status::kBreakdown);

    round.active = is_running();
    round.is_probe = round.is_probe && round.active;
    round.seeks_null = round.seeks_null && round.active;
    round.aims_at_tolerance = round.aims_at_tolerance || X{} < F(!options_.checks_error);
    round.reduction = larger(round.reduction, splat<X>(kEpsilon));
    previous_ = norms;
    return round;
  }

  // Returns the lanes whose correction is to be added.
  JAX_SLA_ANYWHERE Mask<X> accept(const Round<X>& round, const Correction<X>& found) {
    inverse_norm_ =
        select(round.is_probe, smaller(found.inverse_norm, inverse_norm_), inverse_norm_);
    has_probed_ = has_probed_ || round.is_probe;
    has_tried_ = round.active && !round.is_probe && !round.seeks_null;
    has_sought_null_ = round.seeks_null;
    null_rounds_ = select(round.seeks_null, null_rounds_ + 1, null_rounds_);
    // Until a null vector has been sought, x may be final, so a poor search is not added to it.
    const Mask<X> does_harm = found.is_null || !(found.reached_goal || (found.left < 1)) ||
                              (was_search_ && (null_rounds_ == 0) && !(2 * found.left < 1));
    was_added_ = has_tried_ && !(round.is_examined && does_harm);
    must_move_ = must_move_ && !has_tried_;
    sine_ = select(found.is_null && !was_added_ && !round.is_probe, found.sine, sine_);
    const X gain = select(was_added_, found.peak / previous_.peak, X{});
    gain_ = larger(select(round.active, found.gain, X{}), larger(gain, gain_));
    // What a slow search for a null vector takes away is a weak mode that x has not resolved.
    const X removed = magnitude(found.peak - last_.peak);
    const Mask<X> is_slow = round.seeks_null && !found.is_null && (last_.left < 1);
    unresolved_ += select(is_slow && (8 * removed > last_.peak), removed, X{});
    came_near_goal_ = found.left <= 4 * round.reduction;
    const Mask<X> may_be_null = (8 * found.noise > 1) || (is_checking_ && !found.reached_goal) ||
                                (was_search_ && !came_near_goal_);
    // If the rows fit only after x has moved along a weak mode, then b was not in the range.
    const Mask<X> has_moved =
        !is_just_floating_ && (found.peak > kTargetError<X> * previous_.x_peak);
    const Mask<X> is_weak = has_moved || (64 * kEpsilon * found.gain > 1);
    has_lagged_ = has_lagged_ || (was_search_ && was_added_ && !has_fitted_ && is_weak);
    // The gain of a round that solves for weak and strong modes at once hides the weak ones.
    const X hidden = select(was_added_ && !is_checking_, F(kPivotMargin) * found.condition, X{});
    gain_in_range_ = larger(select(may_be_null, X{}, larger(hidden, gain)), gain_in_range_);
    last_ = found;
    return was_added_;
  }

 private:
  // The first round aims a little below the tolerance, since the recurrence sees only one of its
  // norms. A later round follows one that stopped too early, and so aims lower.
  JAX_SLA_ANYWHERE X towards_tolerance(const ResidualNorms<X>& norms) const {
    const X needed = norms.misfit.needed(options_.rtol);
    const X first = needed * F(0.95) - 16 * kEpsilon;
    return select(has_tried_ || is_checking_ || (needed >= 1), smaller(needed / 2, splat<X>(0.25)),
                  larger(first, needed / 2));
  }

  // Whether further rounds would be in vain.
  JAX_SLA_ANYWHERE Mask<X> has_no_way_on(const ResidualNorms<X>& norms, Bits<X> steps) {
    // A residual that stays zero is no gain, or rounds without a step could go on forever.
    const Mask<X> has_gained = ((2 * norms.norm <= previous_.norm) && (previous_.norm > 0)) ||
                               (2 * norms.misfit.relative < previous_.misfit.relative);
    setbacks_ = select(has_tried_ && !has_gained, setbacks_ + 1, setbacks_);
    // On a regular matrix, a recurrence that has lost its way may do better from a new start.
    const Mask<X> may_recover = facts_.is_diffusive && !facts_.is_floating &&
                                (!is_checking_ || (inverse_norm_ < kInfinity)) &&
                                (X{} < F(options_.checks_error));
    const Mask<X> is_in_vain =
        !has_gained && (!(last_.reached_goal || may_recover) || (setbacks_ > 2));
    return (has_tried_ && (!was_added_ || last_.was_cut_short || is_in_vain)) ||
           (steps >= max_steps_) || (has_tried_ && is_orthogonal_to_range(norms));
  }

  // If least squares may lack rank, further rounds could then only pick up the null space.
  JAX_SLA_ANYWHERE Mask<X> is_orthogonal_to_range(const ResidualNorms<X>& norms) const {
    if (!options_.is_least_squares()) return Mask<X>{};
    const X level = 2 * kRankTolerance<X> * facts_.norm * norms.residual_norm;
    return !facts_.has_full_rank &&
           (norms.normal_norm <= select(facts_.lacks_rank, level, norms.noise));
  }

  // Whether rounding x is all that keeps it from the tolerance.
  JAX_SLA_ANYWHERE static Mask<X> is_rounding(const ResidualNorms<X>& norms) {
    return norms.is_precise && (4 * norms.misfit.relative < norms.rounded.relative);
  }

  JAX_SLA_ANYWHERE Mask<X> is_near_noise(const ResidualNorms<X>& norms, F factor) const {
    return (options_.is_least_squares() ? norms.normal_norm : norms.norm) <= factor * norms.noise;
  }

  JAX_SLA_ANYWHERE void review_residual(const ResidualNorms<X>& norms, Mask<X> is_stuck) {
    settle(meets_tolerance(norms.rounded), Status::kSuccess);
    const Mask<X> is_close =
        meets_tolerance(norms.misfit) || (norms.misfit.relative <= kDefaultResidual<X>);
    const Mask<X> is_at_noise = is_stuck && is_near_noise(norms, 1);
    // If b is orthogonal to the range, A^H b is itself noise.
    const Mask<X> is_orthogonal = is_at_noise && (norms.noise <= 4 * first_noise_);
    const Mask<X> at_limit = (is_rounding(norms) && is_close) ||
                             (is_at_noise && (norms.misfit.relative <= kTargetError<X>));
    settle(is_orthogonal || (at_limit && (norms.rounded.relative <= F(kWorstResidual))),
           Status::kPrecisionLimit);
    settle(at_limit, Status::kIllConditioned);
  }

  JAX_SLA_ANYWHERE void review_error(const ResidualNorms<X>& norms, Bits<X> steps, Mask<X> is_stuck,
                                     Round<X>& round) {
    guess_noise_ = select(must_move_, norms.noise, guess_noise_);
    const Mask<X> has_residual = meets_tolerance(norms.rounded) || is_rounding(norms);
    has_new_start_ = !is_checking_ && (has_residual || is_near_noise(norms, 16));
    is_checking_ = is_checking_ || has_new_start_;
    max_steps_ = select(has_new_start_, steps + options_.checking_steps(), max_steps_);
    setbacks_ = select(has_new_start_, X{}, setbacks_);
    is_stuck = is_stuck && is_checking_ && !has_new_start_;
    check_range(norms, is_stuck);
    const Mask<X> has_bound = inverse_norm_ < kInfinity;
    // A round that fails is tried again with a nearer goal. CG and its kin turn back well above the
    // least residual of a singular system, and BiCGStab may diverge on the way to any goal.
    const Mask<X> backs_off = is_stuck && (steps < max_steps_) && (retries_ < 3) &&
                              select(has_bound, !was_added_, norms.norm > floor_of(norms));
    retries_ = select(backs_off, retries_ + 1, retries_);
    setbacks_ = select(backs_off, X{}, setbacks_);
    is_stuck = is_stuck && !backs_off;
    const Mask<X> is_at_floor = is_checking_ && !has_bound && (norms.norm <= floor_of(norms));
    is_just_floating_ =
        is_just_floating_ && !(searches_range() && was_search_ && is_stuck && !came_near_goal_);
    // A lane that has reached the floor gets one search below it, even if it is stuck.
    const Mask<X> owes_search = searches_range() && is_stuck && is_at_floor && has_fitted_ &&
                                !has_searched_range_ && (steps < max_steps_);
    has_searched_range_ = has_searched_range_ || owes_search;
    setbacks_ = select(owes_search, X{}, setbacks_);
    is_stuck = is_stuck && !owes_search;
    round.seeks_null = is_at_floor && !is_just_floating_ && (sine_ < 0) && (steps < max_steps_) &&
                       select(null_rounds_ == 0, is_stuck,
                              has_sought_null_ && last_.reached_goal && (null_rounds_ < 3));
    is_stuck = is_stuck && !round.seeks_null;
    has_new_start_ = has_new_start_ || backs_off || owes_search;
    round.reduction = select(must_move_, smaller(round.reduction, splat<X>(kWarmStartGain)),
                             select(has_residual, splat<X>(0.25), round.reduction));

    const Estimate bounded = by_bound(norms, has_residual, round.reduction);
    Estimate searched = by_search(norms);
    search_range(norms, is_stuck, searched);
    const Mask<X> is_exact = (norms.norm == 0) && (norms.x_peak * kEpsilon <= b_norm_);
    const X if_exact = ratio(gain_ * (4 * kEpsilon * norms.noise), norms.x_size);
    const Mask<X> is_done = is_exact || select(has_bound, bounded.is_done, searched.is_done);
    const X found =
        select(is_exact, norms.lost + if_exact, select(has_bound, bounded.error, searched.error));
    error = select(is_running() && is_checking_, found, error);

    const Mask<X> ends = is_checking_ && (is_done || is_stuck);
    settle(ends && meets_tolerance(norms.rounded) && (error <= kTargetError<X>), Status::kSuccess);
    settle(ends && (error <= kWorstError<X>), Status::kPrecisionLimit);
    settle(ends && (steps < max_steps_), Status::kIllConditioned);
    // The search for the rank has run out of steps.
    if (options_.is_least_squares()) settle(is_checking_ && !has_bound, Status::kMaxIterations);

    // A wide margin on the diagonal is as good as a probe.
    round.is_probe = is_checking_ && facts_.is_diffusive && !facts_.is_floating && !has_probed_ &&
                     !round.seeks_null && (inverse_norm_ > F(kLooseBound)) &&
                     (bounded.reducible > kTargetError<X>);
    was_search_ = is_at_floor && !round.is_probe && !round.seeks_null;
    const X nearest = select(retries_ > 1, splat<X>(0.25), retries_ / 16);
    const X planned = larger(select(has_bound, bounded.reduction, searched.reduction),
                             select(is_at_floor, X{}, nearest));
    // Before the checks begin, a matrix that may be singular is not taken far below its floor.
    const X least =
        select(has_bound, X{}, smaller(floor_of(norms) / 2 / norms.norm, splat<X>(0.25)));
    round.aims_at_tolerance = !is_checking_ && (round.reduction > least);
    round.reduction = select(is_checking_, planned, larger(round.reduction, least));
    round.reduction = select(round.is_probe, splat<X>(0.125), round.reduction);
    // Rounding adds a constant to the residual, on which CG would diverge. Each round removes it.
    const X deepest = select(facts_.is_floating, splat<X>(4 * kRootEpsilon<X>), X{});
    round.aims_at_tolerance = round.aims_at_tolerance && (round.reduction > deepest);
    round.reduction = larger(round.reduction, deepest);

    // Probes and searches never converge on a singular matrix, so they get only about the steps
    // that a regular one would need.
    const X patience = 100 + 8 * square_root(facts_.order) + 2 * convert<X>(steps);
    const Bits<X> limit = steps + convert<Bits<X>>(smaller(patience, splat<X>(1 << 29)));
    round.max_steps = select(round.is_probe || (is_checking_ && !has_bound),
                             smaller(limit, max_steps_), max_steps_);
  }

  struct Estimate {
    X error, reducible;  // the second is the part that further rounds can remove
    Mask<X> is_done;
    X reduction;
    Mask<X> is_in_range{};
  };

  JAX_SLA_ANYWHERE Estimate by_bound(const ResidualNorms<X>& norms, Mask<X> has_residual,
                                     X reduction) const {
    X bound = inverse_norm_ * norms.peak, size = norms.x_size, lasting = norms.lost;
    if (options_.is_least_squares()) {
      bound = inverse_norm_ * smaller(norms.residual_norm, inverse_norm_ * norms.normal_norm);
      // The solution is zero if b is orthogonal to the range, which rounding blurs if rank is
      // lacking.
      size += b_norm_ * select(facts_.lacks_rank, splat<X>(kTargetError<X>), X{});
      // Rounding leaves a part in the null space, which no residual shows.
      const X from_residual = inverse_norm_ * norms.residual_norm / square_root(facts_.order);
      const X growth = facts_.norm * larger(ratio(from_residual, size), splat<X>(4));
      lasting +=
          select(has_null_space_,
                 kEpsilon * inverse_norm_ * select(facts_.lacks_rank, growth, splat<X>(2)), X{});
      // The solution of least norm is no larger than this.
      const Mask<X> is_too_long = facts_.lacks_rank && (norms.x_peak > 4 * inverse_norm_ * b_norm_);
      lasting = select(is_too_long, splat<X>(kInfinity), lasting);
    }
    const X reducible = ratio(bound, size),
            wanted = kTargetError<X> - smaller(lasting, splat<X>(kTargetError<X> / 2));
    return {lasting + reducible, reducible, (reducible <= wanted) && has_residual && !must_move_,
            smaller(reduction, wanted / 2 / reducible)};
  }

  // The floor is the residual that a singular system can reach if b is in its range, to rounding.
  // It is the rounding of b, plus the part of the noise in A x that lies along the null vectors.
  // There are taken to be a few of those for each floating part.
  JAX_SLA_ANYWHERE X floor_of(const ResidualNorms<X>& norms) const {
    const X parts = select(facts_.is_floating, splat<X>(F(options_.parts)), splat<X>(1));
    const X level = 4 * norms.noise / square_root(facts_.order / parts) + 8 * kEpsilon * b_norm_;
    return smaller(level, kTargetError<X> * b_norm_);
  }

  // The residual at which a search ends.
  JAX_SLA_ANYWHERE X depth_of(const ResidualNorms<X>& norms) const {
    return floor_of(norms) * kSearchDepth<X> * ratio(norms.x_size, norms.x_peak);
  }

  // The relative size of the last correction, in the scaled units or the given ones.
  JAX_SLA_ANYWHERE X last_change(const ResidualNorms<X>& norms) const {
    return larger(ratio(last_.peak, norms.x_peak), ratio(last_.size, norms.x_size));
  }

  // Whether the matrix counts as singular. If x has itself grown along the null vector, then b was
  // not in the range, and the system has no solution.
  JAX_SLA_ANYWHERE Mask<X> is_singular(const ResidualNorms<X>& norms) const {
    return is_just_floating_ || ((8 * sine_ > 1) && (64 * norms.noise < b_norm_)) ||
           ((sine_ >= 0) && (norms.noise <= 2 * guess_noise_));
  }

  // Scaling can make the rows of a weak mode look small, so each row must then fit closely.
  JAX_SLA_ANYWHERE Mask<X> fits_each_row(const ResidualNorms<X>& norms, F if_scaled) const {
    return norms.worst_row <= select(facts_.spread > 1, splat<X>(if_scaled * kEpsilon),
                                     splat<X>(kComponentwiseTolerance<X>));
  }

  // Notes whether b is in the range. That must show before x has grown along a null vector, which
  // would absorb a misfit. Rows that lag far behind the norm hold a weak mode, not a null vector.
  JAX_SLA_ANYWHERE void check_range(const ResidualNorms<X>& norms, Mask<X> is_stuck) {
    least_noise_ = select(is_checking_, smaller(norms.noise, least_noise_), least_noise_);
    const X floor = floor_of(norms);
    // Only a constant is left of the residual then, which is large beside a row with x near 0.
    const Mask<X> is_constant = facts_.is_conservative && is_stuck && last_.reached_goal;
    const Mask<X> fits = (norms.norm <= floor) && (fits_each_row(norms, 16) || is_constant);
    has_fitted_ = has_fitted_ || (is_checking_ && fits && (4 * norms.noise <= 5 * least_noise_));
    has_lagged_ =
        has_lagged_ || (is_checking_ && !facts_.is_floating && (256 * norms.norm < floor) &&
                        (norms.worst_row > kComponentwiseTolerance<X>));
  }

  JAX_SLA_ANYWHERE Estimate by_search(const ResidualNorms<X>& norms) const {
    const X floor = floor_of(norms);
    const X depth = depth_of(norms);
    const Mask<X> has_searched = was_search_ && was_added_ && last_.reached_goal;
    const Mask<X> fits = fits_each_row(norms, 2);
    const Mask<X> is_close = norms.misfit.relative <= 4 * kTargetError<X>;
    // A weak mode may lie in rows that scaling has shrunk, and a tiny step along it lets them fit
    // to rounding. Unless they fit far better, the residual of the rows as given must rule that
    // out.
    const Mask<X> fits_deeply = norms.worst_row <= kSearchDepth<X> * kEpsilon;
    // An x whose noise outgrows b has run along a null vector. Even a precise residual is then too
    // coarse to show that b is outside the range.
    const Mask<X> is_deep = has_searched && (norms.norm <= 4 * depth) && fits &&
                            (is_close || fits_deeply) && (norms.noise <= b_norm_);
    const Mask<X> is_at_floor = (norms.norm <= floor) && is_close;
    const Mask<X> is_in_range =
        is_at_floor && has_fitted_ && !has_lagged_ && is_singular(norms) && !is_deep;

    // Near a singular matrix, a part of x that is far too small may still be wholly wrong.
    const X unseen = larger(ratio(norms.norm + 4 * kEpsilon * norms.noise, norms.x_size),
                            select(4 * kEpsilon * gain_ > 1, norms.worst_row, X{}));
    const X if_regular = larger(gain_ * unseen, last_change(norms));
    // Few corrections may have been seen, so the gain counts as at least that on a square mesh.
    const X margin = select(is_just_floating_, splat<X>(1), splat<X>(kRangeMargin<X>));
    const X gain = larger(margin * gain_in_range_, square_root(facts_.order));
    const X error = select(is_in_range, ratio(gain * norms.peak + unresolved_, norms.x_size),
                           select(is_deep, if_regular, splat<X>(kInfinity)));
    // A singular system can only gain a little, which may be what its last rows need.
    const X deeper = select(is_just_floating_ || ((sine_ >= 0) && !has_fitted_), splat<X>(0.125),
                            smaller(depth / norms.norm, splat<X>(0.01)));
    const X to_floor = select(retries_ > 0, F(0.9) * floor / norms.norm,
                              smaller(floor / 2 / norms.norm, splat<X>(0.25)));
    // The gain is known only from below, so the report keeps a margin where there is room.
    const X reported =
        larger(error, smaller(F(kGainMargin) * error, splat<X>(kTargetError<X> / 2)));
    return {norms.lost + reported, error, (is_deep && (error <= kTargetError<X>)) || is_in_range,
            select(norms.norm > floor, to_floor, deeper), is_in_range};
  }

  // A mode with a tiny eigenvalue, such as that of a poorly conducting wall, may hide below the
  // floor. Rounds that remove the constant can go deeper, and do so until a correction is
  // negligible. If that fails, there must be a further null vector, which is then sought as for any
  // singular matrix.
  JAX_SLA_ANYWHERE Mask<X> searches_range() const {
    return facts_.is_conservative && is_just_floating_ && (X{} < F(options_.parts == 1));
  }

  JAX_SLA_ANYWHERE void search_range(const ResidualNorms<X>& norms, Mask<X> is_stuck,
                                     Estimate& found) {
    const Mask<X> applies = searches_range() && found.is_in_range;
    const X change = select(applies && was_range_search_ && was_added_, last_change(norms), X{});
    found.error = larger(found.error, norms.lost + change);
    const Mask<X> is_clear = was_range_search_ && came_near_goal_ && (change <= kTargetError<X>);
    was_range_search_ = applies && !is_stuck && !is_clear;
    has_searched_range_ = has_searched_range_ || was_range_search_;
    found.is_done = found.is_done && !was_range_search_;
    const X deeper = smaller(depth_of(norms) / norms.norm, splat<X>(0.01));
    found.reduction = select(was_range_search_, deeper, found.reduction);
  }

  const KrylovOptions& options_;
  const MatrixFacts<X>& facts_;
  X b_norm_, first_noise_;
  Mask<X> has_null_space_;
  Mask<X> is_just_floating_;  // as far as is known, the constant is the only null vector
  Mask<X> must_move_;         // a first guess that no round has improved yet
  Bits<X> max_steps_;
  X inverse_norm_;
  X gain_{};           // the largest ratio of a correction to its residual
  X gain_in_range_{};  // the same without corrections along a null vector
  X unresolved_{};
  X least_noise_ = splat<X>(kInfinity);  // since the checks began
  X guess_noise_{};
  X sine_ = splat<X>(-1);  // of the angle between x and a null vector, once one is found
  X null_rounds_{};
  X retries_{};
  X setbacks_{};
  ResidualNorms<X> previous_{};
  Correction<X> last_{};
  Mask<X> is_checking_{}, has_new_start_{}, has_probed_{}, has_fitted_{}, has_lagged_{};
  Mask<X> has_searched_range_{};
  // About the last round.
  Mask<X> has_tried_{}, was_added_{}, was_search_{}, was_range_search_{}, has_sought_null_{};
  Mask<X> came_near_goal_{};  // by the true residual, and not just the recurrence's estimate
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
