// Iterative refinement with residuals in extra precision, as in LAPACK's xGESVXX.
//
// A solution is done when its backward error is small and its forward error is within the target.
// Usually the first residual and the condition estimate show both. Otherwise the corrections
// measure the error: each is nearly the error of the x that it corrects.
//
// Corrections miss three errors, which matter where an entry of x is tiny when scaled but large in
// the caller's units. One lies below the rounding of the precise residual, so a last step solves
// for noise of that size, and measures the result. The next is the corrections' own error. They
// never fall below the rounding of x, so it stays at eps times the error of a solve. The last comes
// from entries of the matrix that underflowed when it was scaled.
#pragma once

#include "core/checks/residual_check.h"
#include "core/irregular.h"

namespace jax_sla::inline JAX_SLA_TARGET {

// The largest magnitude in a vector, in the scaled units and in the caller's.
template <class X>
struct InBothUnits {
  Largest<X> size[2];

  template <class Scale>
  JAX_SLA_INLINE void add(X entry, Scale scale) {
    size[0].add(entry), size[1].add(entry * scale);
  }
  JAX_SLA_INLINE InBothUnits operator+(InBothUnits other) const {
    return {{size[0] + other.size[0], size[1] + other.size[1]}};
  }
};

// The state of refinement in each lane. A lane that is done is left alone, so its result does not
// depend on its neighbours. Between steps, r holds the right-hand side of the next solve. After the
// last, it holds the residual of x.
template <class V, bool kIsLastResort>
struct Refinement {
  using X = Real<V>;

  X excess, error, steps;  // the first two as in `ResidualErrors`
  X first_error;           // the size of the first correction, in the caller's units
  X magnification;         // of a relative error when x is unscaled, at worst
  X most_noise;            // a bound on the first two errors that corrections miss
  InBothUnits<X> last_correction;
  Mask<V> active;
  Mask<V> starts_plainly;  // the first correction is from a residual that may be mostly rounding
  Mask<V> measures_noise;  // in the next step

  // When there are no better pivots left to try, the normwise test and the worst error decide.
  JAX_SLA_INLINE X status() const {
    const X success = status_code<X>(Status::kSuccess);
    if constexpr (kIsLastResort) {
      const X forward =
          select(error <= kWorstError<V>, success, status_code<X>(Status::kIllConditioned));
      return select(is_stable(), forward, status_code<X>(Status::kBreakdown));
    } else {
      return select(is_done() & !active, success, status_code<X>(Status::kNeedsPivoting));
    }
  }

  JAX_SLA_INLINE X estimate() const {
    return select(is_stable() & (error >= 0) & !measures_noise,
                  larger(error, splat<X>(Limits<V>::epsilon())), splat<X>(Limits<V>::infinity()));
  }

  template <class Matrix, class Vectors, class Check>
  JAX_SLA_ANYWHERE void begin(const Matrix& matrix, bool transpose, const Vectors& v,
                              Mask<V> wanted, const Check& check, bool has_residual = false) {
    if constexpr (kIsLastResort) {
      find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
    } else if (!has_residual) {
      find_residual(matrix, transpose, v.b, v.x, v.r, v.size);
    }
    const ResidualErrors<X> found = check(v);
    excess = found.excess, error = found.forward, steps = X{};
    first_error = magnification = most_noise = X{}, last_correction = {},
    measures_noise = Mask<V>{};
    // With pivoting, the error depends on the row scaling until one step has been taken (Skeel).
    active = wanted & (excess >= 0) & (kIsLastResort ? wanted : !is_done());
    // The plain residual serves where a backward error of eps would meet the target.
    starts_plainly = error * Limits<V>::epsilon() <= found.backward * kTargetError<V>;
    if (!kIsLastResort && matrix.team().any(active & !starts_plainly)) {
      replace_residual(matrix, transpose, v);
    }
  }

