// The loop around every recurrence, which is iterative refinement. Each round measures the true
// residual, asks the stopping criterion, solves for a correction and adds it. Restarts, and
// recovery from a breakdown, are further cycles within a round.
#pragma once

#include "core/krylov/any_recurrence.h"
#include "core/krylov/probes.h"
#include "core/krylov/stopping_criterion.h"

namespace jax_sla::inline JAX_SLA_TARGET {

template <class X>
struct Outcome {
  X status;
  Bits<X> iterations;
  X error;
  Mask<X> may_lack_rank;  // for the derivative of least squares, in the place of `pivoted`
};

template <class P, class System>
class Driver {
  using X = Real<P>;
  static constexpr Float<P> kEpsilon = Limits<P>::epsilon();

  const System& system_;
  const KrylovOptions& options_;
  int64_t m_, n_;
  P *work_, *d_;  // the recurrence's residual, and the correction

 public:
  Iterate<P, System> iterate;

  template <class Memory>
  JAX_SLA_ANYWHERE Driver(const System& system, const KrylovOptions& options, Memory& memory)
      : system_(system),
        options_(options),
        m_(system.matrix.rows),
        n_(options.is_least_squares() ? system.adjoint.rows : m_),
        work_(memory.template take<P>(larger(m_, n_))),
        d_(memory.template take<P>(larger(m_, n_))),
        iterate(system, options, work_, memory) {}

  JAX_SLA_ANYWHERE SpareVectors<P> spare_vectors() const { return {work_, d_, iterate.r}; }

  // The iterate holds b and any guess beforehand, and the solution afterwards.
  template <class Team, class Recurrences>
  JAX_SLA_ANYWHERE Outcome<X> solve(const Team& team, const Recurrences& recurrence, bool is_wide,
                                    bool has_guess) {
    const MatrixFacts<X>& facts = system_.facts;
    const X tainted = iterate.begin(team, has_guess) + facts.taint;
    StoppingCriterion<X> criterion(options_, facts, is_wide, iterate.b_norm, iterate.first_noise,
                                   has_guess);
    criterion.settle(tainted != 0, Status::kNonFinite);

    Bits<X> steps{};
    ResidualNorms<X> norms = iterate.at_zero();
    bool has_moved = has_guess || options_.is_least_squares();
    for (bool is_guess = has_guess;;) {
      if (has_moved) {
        norms = iterate.measure(
            team, [&](const ResidualNorms<X>& plain) { return criterion.is_clear(plain); });
      }
      if (is_guess) {
        is_guess = false;
        if (drop_poor_guess(team, norms)) continue;
      }
      const Round<X> round = criterion.review(norms, steps);
      if (!any_lane(round.active)) break;

      const X unit = normaliser(norms.residual_norm);
      const Correction<X> found = correct(team, recurrence, round, norms, unit, steps);
      const Mask<X> moves = criterion.accept(round, found);
      if ((has_moved = any_lane(moves))) iterate.add(team, moves, d_, invert_power(unit));
    }
    iterate.finish(team, tainted == 0, taint(iterate.b_norm) + facts.taint);
    return {criterion.status, steps + facts.steps, criterion.error,
            options_.is_least_squares() ? !facts.is_regular() : Mask<X>{}};
  }

 private:
  // Replaces a poor first guess by zero. Correcting one that is far off would cost half the digits,
  // and if the matrix lacks rank, a guess would keep its part in the null space.
  template <class Team>
  JAX_SLA_ANYWHERE bool drop_poor_guess(const Team& team, const ResidualNorms<X>& norms) const {
    const Mask<X> is_near = (norms.residual_norm + norms.noise) * kRootEpsilon<P> <= iterate.b_norm;
    const MatrixFacts<X>& facts = system_.facts;
    const Mask<X> is_poor = !is_near || facts.lacks_rank || facts.has_empty_lines;
    if (any_lane(is_poor)) iterate.clear(team, is_poor);
    return any_lane(is_poor);
  }

  // The right-hand side of a round: the residual, or for a probe the signs of the diagonal.
  struct Target {
    Mask<X> is_probe;
    const X* weight;  // null if no lane is a probe
    const P* r;
    X unit;

    JAX_SLA_INLINE P operator()(int64_t i) const {
      if (!weight) return r[i] * unit;
      const X sign = select(weight[i] == 0, X{}, signed_like(weight[i], splat<X>(1)));
      return select(is_probe, from_real<P>(sign), r[i] * unit);
    }
  };

