// The loop around every recurrence: take the true residual, judge it, run a cycle, add its
// correction. A and b are first scaled by powers of two, so their size has no effect.
#pragma once

#include "core/across_lanes.h"
#include "core/krylov/judge.h"
#include "core/krylov/options.h"

namespace jax_sla {
inline namespace JAX_SLA_TARGET {

// Brings the largest value into [1, 2). Returns the scale, or NaN if a value is not finite.
template <class Team, class P>
JAX_SLA_ANYWHERE Real<P> normalise(const Team& team, int64_t count, P* values) {
  const Real<P> peak = peak_of(team, count, values), scale = normaliser(peak);
  team.for_each(count, [=](int64_t k) { values[k] = values[k] * scale; });
  return scale + taint(peak);
}

template <class X>
struct Outcome {
  X status;
  Bits<X> iterations;
  X residual_unit;  // makes a norm of the last residual relative
};

template <class P, class System>
class Driver {
  using X = Real<P>;
  using F = Float<P>;
  static constexpr F kEpsilon = Limits<P>::epsilon();

 public:
  // Before `solve` these hold b and any first guess; after it, x and r hold the last iterate and
  // its residual.
  P *b, *x, *r;

  template <class Memory>
  JAX_SLA_ANYWHERE Driver(const System& system, const KrylovOptions& options, Memory& memory)
      : system_(system),
        options_(options),
        m_(system.matrix.rows),
        n_(options.is_least_squares() ? system.adjoint.rows : m_) {
    for (P** vector : {&b, &r}) *vector = memory.template take<P>(m_);
    for (P** vector : {&x, &d_}) *vector = memory.template take<P>(n_);
    bound_ = options.is_least_squares() ? memory.template take<X>(m_) : nullptr;
  }

  // The system has been normalised by `matrix_scale`. `run_cycle(r, d, cycle)` is the recurrence.
  template <class Team, class RunCycle>
  JAX_SLA_ANYWHERE Outcome<X> solve(const Team& team, X matrix_scale, bool has_guess,
                                    const RunCycle& run_cycle) const {
    const X b_scale = normalise(team, m_, b), b_norm = norm_of(team, m_, b);
    const Units units(matrix_scale, b_scale);
    Cycle<X> cycle{};
    cycle.max_steps = options_.max_iterations;
    cycle.measure = {b_norm, X{}};

    Reading<X> reading = read_at_zero(team, cycle);
    const X atol = static_cast<F>(options_.atol) * b_scale;
    Judge<X> judge(reading, larger(options_.is_least_squares() ? atol * matrix_scale : atol,
                                   static_cast<F>(options_.rtol) * reading.value));
    const X guess_taint = has_guess ? taint(peak_of(team, n_, x)) : X{};
    const Mask<X> is_finite = matrix_scale + b_scale + guess_taint > 0;
    judge.settle(!is_finite, Status::kNonFinite);
    if (has_guess) {
      reading = adopt_guess(team, units, cycle);
    } else {
      set_to_zero(team, n_, x);
    }

    for (judge.review(reading, cycle); cycle.is_running(); judge.review(read(team, cycle), cycle)) {
      set_to_zero(team, n_, d_);
      const Mask<X> moving = cycle.active;
      run_cycle(r, d_, cycle);
      // What is judged is what the caller will get, underflow and overflow included.
      team.for_each(n_, [&](int64_t i) {
        x[i] = select(moving, units.inward(units.outward(x[i] + d_[i])), x[i]);
      });
    }
    team.for_each(n_, [&](int64_t i) { x[i] = select(is_finite, units.outward(x[i]), P{}); });
    return {judge.status, cycle.steps, reciprocal_or_zero(b_norm) + taint(matrix_scale + b_scale)};
  }

 private:
  // The caller's x is ours times matrix_scale / b_scale. That may lie outside the dtype's range,
  // so it is kept as two halves.
  class Units {
   public:
    JAX_SLA_ANYWHERE Units(X matrix_scale, X b_scale) {
      const X top = floor_power(matrix_scale), bottom = floor_power(b_scale);
      first_ = root_power(top) / root_power(bottom);
      second_ = (top / root_power(top)) / (bottom / root_power(bottom));
    }
    JAX_SLA_ANYWHERE P outward(P value) const { return value * first_ * second_; }
    JAX_SLA_ANYWHERE P inward(P value) const {
      return value * invert_power(first_) * invert_power(second_);
    }

   private:
    X first_, second_;
  };

  template <class Team>
  JAX_SLA_ANYWHERE Reading<X> read_at_zero(const Team& team, Cycle<X>& cycle) const {
    team.for_each(m_, [&](int64_t i) {
      r[i] = b[i];
      if (bound_) bound_[i] = magnitude(b[i]);
    });
    cycle.residual_norm = cycle.measure.b_norm;
    if (!bound_) return {cycle.residual_norm, kEpsilon * cycle.residual_norm};
    const Reading<X> reading = read_normal_equations(team, cycle);
    cycle.measure.normal_b_norm = cycle.normal_norm;
    return {cycle.normal_norm, reading.noise};
  }

  // Leaves the true residual in r.
  template <class Team>
  JAX_SLA_OUTLINED Reading<X> read(const Team& team, Cycle<X>& cycle) const {
    const auto [square, bound_square] = team.sum(m_, [&, matrix = system_.matrix](int64_t i) {
      const X bound = magnitude(b[i]) + matrix.row_bound(i, x);
      if (bound_) bound_[i] = bound;
      return Both{squared_modulus(r[i] = b[i] - matrix.row_times(i, x)), bound * bound};
    });
    cycle.residual_norm = square_root(square);
    if (bound_) return read_normal_equations(team, cycle);
    return {cycle.residual_norm, kEpsilon * square_root(bound_square)};
  }

  template <class Team>
  JAX_SLA_OUTLINED Reading<X> read_normal_equations(const Team& team, Cycle<X>& cycle) const {
    const auto [square, bound_square] = team.sum(n_, [&, adjoint = system_.adjoint](int64_t j) {
      return Both{squared_modulus(adjoint.row_times(j, r)),
                  squared_modulus(adjoint.row_bound(j, bound_))};
    });
    const X value = cycle.normal_norm = square_root(square);
    const X noise = kEpsilon * square_root(bound_square);
    return {select(value <= noise, value, cycle.measure(value, cycle.residual_norm)), noise};
  }

  // A guess so far off that correcting it would cost half the digits is replaced by zero.
  template <class Team>
  JAX_SLA_ANYWHERE Reading<X> adopt_guess(const Team& team, const Units& units,
                                          Cycle<X>& cycle) const {
    team.for_each(n_, [&](int64_t i) { x[i] = units.inward(x[i]); });
    const Reading<X> reading = read(team, cycle);
    const X error = (cycle.residual_norm + reading.noise) * std::sqrt(kEpsilon);
    const Mask<X> is_useful = error <= cycle.measure.b_norm;
    if (!any_lane(!is_useful)) return reading;
    team.for_each(n_, [&](int64_t i) { x[i] = select(is_useful, x[i], P{}); });
    return read(team, cycle);
  }

  System system_;
  KrylovOptions options_;
  int64_t m_, n_;
  P* d_;
  X* bound_;  // |b| + |A| |x|, for least squares
};

}  // namespace JAX_SLA_TARGET
}  // namespace jax_sla