  // Adds the correction that a solve has left in r. Steps count from 1.
  template <class Matrix, class Vectors, class Check>
  JAX_SLA_OUTLINED void take_step(int step, const Matrix& matrix, bool transpose, const Vectors& v,
                                  const Check& check) {
    const Mask<V> corrects = active & !measures_noise;
    const auto [correction, solution] =
        correct(matrix, transpose, v, corrects, step == kDroppingStep);
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
    const ResidualErrors<X> found = check(v);
    const auto [measured, contracts] = progress(step, correction, solution);
    const Mask<V> halves = found.excess < (step <= kDroppingStep ? splat<X>(1) : excess / 2);
    const X to_given = reciprocal(solution.size[1].value + Limits<V>::min());

    constexpr Float<V> kEpsilon = Limits<V>::epsilon();
    last_correction = correction;
    if (step == 1) first_error = correction.size[1].value;
    const X unseen = first_error * kEpsilon * to_given;
    steps = select(corrects, splat<X>(step), steps);
    excess = select(corrects, found.excess, excess);
    const X least = smaller(found.forward, measured);
    error = select(corrects, select(starts_plainly & (steps == 1), found.forward, least), error);
    // Without noise the residual was zero, and x is exact.
    const X of_noise = correction.size[1].value * to_given;
    error =
        select(measures_noise & (correction.size[0].value != 0), error + of_noise + unseen, error);

    const Mask<V> is_short = (excess > 0) & halves, is_far = (error > kTargetError<V>)&contracts;
    const Mask<V> goes_on =
        corrects & (is_short | is_far) & (excess < 1) & (steps < kMaxRefinements);
    // The noise can add eps times the error that the condition allows, and that error is at most 1.
    magnification = select(corrects, solution.size[0].value * to_given, magnification);
    most_noise =
        select(corrects, smaller(found.forward, magnification) * kEpsilon + unseen, most_noise);
    measures_noise = corrects & !goes_on & is_stable() & (most_noise > error + 8 * kEpsilon);
    active = goes_on | measures_noise;
    if (!matrix.team().any(measures_noise)) return;
    matrix.team().for_each(matrix.size(), [&](int64_t i) {
      const X noise =
          v.size[i] * (kEpsilon * kEpsilon * (irregular<V>(matrix.team(), i) - Float<V>{0.5}));
      v.r[i] = select(measures_noise & !is_zero(v.r[i]), from_real<V>(noise), v.r[i]);
    });
  }

  // Adds what is still unseen after the last step. Where that could matter, this plants a known
  // error in the entries that rounding could swamp, one that is just too large for the caller. It
  // then measures how much of it corrections leave, while each also meets the rounding of x.
  template <class Matrix, class Factor, class Vectors>
  JAX_SLA_OUTLINED void finish(const Matrix& matrix, const Factor& factor, bool transpose,
                               const Vectors& v) {
    const auto team = matrix.team();
    const int64_t n = matrix.size();
    error += underflow_error();
    Mask<V> is_exposed = may_hide_error();
    if (!team.any(is_exposed)) return;
    is_exposed = is_exposed & (peak_of(team, n, v.r) != 0);
    const auto relative = relative_scales(matrix, transpose);
    const auto sizes = tally<InBothUnits<X>>(
        team, n, [&](auto& total, int64_t i) { total.add(magnitude(v.x[i]), relative(i)); });
    constexpr Float<V> kEpsilon = Limits<V>::epsilon();
    const X swamped = kEpsilon * sizes.size[0].value, given = sizes.size[1].value;
    team.for_each(n, [&](int64_t i) {
      const X too_large = 4 * kWorstError<V> * given * reciprocal(relative(i));
      v.spare[i] = from_real<V>(select(too_large < swamped, too_large, X{}));
    });
    // A larger planted error can swamp a smaller one until it has gone, so a stall ends nothing.
    X left{};
    Mask<V> goes_on = is_exposed;
    for (int step = 0; step < kMostPlantedSteps && team.any(goes_on); ++step) {
      team.for_each(n, [&](int64_t i) {
        v.spare[i] = v.spare[i] + v.x[i] * (4 * kEpsilon * (irregular<V>(team, i) + Float<V>{0.5}));
        v.r[i] = V{};
      });
      find_residual(matrix, transpose, v.r, v.spare, v.r, v.size);
      factor.solve(v.r, transpose);
      const auto size = tally<Largest<X>>(team, n, [&](auto& total, int64_t i) {
        v.spare[i] = v.spare[i] + v.r[i];
        total.add(magnitude(v.spare[i]) * relative(i));
      });
      left = select(goes_on, size.value / (given + Limits<V>::min()), left);
      goes_on = goes_on & (left > kTargetError<V>);
    }
    error = select(is_exposed, larger(error, left), error);
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
  }

  // For a caller who cannot solve again. What `finish` would have to measure is left to pivoting.
  JAX_SLA_INLINE void finish_without_solves() {
    error = select(may_hide_error(), splat<X>(Limits<V>::infinity()), error + underflow_error());
  }

 private:
  JAX_SLA_INLINE X underflow_error() const { return 16 * Limits<V>::min() * magnification; }
  JAX_SLA_INLINE Mask<V> may_hide_error() const {
    return is_stable() & (16 * most_noise > kTargetError<V>);
  }