  // Solves A d = r times `unit` in working precision, by as many cycles as that takes.
  template <class Team, class Recurrences>
  JAX_SLA_OUTLINED Correction<X> correct(const Team& team, const Recurrences& recurrence,
                                         const Round<X>& round, const ResidualNorms<X>& norms,
                                         X unit, Bits<X>& steps) const {
    const MatrixFacts<X>& facts = system_.facts;
    const Scales<X>& scales = system_.scales;
    // No correction can remove a constant from the residual if the columns add up to zero, and
    // trying to would diverge. A second pass removes the constant that the first one's rounding
    // leaves.
    for (int pass = 0; pass < 2 && any_lane(facts.is_conservative); ++pass) {
      remove_constant(team, facts.is_conservative, iterate.r, scales.row, facts.least_row_scale);
    }
    const Target target{round.is_probe, any_lane(round.is_probe) ? scales.weight : nullptr,
                        iterate.r, select(round.seeks_null, X{}, unit)};
    const X first_norm = square_root(team.sum(
        m_, [=, work = work_](int64_t i) { return squared_modulus(work[i] = target(i)); }));
    team.for_each(n_,
                  [d = d_, kept = round.seeks_null](int64_t j) { d[j] = select(kept, d[j], P{}); });
    Cycle<X> cycle{};
    cycle.active = round.active, cycle.steps = steps, cycle.max_steps = round.max_steps;
    cycle.residual_norm = first_norm, cycle.goal = round.reduction * first_norm;
    if (any_lane(round.seeks_null)) start_from_last(team, round.seeks_null, cycle);
    if (options_.is_least_squares()) {
      team.for_each(n_, [=, normal = iterate.normal](int64_t j) { normal[j] = normal[j] * unit; });
      cycle.goal = round.reduction * (norms.norm * unit);
      cycle.measure = {iterate.b_norm * unit, iterate.normal_b_norm * unit};
      cycle.rank_tolerance = select(facts.has_full_rank, X{}, splat<X>(kRankTolerance<X>));
    }

    const bool examines =
        !options_.is_least_squares() && (options_.checks_error || any_lane(round.is_examined));
    // Where rows are scaled, the tolerances use other norms than the cycle does.
    Mask<X> is_open = round.aims_at_tolerance && facts.has_scaled_rows;
    const auto confirm = [&](const P* r) {
      if (!any_lane(is_open & cycle.reached_goal)) return;
      is_open = lower_goal(team, is_open, r, unit, first_norm, cycle);
    };
    X left_peak{};
    do {
      const Bits<X> before = cycle.steps;
      Mask<X> goes_on = cycle.active;
      recurrence.run(team, system_, work_, iterate.normal, d_, cycle, confirm);
      goes_on = goes_on && (cycle.steps > before) && (cycle.steps < cycle.max_steps) &&
                !cycle.stall.has_stalled;
      if (options_.is_least_squares() || !(examines || any_lane(goes_on && !cycle.reached_goal)))
        break;
      left_peak = restart(team, target, first_norm, goes_on, cycle);
      is_open = is_open && cycle.active;
    } while (cycle.is_running());
    steps = cycle.steps;

    Correction<X> found{};
    found.reached_goal = cycle.reached_goal;
    found.was_cut_short =
        !cycle.reached_goal && (cycle.stall.has_stalled || (steps >= cycle.max_steps));
    if (!examines) return found;
    found.condition = cycle.condition;
    found.left =
        select((first_norm == 0) && !round.seeks_null, X{}, cycle.residual_norm / first_norm);
    // A constant is a null vector here. Left in the correction, it could grow without bound.
    if (any_lane(facts.is_floating)) {
      remove_constant(team, facts.is_floating, d_, scales.column, facts.least_column_scale);
    }
    examine(team, target, first_norm, left_peak, found);
    if (any_lane(round.active && found.is_null)) {
      found.sine = sine_with_x(team, norms.x_peak, found.peak);
    }
    found.peak *= invert_power(unit), found.size *= invert_power(unit);
    return found;
  }

  // Resumes the lanes that have reached their goal but not the tolerance, if working precision can
  // take them there. Returns the lanes whose goal may still have to be lowered.
  template <class Team>
  JAX_SLA_OUTLINED Mask<X> lower_goal(const Team& team, Mask<X> is_open, const P* r, X unit,
                                      X first_norm, Cycle<X>& cycle) const {
    const X needed = iterate.misfit(team, r, invert_power(unit)).needed(options_.rtol);
    const X goal = cycle.estimate * needed * Float<P>{0.9};
    const Mask<X> goes_on = is_open && cycle.reached_goal && (needed < 1) &&
                            (goal > 64 * kEpsilon * first_norm) && (cycle.steps < cycle.max_steps);
    cycle.goal = select(goes_on, goal, cycle.goal);
    cycle.active = cycle.active || goes_on, cycle.reached_goal = cycle.reached_goal && !goes_on;
    return is_open && !cycle.reached_goal;
  }

  // Starts the lanes that seek a null vector on A d = 0, with the last correction as the first d.
  template <class Team>
  JAX_SLA_OUTLINED void start_from_last(const Team& team, Mask<X> lanes, Cycle<X>& cycle) const {
    const auto [square, size_square] =
        team.sum(m_, [=, work = work_, d = d_, matrix = system_.matrix](int64_t i) {
          work[i] = select(lanes, P{} - matrix.row_times(i, d), work[i]);
          return Both{squared_modulus(work[i]), squared_modulus(matrix.row_bound(i, d))};
        });
    cycle.residual_norm = select(lanes, square_root(square), cycle.residual_norm);
    cycle.goal = select(lanes, kEpsilon / 2 * square_root(size_square), cycle.goal);
  }

  // Projects the constant vector, in the units of these scales, out of `v`.
  template <class Team>
  JAX_SLA_OUTLINED void remove_constant(const Team& team, Mask<X> lanes, P* v, const X* scale,
                                        X least_scale) const {
    const auto constant = [=, weight = system_.scales.weight](int64_t i) {
      return select(weight[i] == 0, X{}, least_scale * invert_power(scale[i]));
    };
    const auto [product, square] = team.sum(
        m_, [=](int64_t i) { return Both{v[i] * constant(i), constant(i) * constant(i)}; });
    team.for_each(m_, [=, along = product * reciprocal_or_zero(square)](int64_t i) {
      v[i] = select(lanes, v[i] - along * constant(i), v[i]);
    });
  }

  template <class Team>
  JAX_SLA_OUTLINED X sine_with_x(const Team& team, X x_peak, X d_peak) const {
    const X x_unit = normaliser(x_peak), d_unit = normaliser(d_peak);
    const auto [product, squares] = team.sum(m_, [=, d = d_, x = iterate.x](int64_t i) {
      const P of_x = x[i] * x_unit, of_d = d[i] * d_unit;
      return Both{inner(of_d, of_x), Both{squared_modulus(of_x), squared_modulus(of_d)}};
    });
    const X square = 1 - squared_modulus(product) / (squares.first * squares.second);
    return select(taint(square) == 0, square_root(larger(square, X{})), splat<X>(1));
  }

  // Puts the true residual in `work_`, and readies another cycle where that may help. Returns its
  // largest magnitude.
  template <class Team>
  JAX_SLA_ANYWHERE X restart(const Team& team, const Target target, X first_norm, Mask<X> goes_on,
                             Cycle<X>& cycle) const {
    const auto [square, peak] =
        team.sum(m_, [=, work = work_, d = d_, matrix = system_.matrix](int64_t i) {
          const Peak<P> each = peak_at(work[i] = target(i) - matrix.row_times(i, d));
          return Both{squared_modulus(work[i]), each};
        });
    const X norm = square_root(square);
    // A probe must be met in every row.
    const Mask<X> falls_short =
        goes_on && target.is_probe && cycle.reached_goal && (peak.value() > Float<P>{0.75});
    cycle.goal = select(falls_short, norm / (2 * peak.value()), cycle.goal);
    cycle.reached_goal = (cycle.reached_goal && !falls_short) || (goes_on && (norm <= cycle.goal));
    // If the recurrence's residual has drifted from the true one, only a new round in extra
    // precision can go on. But a cycle that broke down above its first residual goes on here, or it
    // gains nothing.
    const Mask<X> has_drifted = !(norm <= 2 * cycle.estimate) && (norm < first_norm);
    const Mask<X> has_moved = magnitude(norm - cycle.residual_norm) > 4 * kEpsilon * norm;
    cycle.active = goes_on && !cycle.reached_goal && !has_drifted && has_moved;
    cycle.residual_norm = norm;
    return peak.value();
  }

  template <class Team>
  JAX_SLA_ANYWHERE void examine(const Team& team, const Target target, X first_norm, X left_peak,
                                Correction<X>& found) const {
    const X share = invert_power(system_.facts.largest_column_scale);
    const auto [peak, rest] = team.sum(m_, [=, d = d_, column = system_.scales.column](int64_t i) {
      Peak<X> all, given;
      all.add(magnitude(d[i]) + taint(d[i])), given.add(magnitude(d[i]) * (column[i] * share));
      return Both{all, Both{given, smaller(real_part(d[i]), X{})}};
    });
    const X unit = normaliser(peak.value());
    const auto [squares, bound] =
        team.sum(m_, [=, work = work_, d = d_, matrix = system_.matrix](int64_t i) {
          const Peak<X> size = peak_at(matrix.row_bound(i, d));
          return Both{Both{squared_modulus((target(i) - work[i]) * unit),
                           squared_modulus(size.value() * unit)},
                      size};
        });
    found.is_null = squares.first < kEpsilon * kEpsilon * squares.second;
    const X image_square = larger(squares.first, kEpsilon * kEpsilon / 16 * squares.second);
    found.gain = peak.value() * unit / square_root(image_square);
    found.noise = kEpsilon * square_root(squares.second) / (first_norm * unit);
    found.peak = peak.value();
    found.size = rest.first.value();
    const X least_image = 1 - left_peak - kEpsilon * bound.value();
    found.inverse_norm = select((least_image > Float<P>{0.125}) && (rest.second == 0),
                                peak.value() / least_image, splat<X>(Limits<X>::infinity()));
  }
};

}  // namespace jax_sla::inline JAX_SLA_TARGET