  // A function that gives each unknown's scale, over the largest.
  template <class Matrix>
  JAX_SLA_INLINE static auto relative_scales(const Matrix& matrix, bool transpose) {
    using Scale = typename Matrix::X;
    const auto scale = matrix.columns(transpose).scale;
    const Scale unit = invert_power(peak_of(matrix.team(), matrix.size(), scale));
    return [=](int64_t i) { return larger(scale[i] * unit, splat<Scale>(Limits<V>::min())); };
  }

  // Where x should be exactly zero, refinement shrinks its noise for ever, and the componentwise
  // test never passes. So this step sets tiny entries to zero, and the next restores any real ones.
  static constexpr int kDroppingStep = 2;
  // Each removes errors down to eps of the largest, so these span the range of single precision.
  static constexpr int kMostPlantedSteps = 10;

  JAX_SLA_INLINE Mask<V> is_stable() const { return excess <= kNormwiseTolerance<V>; }
  JAX_SLA_INLINE Mask<V> is_done() const { return (excess == 0) & (error <= kTargetError<V>); }

  // Replaces the plain residual by the precise one, in the lanes that do not start plainly.
  template <class Matrix, class Vectors>
  JAX_SLA_OUTLINED void replace_residual(const Matrix& matrix, bool transpose,
                                         const Vectors& v) const {
    find_residual_precisely(matrix, transpose, v.b, v.x, v.r, v.size, v.spare);
    if (!matrix.team().any(active & starts_plainly)) return;
    find_residual(matrix, transpose, v.b, v.x, v.spare, v.size);
    matrix.team().for_each(matrix.size(),
                           [&](int64_t i) { v.r[i] = select(starts_plainly, v.spare[i], v.r[i]); });
  }

  // The relative error that a correction leaves, and whether another would lessen it. If each step
  // leaves a share q of the error, then q / (1 - q) of the correction is left. The probe has shown
  // that q is below a half, unless the corrections say otherwise.
  JAX_SLA_INLINE Both<X, Mask<V>> progress(int step, InBothUnits<X> correction,
                                           InBothUnits<X> solution) const {
    X worst{};
    Mask<V> contracts = splat<X>(step) <= kDroppingStep + 1;
    for (int units = 0; units < 2; ++units) {
      const X size = correction.size[units].value, last = last_correction.size[units].value;
      const X ratio = step == 1 ? X{} : size / (last + Limits<V>::min());
      const X q = smaller(larger(ratio, splat<X>(kSingularFrom<V>)), splat<X>(kStalledFrom<V>));
      const X left = size / (solution.size[units].value + Limits<V>::min()) * (q / (1 - q));
      worst = larger(worst, left);
      contracts = contracts | ((left > kTargetError<V>)&(ratio < kStalledFrom<V>));
    }
    return {worst, contracts};
  }

  // Returns the sizes of the correction and of the new x.
  template <class Matrix, class Vectors>
  JAX_SLA_INLINE auto correct(const Matrix& matrix, bool transpose, const Vectors& v,
                              Mask<V> wanted, bool drops) const {
    const auto team = matrix.team();
    const int64_t n = matrix.size();
    const auto relative = relative_scales(matrix, transpose);
    X noise{};
    if (drops)
      noise = select(wanted & (excess > 0), peak_of(team, n, v.x) * Limits<V>::epsilon(), X{});
    return tally<Both<InBothUnits<X>, InBothUnits<X>>>(team, n, [&](auto& total, int64_t i) {
      const V sum = v.x[i] + v.r[i], next = select(magnitude(sum) < noise, V{}, sum);
      total.first.add(magnitude(v.r[i]) + magnitude(sum - next), relative(i));
      total.second.add(magnitude(next), relative(i));
      v.x[i] = select(wanted, next, v.x[i]);
    });
  }
};

template <class Matrix, class Factor, class V, template <class> class Array, class Check>
JAX_SLA_ANYWHERE auto refine(const Matrix& matrix, const Factor& factor, bool transpose,
                             const SolveVectors<V, Array>& v, Mask<V> wanted, const Check& check,
                             bool has_residual = false) {
  Refinement<V, Factor::kIsLastResort> refinement;
  refinement.begin(matrix, transpose, v, wanted, check, has_residual);
  if (!matrix.team().any(refinement.active)) return refinement;
  for (int step = 1; matrix.team().any(refinement.active); ++step) {
    factor.solve(v.r, transpose);
    refinement.take_step(step, matrix, transpose, v, check);
  }
  refinement.finish(matrix, factor, transpose, v);
  return refinement;
}

}  // namespace jax_sla::inline JAX_SLA_TARGET
